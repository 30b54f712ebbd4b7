/* Rotary position embedding as one operator. With x = [low, high] it is either
 *     x * [c, c] + [-high, low] * [s, s]    or    [low * c - high * s, high * c + low * s]. */
#include "formats/onnx/heads.h"
#include "rewrite/match.h"
#include "targets/ort/ort.h"

enum { MAX_TABLE_DEPTH = 8 }; /* Nodes between a table and the concat of its halves. */

typedef struct Rotation {
    Value *x, *cosines, *sines;
} Rotation;

/* Returns the tensor whose lower (0) or upper (1) half of features is `half`, or NULL. */
static Value *match_half(const Value *half, int half_index)
{
    const Node *split = match_producer(half, OP_SPLIT), *slice = match_producer(half, OP_SLICE);
    const Node *producer = split ? split : slice;
    if (!producer || get_rank(half) != RANK || !dim_is_const(get_dim(half, FEATURES)))
        return NULL;
    int64_t size = get_dim(half, FEATURES).offset, start;
    if (size == 0 || !dim_is(get_dim(producer->in[0], FEATURES), 2 * size))
        return NULL;
    bool matches = split ? split->out_count == 2 && half->index == half_index
                         : slice->attrs->axes == AXIS(FEATURES) && is_number(slice->in[3], 1) &&
                               value_get_ints(slice->in[1], &start, 1) == 1 &&
                               (start == half_index * size || start == (half_index - 2) * size);
    return matches ? producer->in[0] : NULL;
}

static bool has_repeated_row_halves(const Value *table)
{
    int64_t width = get_dim(table, get_rank(table) - 1).offset;
    size_t half = elem_count_bytes(table->elem, width / 2),
           size = constant_get_bytes(table->constant);
    if (!half || width % 2 || elem_is_packed(table->elem))
        return false;
    const char *data = constant_load(table->constant);
    for (size_t row = 0; row < size; row += 2 * half)
        if (memcmp(data + row, data + row + half, half) != 0)
            return false;
    return true;
}

/* Returns the operand whose rows `node` copies or maps element-wise, or NULL. */
static Value *get_row_source(const Node *node)
{
    Value *x = node->in_count ? node->in[0] : NULL, *constant;
    double number;
    if (!x || get_rank(x) < 1)
        return NULL;
    int last = get_rank(x) - 1;
    if (has_trait(node, ELEMENTWISE) && node->in_count == 2)
        return match_constant_operand(node, &x, &constant) && value_get_uniform(constant, &number)
                   ? x
                   : NULL;
    bool keeps = (has_trait(node, ELEMENTWISE) && node->in_count == 1) ||
                 has_trait(node, RESHAPES) || is_op(node, OP_EXPAND) ||
                 (is_op(node, OP_GATHER) && node->attrs->axis != last) ||
                 (is_op(node, OP_SLICE) && !axes_has(node->attrs->axes, last)) ||
                 (is_op(node, OP_TRANSPOSE) && node->attrs->perm.at[last] == last);
    return keeps ? x : NULL;
}

/* Returns whether the two halves of each row of `table` are provably equal. */
static bool has_equal_halves(const Value *table, Dim width)
{
    for (int step = 0; table && step < MAX_TABLE_DEPTH; step++) {
        if (get_rank(table) < 1 || !dim_is_equal(get_dim(table, get_rank(table) - 1), width))
            return false;
        const Node *concat = match_producer(table, OP_CONCAT);
        if (concat)
            return concat->in_count == 2 && concat->in[0] == concat->in[1] &&
                   concat->attrs->axis == get_rank(table) - 1;
        if (!table->producer)
            return table->constant && has_repeated_row_halves(table);
        table = get_row_source(table->producer);
    }
    return false;
}

static const Node *match_half_concat(const Node *node)
{
    return node && is_op(node, OP_CONCAT) && node->in_count == 2 && node->attrs->axis == FEATURES
               ? node
               : NULL;
}

/* Returns x if `value` is [-high, low], or NULL. */
static Value *match_rotated_half(const Value *value)
{
    const Node *concat = match_half_concat(match_producer(value, OP_CONCAT));
    const Node *neg = concat ? match_producer(concat->in[0], OP_NEG) : NULL;
    Value *x = neg ? match_half(neg->in[0], 1) : NULL;
    return x && x == match_half(concat->in[1], 0) ? x : NULL;
}

static bool match_sum(const Node *add, Rotation *r)
{
    for (int choice = 0; choice < 4; choice++) {
        int term = choice / 2, factor = choice % 2;
        const Node *crossed = match_single_use_producer(add->in[term], OP_MUL);
        r->x = crossed ? match_rotated_half(crossed->in[factor]) : NULL;
        if (!r->x)
            continue;
        r->sines = crossed->in[!factor];
        r->cosines = get_other_operand(match_single_use_producer(add->in[!term], OP_MUL), r->x);
        Dim width = get_dim(r->x, FEATURES);
        return has_equal_halves(r->cosines, width) && has_equal_halves(r->sines, width);
    }
    return false;
}

