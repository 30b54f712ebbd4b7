/* Fuses attention into one operator. The match starts at the two matmuls around a softmax, which
 * every variant has. All scaling becomes one factor and all masking one bias. The inverses of the
 * head split and merge are built here, and the layout rules cancel them. */
#include <math.h>

#include "formats/onnx/heads.h"
#include "ops/resize.h"
#include "rewrite/match.h"
#include "targets/ort/ort.h"

enum { QUERY, KEY, VALUE, OPERAND_COUNT };
enum { MAX_SCORE_DEPTH = 6 }; /* Nodes between the first matmul and the softmax. */

/* Adding a score to a number below this does not change that number. */
static const double max_mask_value = -1e30;

/* Queries, keys or values: transpose(source, perm), before any heads are repeated. */
typedef struct Operand {
    Value *source;
    Perm perm;
} Operand;

typedef struct Attention {
    const Node *score_matmul; /* Multiplies queries and keys. */
    Operand operands[OPERAND_COUNT];
    double scale;
    Value *bias; /* Optional. */
    bool zeroes_masked_rows;
} Attention;

/* Scores */

/* Matches `node` = *x * *factor, with a positive finite factor and the shape of *x. */
static bool match_scaling(const Node *node, Value **x, double *factor)
{
    Value *constant;
    if (!node || !(is_op(node, OP_MUL) || is_op(node, OP_DIV)) ||
        !match_constant_operand(node, x, &constant) || !value_get_uniform(constant, factor) ||
        !shape_is_equal((*x)->shape, node->out[0]->shape))
        return false;
    *factor = is_op(node, OP_DIV) ? 1 / *factor : *factor;
    return *factor > 0 && isfinite(*factor);
}

static bool is_mask_value(const Value *fill)
{
    double number;
    return value_get_uniform(fill, &number) && number <= max_mask_value;
}

/* Matches scores = scale * matmul + bias. Builds nodes only on success. */
static bool match_scores(Builder *b, Attention *a, Value *scores, int depth)
{
    const Node *node = scores->producer;
    if (!node || !has_single_use(scores) || node->quant_mode != QUANT_NONE ||
        depth > MAX_SCORE_DEPTH)
        return false;
    if (is_op(node, OP_MATMUL)) {
        *a = (Attention){node, .scale = 1, .bias = node->in[2]};
        return true;
    }
    Value *x;
    double factor;
    if (match_scaling(node, &x, &factor) && match_scores(b, a, x, depth + 1)) {
        a->scale *= factor;
        a->bias = a->bias ? BUILD(b, OP_MUL, a->bias, build_scalar(b, ELEM_F32, factor)) : NULL;
        return true;
    }
    for (int i = 0; i < 2; i++) {
        if (is_op(node, OP_ADD) && match_scores(b, a, node->in[i], depth + 1)) {
            a->bias = a->bias ? BUILD(b, OP_ADD, a->bias, node->in[!i]) : node->in[!i];
            return true;
        }
        if (is_op(node, OP_SELECT) && is_mask_value(node->in[2 - i]) &&
            match_scores(b, a, node->in[1 + i], depth + 1)) {
            Value *operands[] = {node->in[0], node->in[1], node->in[2]};
            operands[1 + i] = a->bias ? a->bias : build_scalar(b, ELEM_F32, 0);
            a->bias = build_op(b, OP_SELECT, NULL, operands, 3);
            return true;
        }
    }
    return false;
}

/* Matches select(is_nan(p), 0, p), which zeroes the weights of a fully masked query. Returns p, or
 * NULL. */
static Value *match_nan_guard(const Value *weights)
{
    const Node *select = match_single_use_producer(weights, OP_SELECT);
    const Node *test = select ? match_single_use_producer(select->in[0], OP_IS_NAN) : NULL;
    return test && test->in[0] == select->in[2] && test->in[0]->use_count == 2 &&
                   is_number(select->in[1], 0)
               ? test->in[0]
               : NULL;
}

/* Operands */

/* Returns whether `gather` repeats each element along `axis` equally often, in order. */
static bool is_repeating_gather(const Node *gather, int axis)
{
    const Value *indices = gather->in[1];
    Dim entries = get_dim(gather->in[0], gather->attrs->axis);
    if (gather->attrs->axis != axis || gather->attrs->batch_dims || !indices->constant ||
        get_rank(indices) != 1 || !dim_is_const(entries) || entries.offset == 0)
        return false;
    int64_t count = constant_get_count(indices->constant), run = count / entries.offset;
    bool regular = run > 0 && count % entries.offset == 0;
    for (int64_t i = 0; regular && i < count; i++)
        regular = constant_get_int(indices->constant, i) == i / run;
    return regular;
}

