/* The state of the TFLite reader, shared by the model reader and the subgraph reader. */
#ifndef NETFOLD_FORMATS_TFLITE_READ_READER_H
#define NETFOLD_FORMATS_TFLITE_READ_READER_H

#include "formats/tflite/file.h"
#include "formats/tflite/signatures.h"

/* Tables can be referenced many times, so the work per file byte is limited to reject malicious
 * files. */
enum { WORK_PER_BYTE = 64, BASE_WORK_BUDGET = 1 << 26, WORK_PER_ITEM = 64 };

typedef struct Reader {
    Context *cx;
    Model *model;
    Arena *arena;
    const Mapping *file;
    Flavor flavor;
    FlatList codes, subgraphs, buffers;
    Strs flex_options; /* The custom options of the Flex operators that have been read. */
    uint64_t work_left;
    int depth;
} Reader;

/* Charges `work` to the budget. Fails with NF_INVALID if that is exhausted. */
void tfl_consume_budget(Reader *reader, uint64_t work);

/* Returns table `index` of `list`. Fails with NF_INVALID, naming `label`, if it is out of range. */
FlatTable tfl_get_item(const FlatList *list, int64_t index, const char *label);

/* Returns the bytes of buffer `index`, which may be stored inside or after the FlatBuffer. */
Str tfl_get_buffer(const Reader *reader, uint64_t index);

/* Decodes subgraph `index` into a new graph of foreign nodes. */
Graph *tfl_read_graph(Reader *reader, int64_t index);

/* Returns the operand and result indices of the QUANTIZE and DEQUANTIZE operators of `subgraph`. */
TensorPairs tfl_find_conversions(Reader *reader, const FlatTable *subgraph);

#endif
