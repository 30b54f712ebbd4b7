/* The last rules before an ONNX file is written. They adapt supported nodes whose operator needs
 * other operand types or returns its result in another form. */
#include "formats/onnx/builders.h"
#include "formats/onnx/types.h"
#include "formats/onnx/write/convert_opset.h"
#include "formats/onnx/write/target.h"
#include "rewrite/match.h"

static bool produces_indices(const Node *node)
{
    return node && (is_op(node, OP_SHAPE) || is_op(node, OP_SIZE) || is_op(node, OP_ARG_MAX) ||
                    is_op(node, OP_ARG_MIN));
}

/* Returns whether the narrowing `cast` is provably lossless. */
static bool is_exact_cast(const Node *cast)
{
    const Value *wide = cast->in[0], *narrow = cast->out[0];
    if (narrow->elem == ELEM_I32 && produces_indices(wide->producer))
        return true;
    if (!wide->symbolic_data || !narrow->symbolic_data)
        return false;
    for (int64_t i = 0; i < shape_get_count(wide->shape).offset; i++)
        if (!dim_is_equal(wide->symbolic_data[i], narrow->symbolic_data[i]))
            return false;
    return true;
}

/* No constant folding follows this pass, so fold_cast() and fold_to_vector() fold constants. */
static Value *fold_cast(Builder *b, Value *x, ElemType elem)
{
    const Node *cast = match_producer(x, OP_CAST);
    if (x->elem == elem)
        return x;
    if (x->constant)
        return value_from_constant(b->model, constant_cast(b->model->arena, x->constant, elem),
                                   x->shape);
    return cast && cast->in[0]->elem == elem && is_exact_cast(cast) ? cast->in[0]
                                                                    : build_cast(b, x, elem);
}

static Value *fold_to_vector(Builder *b, Value *x)
{
    const Shape single = {1, {dim_from_int(1)}};
    if (get_rank(x) == 1)
        return x;
    return x->constant ? value_from_constant(b->model, x->constant, &single)
                       : build_reshape(b, x, &single);
}

/* Returns the type that ONNX requires for the integer operand `index`, which may be its current
 * one. */
static ElemType get_parameter_type(const Node *node, int index)
{
    ElemType current = node->in[index]->elem;
    switch (node->op->id) {
    case OP_LSTM:
    case OP_GRU:
    case OP_RNN:
        return ELEM_I32;
    case OP_LOOP:
        return index == 0 ? ELEM_I64 : current;
    case OP_GATHER:
    case OP_GATHER_ELEMENTS:
    case OP_SCATTER_ELEMENTS:
        return index == 1 && current != ELEM_I32 ? ELEM_I64 : current;
    case OP_SLICE:
        return index == 0 || (current == node->in[1]->elem && current == node->in[2]->elem &&
                              current == node->in[3]->elem)
                   ? current
                   : ELEM_I64;
    case OP_RESIZE:
    case OP_NMS:
        return index == 2 ? ELEM_I64 : current;
    default:
        return index == 1 ? ELEM_I64 : current;
    }
}

/* op(x, sizes: i32) = op(x, cast(sizes, i64)) */
static Value *cast_parameters(Builder *b, Node *node)
{
    for (int i = 0; i < node->in_count; i++) {
        Value *operand = node->in[i];
        if (!operand || !elem_is_integer(operand->elem))
            continue;
        ElemType required = get_parameter_type(node, i);
        bool needs_vector = is_op(node, OP_TOP_K) && i == 1 && get_rank(operand) != 1;
        if (required == operand->elem && !needs_vector)
            continue;
        operand = fold_cast(b, operand, required);
        operand = needs_vector ? fold_to_vector(b, operand) : operand;
        if (!begin_in_place_rewrite(b, node))
            return NULL;
        node_set_operand(node, i, operand);
        return signal_rewritten(b);
    }
    return NULL;
}

/* op(x) as i32 = cast(op(x) as i64, i32) */
static Value *cast_indices(Builder *b, Node *node)
{
    if (node->attrs->elem == ELEM_I64)
        return NULL;
    Attrs attrs = *node->attrs;
    attrs.elem = ELEM_I64;
    Node *wide = build_copy(b, node, &attrs, node->in);
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i]->uses)
            add_replacement(b, node->out[i], build_cast(b, wide->out[i], node->out[i]->elem));
    return signal_rewritten(b);
}

