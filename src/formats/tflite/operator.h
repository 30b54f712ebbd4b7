/* The payload of a tfl node: the builtin, its options, and the tensor metadata that it expects of
 * its operands and results. */
#ifndef NETFOLD_FORMATS_TFLITE_OPERATOR_H
#define NETFOLD_FORMATS_TFLITE_OPERATOR_H

#include "formats/tflite/schema.h"
#include "formats/tflite/tensor_metadata.h"
#include "ops/build.h"

typedef struct Option {
    bool present;
    int64_t number; /* A float's bits. */
    Str vector;
} Option;

typedef struct Operator {
    const Builtin *builtin;
    int version;
    bool is_lowered;  /* Made from core ops, not read from a file. */
    bool has_options; /* Kernels distinguish an empty table from none. */
    Option options[MAX_OPTIONS];
    Str custom_name, custom_options, mutates;
    int custom_format;
    Strs operand_metadata, result_metadata; /* Either is empty, or has an entry for each. */
    Strs intermediates;                     /* Metadata of tensors that only hold parameters. */
} Operator;

/* Returns a lowered operator `id` with default options. */
Operator operator_new(BuiltinId id);

/* Each returns option `id`, or the schema's default if it is absent or the operator has no such
 * option. */
int64_t get_option(const Operator *op, OptionId id);
float get_float_option(const Operator *op, OptionId id);
Str get_vector_option(const Operator *op, OptionId id);

/* Each sets option `id`, and does nothing if the operator has no such option. */
void set_option(Operator *op, OptionId id, int64_t number);
void set_float_option(Operator *op, OptionId id, float number);
void set_vector_option(Operator *op, OptionId id, Str vector);

static inline Str get_metadata_item(const Strs *metadata, int index)
{
    return (size_t)index < metadata->count ? metadata->items[index] : (Str){0};
}

/* Sets item `index` of `metadata` to `value`, after padding the list to `count` items. */
void set_metadata_item(Arena *arena, Strs *metadata, int count, int index, Str value);

/* Reads the options and the custom options from an Operator table. The builtin must be set. */
void operator_read_options(Operator *op, const FlatTable *table);

/* Adds what operator_read_options() reads, and fills in those of the OPERATOR_SLOTS fields. */
void operator_add_options(FlatBuilder *out, const Operator *op, FlatField *fields);

/* Calls visit() with each subgraph index in the options, which it may change. */
void operator_visit_subgraphs(Arena *arena, Operator *op, void (*visit)(void *data, int32_t *index),
                              void *data);

/* Encodes `op` as the name, payload and effect of a foreign node. */
Foreign operator_pack(Arena *arena, const Operator *op);

/* Decodes the payload of `node`, which must be a tfl node. `arena` holds the metadata lists. */
Operator operator_unpack(Arena *arena, const Node *node);

/* Returns the builtin of a tfl `node`, or TFL_NONE for NULL and for any other node. */
BuiltinId get_node_builtin(const Node *node);

#endif
