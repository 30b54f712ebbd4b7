/* Converters for attention and rotary embedding: the standard's operators and ONNX Runtime's. */
#include <math.h>

#include "formats/onnx/heads.h"
#include "formats/onnx/import/import.h"
#include "ops/formula.h"

/* The intermediate results, in the order of qk_matmul_output_mode. */
enum { SCORES, CAPPED, BIASED, WEIGHTS, STAGE_COUNT };

typedef struct Attention {
    Value *query, *key, *value; /* Split into heads. */
    Value *bias;                /* Added to the scores. Optional. */
    Value *offset;              /* The key index of the first query. Optional. */
    bool may_mask_entire_rows;  /* The bias may mask all keys of a query, whose result is then zero.
                                 */
    Value *stages[STAGE_COUNT];
} Attention;

static Value *split_into_heads(Conversion *c, Value *x, const char *count_name)
{
    return get_rank(x) == 4 ? x : onnx_split_heads(c->b, x, onnx_get_count(c->node, count_name, 0));
}

static void prepend_past(Builder *b, Attention *a, Value *keys, Value *values)
{
    REQUIRE(b->cx, !keys == !values, "expected both past_key and past_value, got only %s",
            keys ? "past_key" : "past_value");
    if (!keys)
        return;
    a->key = build_concat(b, OPERANDS(keys, a->key), SEQUENCE);
    a->value = build_concat(b, OPERANDS(values, a->value), SEQUENCE);
    a->offset = build_axis_size(b, keys, SEQUENCE, ELEM_I64);
}

/* Masks */

static void add_bias(Builder *b, Attention *a, Value *bias)
{
    if (bias)
        a->bias = a->bias ? BUILD(b, OP_ADD, a->bias, bias) : bias;
}

static void add_mask(Builder *b, Attention *a, Value *allowed, double penalty)
{
    ElemType elem = a->query->elem;
    add_bias(
        b, a,
        BUILD(b, OP_SELECT, allowed, build_scalar(b, elem, 0), build_scalar(b, elem, penalty)));
}

/* Returns the key index of each query, as a column. */
static Value *build_query_positions(Builder *b, const Attention *a)
{
    Value *query_positions =
        build_unsqueeze(b, build_indices(b, a->query, SEQUENCE, ELEM_I64), AXIS(1));
    return onnx_build_add(b, query_positions, a->offset);
}

/* Limits each query to `before` and `after` keys around its own position. A negative number means
 * no limit. */
static void add_window_mask(Builder *b, Attention *a, int64_t before, int64_t after)
{
    if (before < 0 && after < 0)
        return;
    Value *query_positions = build_query_positions(b, a);
    Value *ahead = BUILD(b, OP_SUB, build_indices(b, a->key, SEQUENCE, ELEM_I64), query_positions);
    if (before >= 0)
        add_mask(b, a, BUILD(b, OP_GREATER_EQUAL, ahead, build_int(b, ELEM_I64, -before)),
                 -INFINITY);
    if (after >= 0)
        add_mask(b, a, BUILD(b, OP_LESS_EQUAL, ahead, build_int(b, ELEM_I64, after)), -INFINITY);
}

/* Returns the lengths, shaped to broadcast against the scores. */
static Value *add_length_mask(Builder *b, Attention *a, Value *lengths, double penalty)
{
    lengths = build_along_axis(b, build_cast(b, lengths, ELEM_I64), BATCH, 4);
    add_mask(b, a, BUILD(b, OP_LESS, build_indices(b, a->key, SEQUENCE, ELEM_I64), lengths),
             penalty);
    return lengths;
}

/* Applies the mask of the standard operator. A short mask excludes the remaining keys. */
static void apply_mask(Conversion *c, Attention *a, Value *mask)
{
    Builder *b = c->b;
    require_operand_rank(b, mask, "a mask", 1, MAX_RANK);
    if (mask->elem == ELEM_BOOL)
        add_mask(b, a, mask, -INFINITY);
    else
        add_bias(b, a, build_cast(b, mask, a->query->elem));
    int rank = get_rank(mask);
    Dim missing = dim_sub(get_dim(a->key, SEQUENCE), get_dim(mask, rank - 1));
    if (c->opset < 24 || dim_is(missing, 0))
        return;
    Dim pads[2 * MAX_RANK] = {0};
    pads[2 * rank - 1] = missing;
    a->bias = BUILD(b, OP_PAD, a->bias, build_dims(b, pads, 2 * rank, a->key),
                    build_scalar(b, a->bias->elem, -INFINITY));
}

/* ONNX Runtime 1.32 hides later keys from every query but the last, which sees them all. That is
 * the usual causal mask unless there are more new keys than queries. */