/* cast(cast(indices, i32), i64) = indices */
static Value *remove_index_round_trip(Builder *b, Node *cast)
{
    (void)b;
    const Node *inner = match_producer(cast->in[0], OP_CAST);
    return inner && inner->in[0]->elem == cast->attrs->elem && is_exact_cast(inner) &&
                   !value_is_output(cast->out[0])
               ? inner->in[0]
               : NULL;
}

/* Returns whether the slice or gather `node` selects the consecutive elements [*start, *end) of a
 * vector. */
static bool match_index_range(const Node *node, int64_t *start, int64_t *end)
{
    if (is_op(node, OP_SLICE))
        return is_number(node->in[3], 1) && value_get_ints(node->in[1], start, 1) == 1 &&
               value_get_ints(node->in[2], end, 1) == 1;
    int64_t indices[MAX_RANK];
    int count = get_rank(node->in[1]) == 1 ? value_get_ints(node->in[1], indices, MAX_RANK) : -1;
    for (int i = 0; i < count; i++)
        if (indices[i] < 0 || indices[i] >= MAX_RANK || indices[i] != indices[0] + i)
            return false;
    if (count <= 0)
        return false;
    *start = indices[0];
    *end = indices[0] + count;
    return true;
}

/* shape(x)[start:end] = Shape(x, start, end) */
static Value *fuse_sliced_shape(Builder *b, Node *node)
{
    const Node *shape = match_producer(node->in[0], OP_SHAPE);
    int64_t start, end;
    if (!shape || get_target(b)->opset < 15 || shape->attrs->elem != ELEM_I64 ||
        !match_index_range(node, &start, &end))
        return NULL;
    ProtoWriter payload = onnx_begin_operator(b, ONNX_Shape);
    onnx_put_int(&payload, "start", start);
    if (end < MAX_RANK)
        onnx_put_int(&payload, "end", end);
    return onnx_build_operator(b, &payload, ELEM_I64, node->out[0]->shape, shape->in, 1);
}

/* non_zero(x) = transpose(NonZero(x)). A user that transposes the result reads NonZero directly. */
static Value *lower_non_zero(Builder *b, Node *node)
{
    Perm swap = perm_make_swap(2, 0, 1);
    Shape shape = shape_permute(node->out[0]->shape, swap);
    ProtoWriter payload = onnx_begin_operator(b, ONNX_NonZero);
    Value *rows = onnx_build_operator(b, &payload, ELEM_I64, &shape, node->in, 1);
    FOR_USES (use, node->out[0])
        if (is_op(use->node, OP_TRANSPOSE) && perm_is_equal(use->node->attrs->perm, swap))
            add_replacement(b, use->node->out[0], rows);
    return build_transpose(b, rows, swap);
}

static Value *build_pair(Builder *b, Value *first, Value *second)
{
    if (first->constant && second->constant) {
        Constant *parts[] = {first->constant, second->constant};
        return value_from_constant(b->model, constant_concat(b->model->arena, parts, 2, 1),
                                   &(Shape){1, {dim_from_int(2)}});
    }
    Value *parts[] = {fold_to_vector(b, first), NULL};
    parts[1] = fold_to_vector(b, second);
    return build_concat(b, parts, 2, 0);
}

/* one_hot(i, depth, off, on) = OneHot(i, depth, [off, on]), in the types that ONNX Runtime
 * supports. It wraps negative indices in every opset, so those that select nothing are replaced by
 * `depth`. */