/* Returns the tensor whose elements `x` repeats along `axis`, or NULL. */
static Value *match_repeat(Builder *b, Value *x, int axis)
{
    const Node *resize = match_producer(x, OP_RESIZE), *reshape = match_producer(x, OP_RESHAPE);
    const Node *gather = match_producer(x, OP_GATHER);
    if (gather)
        return is_repeating_gather(gather, axis) ? gather->in[0] : NULL;
    if (resize) {
        int64_t repeats[MAX_RANK];
        Shape rest = shape_remove_axes(x->shape, AXIS(axis));
        Shape source_rest = shape_remove_axes(resize->in[0]->shape, AXIS(axis));
        return get_resize_repeats(resize, repeats) && shape_is_equal(&rest, &source_rest)
                   ? resize->in[0]
                   : NULL;
    }
    const Node *expand = reshape ? match_producer(reshape->in[0], OP_EXPAND) : NULL;
    if (!expand || get_rank(expand->in[0]) != RANK + 1 || get_rank(expand->out[0]) != RANK + 1)
        return NULL;
    Shape merged = shape_remove_axes(expand->in[0]->shape, AXIS(axis + 1));
    Shape expanded = shape_remove_axes(expand->out[0]->shape, AXIS(axis + 1));
    if (!dim_is(get_dim(expand->in[0], axis + 1), 1) || !shape_is_equal(&merged, &expanded))
        return NULL;
    merged.dims[axis] = dim_mul(merged.dims[axis], get_dim(expand->out[0], axis + 1));
    return shape_is_equal(&merged, x->shape) ? build_squeeze(b, expand->in[0], AXIS(axis + 1))
                                             : NULL;
}

static Dim get_operand_dim(const Operand *operand, int axis)
{
    return get_dim(operand->source, operand->perm.at[axis]);
}

/* Follows `x` upstream through transposes, and through scaling and repeated heads if `role`
 * allows. */
static Operand trace_operand(Builder *b, Attention *a, int role, Value *x, bool swapped)
{
    Operand operand = {get_rank(x) < RANK ? build_unsqueeze(b, x, AXIS(HEADS)) : x,
                       swapped ? perm_make_swap(RANK, SEQUENCE, FEATURES)
                               : perm_make_identity(RANK)};
    for (;;) {
        const Node *transpose = match_producer(operand.source, OP_TRANSPOSE);
        Value *source =
            role == QUERY ? NULL : match_repeat(b, operand.source, operand.perm.at[HEADS]);
        double factor;
        if (transpose) {
            operand.source = transpose->in[0];
            operand.perm = perm_compose(transpose->attrs->perm, operand.perm);
        } else if (source) {
            operand.source = source;
        } else if (role != VALUE && match_scaling(operand.source->producer, &source, &factor)) {
            operand.source = source;
            a->scale *= factor;
        } else {
            return operand;
        }
    }
}

static bool has_token_layout(const Operand *operand)
{
    return perm_is_equal(operand->perm, perm_make_swap(RANK, HEADS, SEQUENCE));
}

static Value *build_head_layout(Builder *b, const Operand *operand)
{
    return build_transpose(b, operand->source, operand->perm);
}

/* Returns whether `operand` comes from a cache whose length has the same names as `length`. Each
 * layer's cache has its own symbol, and broadcasting between those would copy it in every layer.
 * The names are no proof, but the operator fails at run time if the lengths differ. */
static bool is_cache_of_length(Builder *b, const Operand *operand, Dim length)
{
    const char *text =
        shape_format(get_scratch(b), &(Shape){1, {get_operand_dim(operand, SEQUENCE)}});
    return match_producer(operand->source, OP_CONCAT) && !strchr(text, '?') &&
           strcmp(text, shape_format(get_scratch(b), &(Shape){1, {length}})) == 0;
}

/* Unlike the matmuls and the bias, the operator does not broadcast queries, keys or values. */
static void broadcast_operands(Builder *b, Attention *a, const Value *result)
{
    Dim key_count = get_operand_dim(&a->operands[VALUE], SEQUENCE);
    for (int i = 0; i < OPERAND_COUNT; i++) {
        Operand *operand = &a->operands[i];
        Shape shape = *operand->source->shape;
        shape.dims[operand->perm.at[BATCH]] = get_dim(result, BATCH);
        if (i == QUERY)
            shape.dims[operand->perm.at[SEQUENCE]] = get_dim(result, get_rank(result) - 2);
        else if (!is_cache_of_length(b, operand, key_count))
            shape.dims[operand->perm.at[SEQUENCE]] = key_count;
        operand->source = ort_expand_dynamic_axes(b, operand->source, &shape);
    }
}

/* Returns whether the operator supports the operands' shapes. The second matmul proves that
 * `weights` has one column per value. */