static void apply_runtime_causal_mask(Builder *b, Attention *a, Dim new_key_count)
{
    Dim query_count = get_dim(a->query, SEQUENCE);
    if (dim_is(query_count, 1))
        return;
    if (dim_is_less_equal(new_key_count, query_count)) {
        add_window_mask(b, a, -1, 0);
        return;
    }
    Value *query_positions = build_query_positions(b, a);
    Value *end = onnx_build_add(b, build_axis_size(b, a->query, SEQUENCE, ELEM_I64), a->offset);
    Value *keys = build_indices(b, a->key, SEQUENCE, ELEM_I64);
    Value *is_last = FORMULA(b, "own, end: own + 1 == end", query_positions, end);
    add_mask(b, a, BUILD(b, OP_OR, BUILD(b, OP_LESS_EQUAL, keys, query_positions), is_last),
             -INFINITY);
}

/* ONNX Runtime's mask is a length per sample, or a flag per key or per query and key. */
static void apply_runtime_masks(Conversion *c, Attention *a, Value *mask, Value *bias,
                                Dim new_key_count)
{
    Builder *b = c->b;
    double penalty = onnx_get_float(c->node, "mask_filter_value", -10000);
    add_bias(b, a, bias);
    if (mask && get_rank(mask) == 1 && dim_is_equal(get_dim(mask, 0), get_dim(a->query, BATCH))) {
        add_length_mask(b, a, mask, penalty);
    } else if (mask && (get_rank(mask) == 2 || get_rank(mask) == 3)) {
        Value *flags = build_unsqueeze(b, mask, axes_from_range(1, 5 - get_rank(mask)));
        add_mask(b, a, FORMULA(b, "flags: flags > 0", flags), penalty);
    } else if (mask) {
        fail(b->cx, NF_UNSUPPORTED, "expected a mask of shape [batch], or of rank 2 or 3, got %s",
             describe_type(b, mask));
    }
    if (onnx_get_int(c->node, "unidirectional", 0) == 1)
        apply_runtime_causal_mask(b, a, new_key_count);
}

/* Attention */

/* Repeats each key or value head for its group of consecutive query heads. */
static Value *repeat_heads(Builder *b, Value *x, Dim heads)
{
    if (dim_is_equal(get_dim(x, HEADS), heads) || dim_is(get_dim(x, HEADS), 1))
        return x;
    Dim one = dim_from_int(1), times[] = {dim_floor_div(heads, get_dim(x, HEADS)), one, one};
    Value *grouped = build_unsqueeze(b, x, AXIS(2));
    Shape repeated = *x->shape;
    repeated.dims[HEADS] = heads;
    return build_reshape(b, BUILD(b, OP_EXPAND, grouped, build_dims(b, times, 3, NULL)), &repeated);
}

static Value *build_attention(Conversion *c, Attention *a)
{
    Builder *b = c->b;
    ElemType elem = a->query->elem;
    double scale = onnx_get_float(c->node, "scale", 0), cap = onnx_get_float(c->node, "softcap", 0);
    if (scale == 0)
        scale = 1 / sqrt((double)onnx_get_static_dim(c, a->query, FEATURES));
    Value *query = BUILD(b, OP_MUL, a->query, build_scalar(b, elem, scale));
    Value *key = repeat_heads(b, a->key, get_dim(query, HEADS));
    Value *x = a->stages[SCORES] = BUILD_WITH(b, OP_MATMUL, ATTRS(.transpose_b = true), query, key);
    if (cap > 0)
        x = FORMULA(b, "x, cap: tanh(x / cap) * cap", x, build_scalar(b, elem, cap));
    a->stages[CAPPED] = x;
    x = a->stages[BIASED] = onnx_build_add(b, x, a->bias);
    x = BUILD_WITH(b, OP_SOFTMAX, ATTRS(.axes = AXIS(3)), x);
    if (a->may_mask_entire_rows && a->bias)
        x = BUILD(b, OP_SELECT, onnx_build_unmasked_rows(b, a->bias), x, build_scalar(b, elem, 0));
    a->stages[WEIGHTS] = x;
    return BUILD(b, OP_MATMUL, x, repeat_heads(b, a->value, get_dim(query, HEADS)));
}