static Value *lower_one_hot(Builder *b, Node *node)
{
    const Value *result = node->out[0];
    ElemType elem = elem_is_float(result->elem) ? ELEM_F32 : ELEM_I64;
    Value *indices = fold_cast(b, node->in[0], ELEM_I64);
    Value *depth = fold_cast(b, node->in[1], ELEM_I64);
    if (!node->attrs->wraps && !produces_indices(indices->producer)) {
        Value *negative = BUILD(b, OP_LESS, indices, build_int(b, ELEM_I64, 0));
        indices = BUILD(b, OP_SELECT, negative, depth, indices);
    }
    Value *off = fold_cast(b, node->in[2], elem);
    Value *values = build_pair(b, off, fold_cast(b, node->in[3], elem));
    ProtoWriter payload = onnx_begin_operator(b, ONNX_OneHot);
    int axis = node->attrs->axis;
    onnx_put_int(&payload, "axis", axis == get_rank(indices) ? -1 : axis);
    Value *hot =
        onnx_build_operator(b, &payload, elem, result->shape, OPERANDS(indices, depth, values));
    return build_cast(b, hot, result->elem);
}

/* random(shape) = RandomUniformLike(expand(0, shape)), unless the shape can be an attribute. */
static Value *lower_random(Builder *b, Node *node)
{
    const Value *result = node->out[0];
    if (node->in[0]->constant && get_rank(result) > 0)
        return NULL;
    Value *like = build_scalar(b, ELEM_F32, 0);
    if (get_rank(result) > 0)
        like = BUILD(b, OP_EXPAND, like, fold_cast(b, node->in[0], ELEM_I64));
    ProtoWriter payload = onnx_begin_operator(
        b, is_op(node, OP_RANDOM_UNIFORM) ? ONNX_RandomUniformLike : ONNX_RandomNormalLike);
    onnx_put_int(&payload, "dtype", onnx_encode_elem(result->elem));
    return onnx_build_operator(b, &payload, result->elem, result->shape, OPERANDS(like));
}

#define ALWAYS .flags = (KEEPS_QUANTIZED | ANY_OPERANDS)
#define CAST_PARAMETERS                                                                       \
    "onnx-parameter-types", "Casts shape and index operands to the types that ONNX requires", \
        cast_parameters

static const Rule rules[] = {
    {"onnx-opset",
     "Converts operators without a core op to the selected opset",
     onnx_convert_opset,
     {OP_FOREIGN},
     ALWAYS},
    {"onnx-sliced-shape",
     "Fuses a slice of a shape into Shape's start and end",
     fuse_sliced_shape,
     {OP_SLICE, OP_GATHER}},
    {CAST_PARAMETERS, {OP_RESHAPE, OP_EXPAND, OP_TILE, OP_SPLIT, OP_SLICE}, ALWAYS},
    {CAST_PARAMETERS, {OP_PAD, OP_TOP_K, OP_RESIZE, OP_TRILU, OP_REVERSE_SEQUENCE}, ALWAYS},
    {CAST_PARAMETERS,
     {OP_GATHER, OP_GATHER_ELEMENTS, OP_GATHER_ND, OP_SCATTER_ELEMENTS, OP_SCATTER_ND},
     ALWAYS},
    {CAST_PARAMETERS, {OP_NMS, OP_LSTM, OP_GRU, OP_RNN, OP_LOOP}, ALWAYS},
    {"onnx-index-types",
     "Casts the i64 indices that ONNX returns to the result type",
     cast_indices,
     {OP_SHAPE, OP_SIZE, OP_ARG_MAX, OP_ARG_MIN, OP_TOP_K},
     ALWAYS},
    {"onnx-index-types",
     "Casts the i64 indices that ONNX returns to the result type",
     remove_index_round_trip,
     {OP_CAST}},
    {"onnx-non-zero",
     "Writes non_zero as a transposed NonZero",
     lower_non_zero,
     {OP_NON_ZERO},
     ALWAYS},
    {"onnx-one-hot",
     "Writes one_hot as OneHot with a pair of values",
     lower_one_hot,
     {OP_ONE_HOT},
     ALWAYS},
    {"onnx-random",
     "Writes a random op of dynamic shape as Random*Like",
     lower_random,
     {OP_RANDOM_UNIFORM, OP_RANDOM_NORMAL}},
};

static const RuleSet lowering_rules = {"onnx-lowering", RULE_LOWER, RULES(rules)};

const Pass onnx_lowering_pass = {"onnx-lowering", "Adapts nodes to ONNX's operators",
                                 &lowering_rules, .kind = RULE_LOWER};