static bool has_supported_shapes(Builder *b, const Attention *a, const Value *weights,
                                 const Value *result)
{
    const Operand *query = &a->operands[QUERY], *key = &a->operands[KEY],
                  *value = &a->operands[VALUE];
    for (int i = 0; i < OPERAND_COUNT; i++) {
        Dim heads = get_operand_dim(&a->operands[i], HEADS),
            features = get_operand_dim(&a->operands[i], FEATURES);
        if (!dim_is_const(heads) || !dim_is_const(features) || !heads.offset || !features.offset ||
            !dim_is_equal(get_operand_dim(&a->operands[i], BATCH), get_dim(result, BATCH)))
            return false;
    }
    int rank = get_rank(weights);
    return (rank < RANK || dim_is_equal(get_dim(weights, HEADS), get_operand_dim(query, HEADS))) &&
           dim_is_equal(get_dim(weights, rank - 2), get_operand_dim(query, SEQUENCE)) &&
           (dim_is_equal(get_dim(weights, rank - 1), get_operand_dim(key, SEQUENCE)) ||
            dim_is_equal(get_operand_dim(value, SEQUENCE), get_operand_dim(key, SEQUENCE)) ||
            is_cache_of_length(b, key, get_operand_dim(value, SEQUENCE))) &&
           dim_is_equal(get_operand_dim(key, HEADS), get_operand_dim(value, HEADS)) &&
           get_operand_dim(query, HEADS).offset % get_operand_dim(key, HEADS).offset == 0;
}

/* The bias */

/* The operator broadcasts a bias only over the batch and the heads. */
static Value *broadcast_bias(Builder *b, const Attention *a, Value *bias)
{
    Value *sizes[RANK];
    Shape shape = *bias->shape;
    for (int axis = 0; axis < RANK; axis++) {
        const Operand *operand = &a->operands[axis == FEATURES ? KEY : QUERY];
        Dim size = get_operand_dim(operand, MIN(axis, SEQUENCE));
        if ((axis < SEQUENCE && dim_is(shape.dims[axis], 1)) ||
            (axis == FEATURES && is_cache_of_length(b, operand, shape.dims[axis])))
            size = dim_from_int(1);
        else
            shape.dims[axis] = size;
        sizes[axis] = build_dims(b, &size, 1, operand->source);
    }
    Value *expanded = BUILD(b, OP_EXPAND, bias, build_concat(b, sizes, RANK, 0));
    value_set_type(b->model, expanded, bias->elem, &shape);
    return expanded;
}

/* Concatenates the queries that share a key head along the sequence, so that no key is copied. */
static Value *fold_groups(Builder *b, Value *x, int64_t group)
{
    if (group == 1)
        return x;
    if (dim_is(get_dim(x, HEADS), 1))
        return BUILD(b, OP_TILE, x, build_ints(b, INTS(1, 1, group, 1)));
    Shape shape = *x->shape;
    shape.dims[HEADS].offset /= group;
    shape.dims[SEQUENCE] = dim_mul(shape.dims[SEQUENCE], dim_from_int(group));
    return build_reshape(b, x, &shape);
}

/* The operator */

/* Returns the split along the heads whose results are exactly the three operands, or NULL. */
static const Node *find_common_split(const Attention *a)
{
    const Node *split = match_producer(a->operands[QUERY].source, OP_SPLIT);
    for (int i = 0; split && i < OPERAND_COUNT; i++)
        if (a->operands[i].source->producer != split || !has_token_layout(&a->operands[i]))
            return NULL;
    return split && split->out_count == OPERAND_COUNT && split->attrs->axis == 2 ? split : NULL;
}

/* Splitting in the token layout saves one reshape per part. */
static void split_tokens(Builder *b, const Attention *a, const Node *split, Value **tokens)
{
    int64_t widths[OPERAND_COUNT];
    for (int i = 0; i < OPERAND_COUNT; i++)
        widths[i] = shape_multiply_dims(split->out[i]->shape, axes_from_range(2, RANK)).offset;
    const Value *heads = split->in[0];
    Shape shape = {3,
                   {get_dim(heads, 0), get_dim(heads, 1),
                    shape_multiply_dims(heads->shape, axes_from_range(2, RANK))}};
    Value *all = build_reshape(b, split->in[0], &shape);
    Node *parts =
        build_node(b, OP_SPLIT, split->attrs,
                   OPERANDS(all, build_vector(b, ELEM_I64, widths, OPERAND_COUNT)), OPERAND_COUNT);
    for (int i = 0; i < OPERAND_COUNT; i++)
        tokens[i] = parts->out[a->operands[i].source->index];
}