Value *onnx_convert_attention(Conversion *c)
{
    enum { MASK = 3, PAST_KEY, PAST_VALUE, LENGTHS };
    Builder *b = c->b;
    Attention a = {split_into_heads(c, c->in[0], "q_num_heads")};
    a.key = split_into_heads(c, c->in[1], "kv_num_heads");
    a.value = split_into_heads(c, c->in[2], "kv_num_heads");
    prepend_past(b, &a, c->in[PAST_KEY], c->in[PAST_VALUE]);
    if (c->in[MASK])
        apply_mask(c, &a, c->in[MASK]);
    if (c->in[LENGTHS]) {
        Value *lengths = add_length_mask(b, &a, c->in[LENGTHS], -INFINITY);
        if (!a.offset)
            a.offset = BUILD(b, OP_SUB, lengths, build_axis_size(b, a.query, SEQUENCE, ELEM_I64));
    }
    int64_t before = onnx_get_int(c->node, "left_window_size", -1);
    add_window_mask(
        b, &a, before,
        onnx_get_int(c->node, "is_causal", 0) ? 0 : onnx_get_int(c->node, "right_window_size", -1));
    a.may_mask_entire_rows = c->in[MASK] || c->in[LENGTHS] || before >= 0;

    Value *result = build_attention(c, &a);
    int stage = onnx_get_count(c->node, "qk_matmul_output_mode", SCORES);
    c->out[1] = a.key;
    c->out[2] = a.value;
    c->out[3] = stage < STAGE_COUNT ? a.stages[stage] : NULL;
    return get_rank(c->in[0]) == 3 ? onnx_merge_heads(b, result) : result;
}

static bool has_result(const Node *node, int index)
{
    return index < node->out_count && !node->out[index]->is_omitted;
}

Value *onnx_convert_multi_head_attention(Conversion *c)
{
    enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH };
    Builder *b = c->b;
    if (c->in[PAST_LENGTH] || get_rank(c->in[0]) != 3)
        fail(b->cx, NF_UNSUPPORTED,
             "expected a query of rank 3 and no past_sequence_length, got %s and %s",
             describe_type(b, c->in[0]), describe_type(b, c->in[PAST_LENGTH]));
    /* ONNX Runtime 1.32 joins the past and the new keys only in the buffers of these results. */
    if (c->in[PAST_KEY] && !(has_result(c->node, 1) && has_result(c->node, 2)))
        return decline(b, "it has past_key but lacks the output present_key or present_value, "
                          "so ONNX Runtime reads out of bounds; add both outputs");
    Value *parts[3];
    int64_t start = 0;
    for (int i = 0; i < 3; i++) {
        Value *part = c->in[i];
        if (c->in[BIAS] && get_rank(part) == 3) {
            int64_t end = start + onnx_get_static_dim(c, part, 2);
            part = BUILD(b, OP_ADD, part, build_slice(b, c->in[BIAS], 0, start, end));
            start = end;
        }
        parts[i] = split_into_heads(c, part, "num_heads");
    }
    Attention a = {parts[0], parts[1], parts[2]};
    prepend_past(b, &a, c->in[PAST_KEY], c->in[PAST_VALUE]);
    apply_runtime_masks(c, &a, c->in[MASK], c->in[SCORE_BIAS], get_dim(parts[1], SEQUENCE));
    c->out[1] = a.key;
    c->out[2] = a.value;
    return onnx_merge_heads(b, build_attention(c, &a));
}

/* ONNX Runtime's Attention, which projects its input to queries, keys and values itself. */
Value *onnx_convert_projected_attention(Conversion *c)
{
    enum { MASK = 3, PAST, SCORE_BIAS, PAST_LENGTH };
    Builder *b = c->b;
    if (c->in[PAST_LENGTH] || onnx_get_int(c->node, "do_rotary", 0))
        return decline(b, "past_sequence_length and do_rotary are not supported");
    Ints sizes = onnx_get_ints(c->node, "qkv_hidden_sizes");
    Value *all = build_op(b, OP_MATMUL, NULL, c->in, 3);
    Node *parts = build_node(b, OP_SPLIT, ATTRS(.axis = 2),
                             OPERANDS(all, sizes.count ? build_ints(b, sizes) : NULL), 3);
    Attention a = {split_into_heads(c, parts->out[0], "num_heads")};
    a.key = split_into_heads(c, parts->out[1], "num_heads");
    a.value = split_into_heads(c, parts->out[2], "num_heads");
    if (c->in[PAST]) {
        Node *past = build_node(b, OP_UNSTACK, NULL, &c->in[PAST], 1, 2);
        prepend_past(b, &a, past->out[0], past->out[1]);
    }
    apply_runtime_masks(c, &a, c->in[MASK], c->in[SCORE_BIAS], get_dim(a.query, SEQUENCE));
    if (is_result_used(c, 1))
        c->out[1] = BUILD(b, OP_STACK, a.key, a.value);
    return onnx_merge_heads(b, build_attention(c, &a));
}

/* Rotary embedding */

