/* Code shared by the data movement families.
 *
 * Each family defines its element mapping once, in `eval` or as a view. Constant expressions and
 * symbolic element tracking are derived from it. */
#ifndef NETFOLD_OPS_DATA_MOVEMENT_H
#define NETFOLD_OPS_DATA_MOVEMENT_H

#include "ops/expect.h"

/* Integer parameters */

void require_integers(Inference *inference, const Value *value, const char *description);

/* Returns the length of an integer vector (1 for a scalar), or -1 if it is known only at run
 * time. */
int64_t count_entries(Inference *inference, const Value *vector, const char *description);

/* Fails unless `vector` is an integer vector whose length can be `count`. */
void require_entries(Inference *inference, const Value *vector, int64_t count,
                     const char *description);

static inline Dim get_entry(const Value *vector, int64_t index)
{
    return vector->symbolic_data ? vector->symbolic_data[index] : DIM_UNKNOWN;
}

/* Returns the shape whose dimensions are the entries of `vector`. Its rank is unknown if the length
 * of `vector` is. */
Shape read_shape_operand(Inference *inference, const Value *vector);

int64_t tensor_get_int(const Tensor *tensor, int64_t index);

/* Returns `shape` with the dimension `size` inserted at `axis`. */
Shape shape_insert_axis(Context *cx, const Shape *shape, int axis, Dim size);

/* Evaluation */

/* Returns the bytes per element. Fails unless the element type is byte-sized. */
size_t get_element_bytes(Context *cx, const Tensor *tensor);

/* Reads `count` rows of `constant` from row `first` on. `tensor` gives the shape and the element
 * type to convert to. */
void read_rows(Evaluation *ev, const Value *constant, const Tensor *tensor, int64_t first,
               int64_t count, void *to);

/* Returns the product of the dimensions of axes [first, end). */
int64_t tensor_count_range(const Tensor *tensor, int first, int end);

/* Steps an index through a shape in row-major order, wrapping to zeros at the end. */
void advance_index(int64_t *index, const int64_t *shape, int rank);

/* Returns `index` in [0, size); a negative one counts from the end if `wraps`. Fails if it is out
 * of range. */
int64_t resolve_index(Context *cx, int64_t index, int64_t size, bool wraps);

/* Returns the index that `position` reads under `border`, or -1 for the fill value. */
int64_t get_border_index(Border border, int64_t position, int64_t size);

View view_transpose(View source, Perm perm);

/* Returns the view of the dense `tensor` transposed by `perm`. */
static inline View transpose_tensor_view(const Tensor *tensor, Perm perm)
{
    return view_transpose(view_make_dense(tensor->rank, tensor->shape), perm);
}

/* Returns the result as a view of the first operand. Must not read the data of that operand. */
typedef View ViewFunction(const Node *node, const Tensor *in, const Tensor *out);

void eval_view(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out,
               ViewFunction *get_view);
Constant *fold_view(Arena *arena, const Node *node, ViewFunction *get_view);

/* Defines `name_family` from infer_name() and make_name_view(). */
#define VIEW_FAMILY(name)                                                                    \
    static void eval_##name(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out) \
    {                                                                                        \
        eval_view(ev, node, in, out, make_##name##_view);                                    \
    }                                                                                        \
    static Constant *fold_##name(Arena *arena, const Node *node, int result)                 \
    {                                                                                        \
        (void)result;                                                                        \
        return fold_view(arena, node, make_##name##_view);                                   \
    }                                                                                        \
    const Family name##_family = {                                                           \
        .infer = infer_##name, .eval = eval_##name, .fold = fold_##name, .exact_types = true}

/* Returns a tensor without data for the static `shape`. */
Tensor tensor_describe(ElemType elem, const Shape *shape);

/* Returns whether each element occupies a whole number of bytes, so that a view can address it. */
static inline bool elem_is_byte_sized(ElemType elem)
{
    return elem_info[elem].bits > 0 && elem_info[elem].bits % 8 == 0;
}

/* Returns whether `result` is static, non-empty and byte-sized, as a view or a concatenation of
 * constants must be. */
static inline bool can_fold_to_view(const Value *result)
{
    return elem_is_byte_sized(result->elem) && shape_is_static(result->shape) &&
           !dim_is(shape_get_count(result->shape), 0);
}

/* Operand sets: bit i selects operand i. */
enum { FIRST_OPERAND = 1, EVERY_OPERAND = -1 };

/* Sets the symbolic elements of the typed results, by running the node's `eval` on labels that
 * identify the elements of the `moved` operands. The other operands must be constant. Label 0 means
 * the value 0. */
void track_elements(Inference *inference, const Node *node, int moved);

#endif
