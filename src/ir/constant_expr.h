/* The representation and evaluation of constant expressions. Private to the constant*.c files.
 *
 * During evaluation, packed types take one byte per element. */
#ifndef NETFOLD_IR_CONSTANT_EXPR_H
#define NETFOLD_IR_CONSTANT_EXPR_H

#include "ir/constant.h"

typedef enum {
    CONSTANT_DATA,
    CONSTANT_DECODED,
    CONSTANT_VIEW,
    CONSTANT_CAST,
    CONSTANT_ARITHMETIC,
    CONSTANT_CONCAT
} ConstantExprKind;

struct Constant {
    ConstantExprKind kind;
    ElemType elem;
    int64_t count;
    Arena *arena;
    int step_count; /* Operations per element. Its limit bounds every recursion. */
    int scratch;    /* The bytes per element that evaluation needs beside the result. */

    const char *data;        /* NULL for an expression until it is loaded. */
    const Mapping *mapping;  /* The mapping that contains `data`, or NULL. */
    char *staged;            /* Unpacked elements, kept while a view of them is evaluated. */
    int probe_count;         /* The number of single elements read so far. */
    uint64_t hash;           /* 0 until it is computed. */
    const ValueRange *range; /* NULL until it is computed. */

    Constant **parts; /* The operands. */
    int part_count;
    Arithmetic operation;
    const Decoder *decoder;
    const View *view;      /* Simplified. */
    const int64_t *starts; /* The offset of each concatenated part in a row, then the row length. */
};

/* A larger source is not left resident while its constant is evaluated. */
enum { MAX_RESIDENT_BYTES = 16 << 20 };

/* The bytes read between two progress reports. Source pages are released after each batch. */
enum { BATCH_BYTES = 64 << 20 };

/* The maximum bytes read at a time from each row of a larger source. */
enum { MAX_STRIP_BYTES = 1 << 12 };

static inline size_t get_unpacked_bytes(const Constant *constant, int64_t count)
{
    return elem_count_bytes(elem_get_unpacked(constant->elem), count);
}

/* Computes `count` unpacked elements, starting at index `first`. Workers may call it. */
void constant_evaluate(const Constant *constant, int64_t first, int64_t count, char *to,
                       char *scratch);

/* Computes one element. If `is_unmapped`, no page of a large source becomes resident. That costs a
 * system call, so do not use it in loops. */
void constant_evaluate_element(const Constant *constant, int64_t index, char *to, bool is_unmapped);

/* Returns whether the elements of `view` fill at least half of the source range that they span. */
bool view_is_compact(const View *view);

/* Copies `view` of a file-backed `source` to `to`, without making source pages resident. */
void read_strided_view(char *to, const Constant *source, const View *view);

/* Precomputes the operands that the views of `constant` would otherwise evaluate element by
 * element. Returns whether there were any; if so, call constant_unstage() to free them. */
bool constant_stage(Constant *constant);
void constant_unstage(Constant *constant);

/* Return the number of elements to evaluate at a time, a multiple of 4, and the memory that `count`
 * elements need. */
int64_t constant_choose_chunk(const Constant *constant);
size_t constant_get_chunk_bytes(const Constant *constant, int64_t count);

/* Returns the result's row count if `constant` transposes a tall matrix above MAX_RESIDENT_BYTES,
 * else 0. */
int64_t constant_count_band_rows(const Constant *constant);

/* Returns a packed range that starts at a byte boundary, evaluated into `memory` if necessary. */
Str constant_read_chunk(const Constant *constant, int64_t first, int64_t count, char *memory);

#endif