/* Matches `product` = (a half of *x) * factor and returns the factor, or NULL. Sets *x if it is
 * NULL. */
static Value *match_half_factor(const Value *product, int half_index, Value **x)
{
    const Node *mul = match_single_use_producer(product, OP_MUL);
    for (int i = 0; mul && i < 2; i++) {
        Value *source = match_half(mul->in[i], half_index);
        if (source && (!*x || *x == source)) {
            *x = source;
            return mul->in[!i];
        }
    }
    return NULL;
}

static bool match_halves(const Node *concat, Rotation *r)
{
    const Node *sub = match_single_use_producer(concat->in[0], OP_SUB);
    const Node *add = match_single_use_producer(concat->in[1], OP_ADD);
    if (!sub || !add)
        return false;
    r->cosines = match_half_factor(sub->in[0], 0, &r->x);
    r->sines = match_half_factor(sub->in[1], 1, &r->x);
    for (int i = 0; r->cosines && r->sines && i < 2; i++)
        if (match_half_factor(add->in[i], 1, &r->x) == r->cosines &&
            match_half_factor(add->in[!i], 0, &r->x) == r->sines)
            return true;
    return false;
}

/* Builds `table` in the shape [batch or 1, sequence, pairs]. */
static Value *build_token_table(Builder *b, Value *table, Value *x, int head_axis)
{
    int64_t pairs = get_dim(x, FEATURES).offset / 2;
    Value *half = build_slice(b, build_squeeze(b, table, AXIS(head_axis)), 2, 0, pairs);
    Dim sizes[] = {get_dim(x, HEADS + SEQUENCE - head_axis), dim_from_int(pairs)};
    return BUILD(b, OP_EXPAND, half, build_dims(b, sizes, 2, x));
}

/* The operator indexes its tables by position, so each token gets the index of its row. */
static Value *build_position_ids(Builder *b, Value *rows, Value *x, int head_axis)
{
    Shape table_shape = shape_remove_axes(rows->shape, AXIS(2));
    Shape token_shape = shape_remove_axes(x->shape, AXIS(head_axis) | AXIS(FEATURES));
    Dim count = shape_get_count(&table_shape);
    Value *limit = build_squeeze(b, build_dims(b, &count, 1, x), AXIS(0));
    Value *numbers =
        BUILD(b, OP_RANGE, build_int(b, ELEM_I64, 0), limit, build_int(b, ELEM_I64, 1));
    numbers = build_reshape(b, numbers, &table_shape);
    return BUILD(b, OP_EXPAND, numbers, build_dims(b, token_shape.dims, 2, x));
}

/* The operator requires at least one row per sequence position, even if the batch is empty. */
static Value *build_cache(Builder *b, Value *rows)
{
    if (dim_get_lower_bound(get_dim(rows, BATCH)) < 1)
        rows = BUILD(b, OP_PAD, rows, build_ints(b, INTS(0, 0, 0, 1, 0, 0)));
    return BUILD_WITH(b, OP_FLATTEN, ATTRS(.axis = 2), rows);
}

Value *ort_fuse_rotary(Builder *b, Node *last)
{
    Rotation r = {0};
    const Value *result = last->out[0];
    if (result->elem != ELEM_F32 || get_rank(result) != RANK ||
        !(is_op(last, OP_ADD) ? match_sum(last, &r)
                              : match_half_concat(last) && match_halves(last, &r)))
        return NULL;
    Value *x = ort_expand_dynamic_axes(b, r.x, result->shape),
          *cosines = build_to_rank(b, r.cosines, RANK), *sines = build_to_rank(b, r.sines, RANK);
    int head_axis = dim_is(get_dim(cosines, HEADS), 1) ? HEADS : SEQUENCE;
    if (!shape_is_equal(x->shape, result->shape) || !shape_is_equal(cosines->shape, sines->shape) ||
        !dim_is(get_dim(cosines, head_axis), 1) || !dim_is_const(get_dim(x, head_axis)))
        return decline(b, "the angles are not provably equal for every head");
    cosines = build_token_table(b, cosines, x, head_axis);
    sines = build_token_table(b, sines, x, head_axis);
    Value *operands[] = {x, build_position_ids(b, cosines, x, head_axis), NULL, NULL};
    operands[2] = build_cache(b, cosines);
    operands[3] = build_cache(b, sines);
    if (head_axis == SEQUENCE)
        operands[0] =
            onnx_merge_heads(b, build_transpose(b, x, perm_make_swap(RANK, HEADS, SEQUENCE)));
    ProtoWriter payload = ort_begin_operator(b, "RotaryEmbedding");
    Value *rotated = onnx_build_operator(b, &payload, ELEM_F32, operands[0]->shape, operands,
                                         (int)COUNT_OF(operands));
    return build_reshape(b, rotated, x->shape);
}