/* Keys and values in the head layout, as from a cache, can keep that layout. */
static void build_operands(Builder *b, const Attention *a, int64_t group, Value **operands)
{
    const Operand *key = &a->operands[KEY], *value = &a->operands[VALUE];
    bool keeps_head_layout =
        !has_token_layout(key) && !has_token_layout(value) &&
        !dim_is(get_operand_dim(key, HEADS), 1) &&
        dim_is_equal(get_operand_dim(key, FEATURES), get_operand_dim(value, FEATURES));
    for (int i = 0; i < OPERAND_COUNT; i++) {
        Value *heads =
            fold_groups(b, build_head_layout(b, &a->operands[i]), i == QUERY ? group : 1);
        operands[i] = keeps_head_layout && i != QUERY ? heads : onnx_merge_heads(b, heads);
    }
}

/* The Attention operator would fuse the input projection too, but it multiplies one sample at a
 * time, which is slower for any batch size but 1. */
static Value *build_operator(Builder *b, const Attention *a, int64_t group, Value *bias)
{
    const Operand *value = &a->operands[VALUE];
    const Node *split = group == 1 ? find_common_split(a) : NULL;
    Value *operands[] = {NULL, NULL, NULL, NULL, NULL, bias};
    if (split)
        split_tokens(b, a, split, operands);
    else
        build_operands(b, a, group, operands);
    ProtoWriter payload = ort_begin_operator(b, "MultiHeadAttention");
    onnx_put_int(&payload, "num_heads", get_operand_dim(value, HEADS).offset);
    onnx_put_float(&payload, "scale", (float)a->scale);
    Shape shape = *operands[QUERY]->shape;
    shape.dims[2] = dim_mul(get_operand_dim(value, HEADS), get_operand_dim(value, FEATURES));
    return onnx_build_operator(b, &payload, ELEM_F32, &shape, operands, (int)COUNT_OF(operands));
}

/* A fully masked row gets a bias of 0 to avoid NaN, and its result is multiplied by 0. */
static Value *build_attention(Builder *b, const Attention *a)
{
    int64_t heads = get_operand_dim(&a->operands[KEY], HEADS).offset;
    int64_t group = get_operand_dim(&a->operands[QUERY], HEADS).offset / heads;
    Value *bias = a->bias ? fold_groups(b, broadcast_bias(b, a, a->bias), group) : NULL,
          *gate = NULL;
    if (bias && a->zeroes_masked_rows) {
        Value *is_unmasked = onnx_build_unmasked_rows(b, bias);
        bias = BUILD(b, OP_SELECT, is_unmasked, bias, build_scalar(b, ELEM_F32, 0));
        gate = build_cast(b, is_unmasked, ELEM_F32);
    }
    Value *tokens = build_operator(b, a, group, bias);
    if (gate && dim_is(get_dim(gate, HEADS), 1))
        return onnx_split_heads(b, BUILD(b, OP_MUL, tokens, build_squeeze(b, gate, AXIS(HEADS))),
                                heads);
    Value *result = onnx_split_heads(b, tokens, heads);
    return gate ? BUILD(b, OP_MUL, result, gate) : result;
}

Value *ort_fuse_attention(Builder *b, Node *product)
{
    Value *weights = product->in[0], *unguarded = match_nan_guard(weights);
    const Node *softmax = unguarded ? match_producer(unguarded, OP_SOFTMAX)
                                    : match_single_use_producer(weights, OP_SOFTMAX);
    int rank = get_rank(weights);
    Attention a;
    if (!softmax || weights->elem != ELEM_F32 || (rank != RANK && rank != RANK - 1) ||
        softmax->attrs->axes != AXIS(rank - 1) || product->attrs->transpose_a ||
        !match_scores(b, &a, softmax->in[0], 0))
        return NULL;
    const Node *first = a.score_matmul;
    if (get_rank(first->in[0]) != rank || get_rank(first->in[1]) != rank ||
        get_rank(product->in[1]) != rank)
        return decline(b, "queries, keys and values differ in rank");
    a.operands[QUERY] = trace_operand(b, &a, QUERY, first->in[0], first->attrs->transpose_a);
    a.operands[KEY] = trace_operand(b, &a, KEY, first->in[1], !first->attrs->transpose_b);
    a.operands[VALUE] = trace_operand(b, &a, VALUE, product->in[1], product->attrs->transpose_b);
    a.zeroes_masked_rows = unguarded != NULL;
    broadcast_operands(b, &a, product->out[0]);
    if (!has_supported_shapes(b, &a, weights, product->out[0]) || !isnormal((float)a.scale))
        return decline(b, "the dims of queries, keys and values are not provably compatible");
    if (a.bias && rank < RANK)
        a.bias = build_unsqueeze(b, build_to_rank(b, a.bias, rank), AXIS(HEADS));
    a.bias = a.bias ? build_to_rank(b, a.bias, RANK) : NULL;
    Value *result = build_reshape(b, build_attention(b, &a), product->out[0]->shape);
    return product->in[2] ? BUILD(b, OP_ADD, result, product->in[2]) : result;
}
