/* Value queries and builders that many rules use. */
#include <math.h>

#include "passes/simplify/simplify.h"

Value *filter_same_type(const Node *node, Value *replacement)
{
    const Value *result = node->out[0];
    bool same = replacement && replacement->elem == result->elem &&
                shape_is_equal(replacement->shape, result->shape);
    return same ? replacement : NULL;
}

bool get_uniform_number(const Value *value, double *number)
{
    return value_get_uniform(value, number) &&
           (elem_is_float(value->elem) || fabs(*number) < 0x1p53);
}

const Value *skip_data_movement(const Value *value)
{
    enum { MAX_MOVES = 4 };
    for (int moves = 0; moves < MAX_MOVES; moves++) {
        const Node *node = get_rewritable_producer(value);
        if (!node || !has_trait(node, MOVES_DATA) || op_is_variadic(node->op))
            break;
        value = node->in[0];
    }
    return value;
}

bool is_filled_with(const Value *value, double number)
{
    return is_number(skip_data_movement(value), number);
}

Value *broadcast_to_result(Builder *b, const Node *node, Value *x)
{
    const Shape *shape = node->out[0]->shape;
    if (shape_is_equal(x->shape, shape))
        return x;
    if (!shape_is_global(shape))
        return NULL;
    return BUILD(b, OP_EXPAND, x, build_dims(b, shape->dims, shape->rank, NULL));
}

Value *try_reshape(Builder *b, Value *x, const Shape *shape)
{
    return shape_is_global(shape) ? build_reshape(b, x, shape) : NULL;
}
