/* Constant data: an immutable, flat array of elements. The shape belongs to the Value, so reshaping
 * is free.
 *
 * Weights are never loaded. A constant is a view of the source file or a lazy expression over other
 * constants, which the writer evaluates directly into the output. Constructing one takes constant
 * time, and inverse operations cancel. */
#ifndef NETFOLD_IR_CONSTANT_H
#define NETFOLD_IR_CONSTANT_H

#include "base/output.h"
#include "kernels/arithmetic.h"
#include "kernels/tensor.h"

typedef struct Constant Constant;

/* Returns a constant that borrows `data`, which may be unaligned and must live as long as
 * `arena`. */
Constant *constant_borrow(Arena *arena, ElemType elem, int64_t count, const void *data);

/* Like constant_borrow(), for data inside `mapping`, which may be NULL. The data need not become
 * resident. */
Constant *constant_from_mapping(Arena *arena, ElemType elem, int64_t count, const Mapping *mapping,
                                const void *data);

/* Decodes elements that a file stores in another encoding. Workers call `decode` for any range, and
 * it must not fail. Packed element types are not supported. */
typedef struct Decoder {
    void (*decode)(const struct Decoder *decoder, int64_t first, int64_t count, char *to);
} Decoder;

Constant *constant_from_decoder(Arena *arena, ElemType elem, int64_t count, const Decoder *decoder);

/* Return the lazy expression for a strided view, or a cast, of `source`. */
Constant *constant_apply_view(Arena *arena, Constant *source, const View *view);
Constant *constant_cast(Arena *arena, Constant *source, ElemType elem);

/* Returns the lazy element-wise `operation` on floats of equal type and count. Broadcast the
 * operands with constant_apply_view() first. */
Constant *constant_apply_arithmetic(Arena *arena, Arithmetic operation, Constant *a, Constant *b);

/* Returns the lazy concatenation along an axis whose preceding dimensions multiply to `rows`: each
 * part is split into `rows` equal ranges, which are interleaved. */
Constant *constant_concat(Arena *arena, Constant *const *parts, int count, int64_t rows);

/* Return the element type, the element count and the size in bytes. */
ElemType constant_get_elem(const Constant *constant);
int64_t constant_get_count(const Constant *constant);
size_t constant_get_bytes(const Constant *constant);

/* Returns all elements, aligned, and caches them. This loads the data, so do not call it on
 * weights. */
const void *constant_load(Constant *constant);

/* Returns the elements if they are in memory or in a mapping, and aligned if `needs_alignment`.
 * Returns NULL otherwise. */
const void *constant_get_direct_data(const Constant *constant, bool needs_alignment);

/* Removes the source pages of `constant` from resident memory. */
void constant_release_pages(const Constant *constant);

/* Evaluates all elements into `to`, without caching them. */
void constant_read(Constant *constant, void *to);

/* constant_scan() passes all elements, unpacked and aligned, to `visit` in chunks of any order,
 * without caching them. `visit` runs as a task of parallel_for(). */
typedef void RunVisitor(void *data, int worker, int64_t first, const void *run, int64_t count);
void constant_scan(Constant *constant, RunVisitor *visit, void *data);

/* Return one element of a computable type, converted. The cost does not depend on the size. */
int64_t constant_get_int(Constant *constant, int64_t index);
double constant_get_float(Constant *constant, int64_t index);

/* Returns whether `constant` is non-empty and all elements have the same bits. Stops at the first
 * difference. */
bool constant_is_uniform(Constant *constant);

/* The range of a constant's elements, ignoring NaN. */
typedef struct ValueRange {
    double min, max, abs_max, nonzero_abs_min;
    bool has_zero, has_nan;
} ValueRange;

/* Returns the cached range of `constant`, whose element type must be computable. Loads all
 * elements, so do not call it on weights. */
const ValueRange *constant_get_range(Constant *constant);

/* Returns whether type, count and bits are equal. Equal constants have the same hash, which samples
 * a few elements. */
bool constant_is_equal(Constant *a, Constant *b);
uint64_t constant_hash(Constant *constant);

/* Inserts the bytes of `constant` before byte `position` of a file's serialized metadata. */
typedef struct Splice {
    size_t position;
    Constant *constant;
} Splice;

/* Resizes `output` and writes `metadata` with its `splices`, which are in ascending order. Uses all
 * cores and bounded memory, and reports progress. The caller commits the output. */
void write_spliced(Context *cx, Output *output, Str metadata, const Splice *splices, size_t count);

#endif
