/* Conversion of a matmul with one-hot rows to a gather. */
#include <math.h>

#include "passes/fuse/fuse.h"

/* Limit on the table size, because the check for non-finite elements reads all of them. */
enum { MAX_TABLE_ELEMENTS = 1 << 20 };

static bool is_iota_on_last_axis(const Value *classes, int64_t count)
{
    if (!is_constant(classes) || constant_get_count(classes->constant) != count ||
        get_rank(classes) == 0 || !dim_is(get_dim(classes, get_rank(classes) - 1), count))
        return false;
    for (int64_t i = 0; i < count; i++)
        if (constant_get_int(classes->constant, i) != i)
            return false;
    return true;
}

/* Returns the indices that `rows` encodes, or NULL. An index outside [0, count) has a row of
 * zeros. */
static Value *match_one_hot_indices(Builder *b, const Value *rows, int64_t count)
{
    int last = get_rank(rows) - 1;
    const Node *one_hot = match_single_use_producer(rows, OP_ONE_HOT);
    if (one_hot && one_hot->attrs->axis == last && !one_hot->attrs->wraps &&
        is_number(one_hot->in[2], 0) && is_number(one_hot->in[3], 1))
        return one_hot->in[0];
    const Node *cast = match_single_use_producer(rows, OP_CAST);
    Value *indices, *classes;
    if (!cast ||
        !match_constant_operand(match_producer(cast->in[0], OP_EQUAL), &indices, &classes) ||
        !elem_is_integer(indices->elem) || get_rank(indices) != last + 1 ||
        !dim_is(get_dim(indices, last), 1) || !is_iota_on_last_axis(classes, count))
        return NULL;
    return build_squeeze(b, indices, AXIS(last));
}

static bool is_finite_table(const Value *table)
{
    int64_t count = constant_get_count(table->constant);
    for (int64_t i = 0; i < count; i++)
        if (i == MAX_TABLE_ELEMENTS || !isfinite(constant_get_float(table->constant, i)))
            return false;
    return true;
}

/* matmul(one_hot(i), w, bias) = gather([0; w; 0] + bias, clip(i, -1, n) + 1) */
static Value *convert_matmul_to_gather(Builder *b, Node *node)
{
    Value *weights = node->in[1], *bias = node->in[2];
    if (!can_change_constant(b, weights) || get_rank(weights) != 2 || node->attrs->transpose_a ||
        !elem_is_float(weights->elem) || (bias && (!is_constant(bias) || get_rank(bias) > 1)))
        return NULL;
    bool is_transposed = node->attrs->transpose_b;
    int64_t count = get_dim(weights, is_transposed).offset;
    Value *indices = match_one_hot_indices(b, node->in[0], count);
    if (!indices || (indices->elem != ELEM_I32 && indices->elem != ELEM_I64))
        return NULL;
    if (!is_finite_table(weights))
        return decline(b, "the weights have more than 2^20 elements, or a non-finite element");
    Value *table = is_transposed ? build_transpose(b, weights, perm_make_swap(2, 0, 1)) : weights;
    Value *zeros =
        build_splat(b, table->elem, &(Shape){2, {dim_from_int(1), get_dim(table, 1)}}, 0);
    table = build_concat(b, OPERANDS(zeros, table, zeros), 0);
    table = bias ? BUILD(b, OP_ADD, table, bias) : table;
    indices = BUILD(b, OP_MAX, indices, build_int(b, indices->elem, -1));
    indices = BUILD(b, OP_MIN, indices, build_int(b, indices->elem, count));
    return BUILD(b, OP_GATHER, table, BUILD(b, OP_ADD, indices, build_int(b, indices->elem, 1)));
}

static const Rule rules[] = {
    {"product-as-lookup", "Turn a matmul with one-hot rows into a gather", convert_matmul_to_gather,
     .ops = {OP_MATMUL}},
};

const RuleSet fuse_lookup_rules = {.name = "fuse-lookups", RULES(rules)};