/* Gathers the cache row of each token, shaped to broadcast against the heads. */
static Value *gather_cache_rows(Builder *b, Value *cache, Value *positions, int64_t pairs)
{
    Value *rows = positions ? BUILD(b, OP_GATHER, cache, positions) : cache;
    require_operand_rank(b, rows, "gathered cache rows", 3, 3);
    return build_unsqueeze(b, build_slice(b, rows, 2, 0, pairs), AXIS(HEADS));
}

/* ONNX Runtime 1.32 reads a cache in rows of `pairs` elements, even if its rows are longer. */
static Value *restride_cache(Conversion *c, Value *cache, int64_t pairs)
{
    Builder *b = c->b;
    if (get_rank(cache) != 2 || onnx_get_static_dim(c, cache, 1) <= pairs)
        return cache;
    int64_t row_count = onnx_get_static_dim(c, cache, 0);
    Value *elements = BUILD(b, OP_RESHAPE, cache, build_ints(b, INTS(-1)));
    return BUILD(b, OP_RESHAPE, build_slice(b, elements, 0, 0, row_count * pairs),
                 build_ints(b, INTS(row_count, pairs)));
}

/* Rotates each pair of features: adjacent ones if `interleaved`, and otherwise i and i + n / 2. */
static Value *rotate_pairs(Builder *b, Value *x, Value *cosines, Value *sines, bool interleaved)
{
    Shape paired_shape = *x->shape;
    paired_shape.dims[FEATURES] = get_dim(cosines, FEATURES);
    shape_append(b->cx, &paired_shape, dim_from_int(2));
    Node *pair = interleaved ? build_node(b, OP_UNSTACK, ATTRS(.axis = 4),
                                          OPERANDS(build_reshape(b, x, &paired_shape)), 2)
                             : build_node(b, OP_SPLIT, ATTRS(.axis = FEATURES), &x, 1, 2);
    Value *operands[] = {pair->out[0], pair->out[1], cosines, sines};
    Value *first = build_formula(b, NULL, "x, y, c, s: x * c - y * s", operands, 4);
    Value *second = build_formula(b, NULL, "x, y, c, s: y * c + x * s", operands, 4);
    return interleaved ? build_reshape(b, BUILD_WITH(b, OP_STACK, ATTRS(.axis = 4), first, second),
                                       x->shape)
                       : build_concat(b, OPERANDS(first, second), FEATURES);
}

/* ONNX Runtime's operator takes the positions before the caches. A single position is the start of
 * a consecutive range. */
Value *onnx_convert_rotary_embedding(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], **caches = &c->in[c->id ? 1 : 2], *positions = c->in[c->id ? 3 : 1];
    if (onnx_get_int(c->node, "is_packed_batching", 0) || onnx_get_float(c->node, "scale", 1) != 1)
        return decline(b, "is_packed_batching and a `scale` other than 1 are not supported");
    int64_t rotary_dim = onnx_get_count(c->node, "rotary_embedding_dim", 0);
    if (!rotary_dim)
        rotary_dim = 2 * onnx_get_static_dim(c, caches[0], get_rank(caches[0]) - 1);
    REQUIRE(b->cx, rotary_dim > 0, "expected a non-empty cos_cache, got %s",
            describe_type(b, caches[0]));
    if (get_rank(x) != 4) {
        int64_t heads = onnx_get_int(c->node, "num_heads", 0);
        x = onnx_split_heads(b, x, heads ? heads : onnx_get_static_dim(c, x, 2) / rotary_dim);
    }
    if (!c->id && dim_is(shape_get_count(positions->shape), 1)) {
        Value *first = onnx_to_scalar(b, positions);
        positions =
            build_to_rank(b, BUILD(b, OP_ADD, build_indices(b, x, SEQUENCE, ELEM_I64), first), 2);
    }
    for (int i = 0; i < 2 && !c->id; i++)
        caches[i] = restride_cache(c, caches[i], rotary_dim / 2);
    Value *cosines = gather_cache_rows(b, caches[0], positions, rotary_dim / 2);
    Value *sines = gather_cache_rows(b, caches[1], positions, rotary_dim / 2);
    Value *result = rotate_pairs(b, build_slice(b, x, FEATURES, 0, rotary_dim), cosines, sines,
                                 onnx_get_int(c->node, "interleaved", 0) == 1);
    if (!dim_is(get_dim(x, FEATURES), rotary_dim))
        result = build_concat(
            b, OPERANDS(result, build_slice(b, x, FEATURES, rotary_dim, INT64_MAX)), FEATURES);
    return get_rank(c->in[0]) == 4 ? result : onnx_merge_heads(b, result);
}
