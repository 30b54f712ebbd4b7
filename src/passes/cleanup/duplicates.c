/* Common subexpression elimination and merging of equal constants. One traversal in topological
 * order is enough, because the operands of a node are merged before the node is looked up. */
#include "passes/cleanup/duplicates.h"

#include "ops/quantized.h"
#include "passes/passes.h"

typedef struct ConstantPool {
    Table constants;
    Value **canonical; /* Indexed by value id: the cached result of intern_constant(). */
} ConstantPool;

static bool are_annotations_equal(const Annotation *a, const Annotation *b)
{
    for (; a && b; a = a->next, b = b->next)
        if (!str_is_equal(a->key, b->key) || !str_is_equal(a->bytes, b->bytes))
            return false;
    return a == b;
}

static size_t get_symbolic_bytes(const Value *value)
{
    return (size_t)shape_get_count(value->shape).offset * sizeof(Dim);
}

static bool has_equal_symbolic_data(const Value *a, const Value *b)
{
    return a->elem == b->elem && a->shape == b->shape &&
           memcmp(a->symbolic_data, b->symbolic_data, get_symbolic_bytes(a)) == 0;
}

static bool is_equal_constant(const void *item, const void *key)
{
    const Value *a = item, *b = key;
    if (!a->uses || a->elem != b->elem || a->shape != b->shape ||
        a->is_symbolic != b->is_symbolic || !are_annotations_equal(a->annotations, b->annotations))
        return false;
    return a->is_symbolic ? has_equal_symbolic_data(a, b)
                          : constant_is_equal(a->constant, b->constant);
}

Value *intern_constant(Table *constants, Value *value)
{
    uint64_t hash = value->is_symbolic
                        ? hash_bytes(0, value->symbolic_data, get_symbolic_bytes(value))
                        : constant_hash(value->constant);
    hash = hash_mix(hash, (uintptr_t)value->shape);
    Value *existing = table_find(constants, hash, is_equal_constant, value);
    if (!existing)
        table_add(constants, hash, value);
    return existing ? existing : value;
}

static Value *get_canonical_constant(ConstantPool *pool, Value *value)
{
    Value **canonical = &pool->canonical[value->id];
    if (!*canonical)
        *canonical = intern_constant(&pool->constants, value);
    return *canonical;
}

static void merge_constants(Builder *b, ConstantPool *pool, Node *node)
{
    bool has_begun = false;
    for (int i = 0; i < node->in_count; i++) {
        Value *operand = node->in[i];
        if (!operand || !is_model_constant(operand))
            continue;
        Value *canonical = get_canonical_constant(pool, operand);
        if (canonical == operand)
            continue;
        has_begun = has_begun || begin_in_place_rewrite(b, node);
        if (has_begun)
            node_set_operand(node, i, canonical);
    }
}

/* An integer kernel has no result without its quantize, so a quantized group is merged only as a
 * whole, at its last node. Returns the node that precedes `node` in its group, or NULL. */
static const Node *get_group_predecessor(const Node *node)
{
    bool follows =
        (is_op(node, OP_QUANTIZE) || is_constant_clamp(node)) && is_kernel_result(node->in[0]);
    const Node *earlier = follows ? node->in[0]->producer : NULL;
    return is_constant_clamp(node) && is_constant_clamp(earlier) ? NULL : earlier;
}

static bool can_merge(const Node *node)
{
    if (node->foreign && node->foreign->effect != EFFECT_NONE)
        return false;
    /* After lowering, a duplicate node may be what separates two outputs. */
    for (int i = 0; node->foreign && i < node->out_count; i++)
        if (value_is_output(node->out[i]))
            return false;
    return !node->body_count && node->out_count && !has_trait(node, RANDOM) &&
           !is_kernel_result(node->out[0]);
}

static bool is_commutative_binary(const Node *node)
{
    return has_trait(node, COMMUTES) && node->in_count == 2;
}

/* Such a node is identified by the symbolic data of its result, regardless of its op. */
static bool has_symbolic_result(const Node *node)
{
    const Value *result = node->out[0];
    if (node->out_count != 1 || !result->symbolic_data)
        return false;
    for (int64_t i = 0; i < shape_get_count(result->shape).offset; i++)
        if (dim_is_unknown(result->symbolic_data[i]))
            return false;
    return true;
}

/* Such a node is identified by its operand and its result shape, regardless of its op. */
static bool is_typed_reshape(const Node *node)
{
    return has_trait(node, RESHAPES) && node->quant_mode == QUANT_NONE &&
           value_is_typed(node->out[0]);
}

static uint64_t hash_node(const Node *node)
{
    if (has_symbolic_result(node))
        return hash_bytes(0, node->out[0]->symbolic_data, get_symbolic_bytes(node->out[0]));
    if (is_typed_reshape(node))
        return hash_mix(node->in[0]->id, (uintptr_t)node->out[0]->shape);
    uint64_t hash = hash_mix((uintptr_t)node->op, (uintptr_t)node->attrs);
    if (node->foreign)
        hash = hash_bytes(hash, node->foreign->payload.data, node->foreign->payload.size);
    if (is_commutative_binary(node))
        return hash_mix(hash, hash_mix(1, node->in[0]->id) + hash_mix(1, node->in[1]->id));
    const Node *earlier = get_group_predecessor(node);
    for (int i = earlier != NULL; i < node->in_count; i++)
        hash = hash_mix(hash, node->in[i] ? node->in[i]->id : UINT32_MAX);
    return earlier ? hash_mix(hash, hash_node(earlier)) : hash;
}

/* The semantics of a foreign node may also depend on the types of its results, and on which are
 * omitted. */
static bool is_equal_foreign_node(const Node *a, const Node *b)
{
    if (!str_is_equal(a->foreign->name, b->foreign->name) ||
        !str_is_equal(a->foreign->payload, b->foreign->payload))
        return false;
    for (int i = 0; i < a->out_count; i++) {
        const Value *x = a->out[i], *y = b->out[i];
        if (x->is_omitted != y->is_omitted || value_contradicts(x, y->elem, y->shape) ||
            !are_annotations_equal(x->annotations, y->annotations))
            return false;
    }
    return true;
}

/* Returns whether both nodes apply the same function, regardless of their operands. */
static bool is_equal_operator(const Node *a, const Node *b)
{
    return a->op == b->op && a->attrs == b->attrs && a->quant_mode == b->quant_mode &&
           a->in_count == b->in_count && a->out_count == b->out_count &&
           (!a->foreign || is_equal_foreign_node(a, b));
}

static bool is_equal_node(const void *item, const void *key);

/* Returns whether the first operands of both nodes come from equal parts of quantized groups. */
static bool has_equal_group_prefix(const Node *a, const Node *b)
{
    const Node *before_a = get_group_predecessor(a), *before_b = get_group_predecessor(b);
    return before_a && before_b && a->in[0]->index == b->in[0]->index &&
           is_equal_node(before_a, before_b);
}

static bool has_equal_operands(const Node *a, const Node *b)
{
    if (is_commutative_binary(a) && a->in[0] == b->in[1] && a->in[1] == b->in[0])
        return true;
    for (int i = has_equal_group_prefix(a, b) ? 1 : 0; i < a->in_count; i++)
        if (a->in[i] != b->in[i])
            return false;
    return true;
}

/* The table may still hold nodes that have been erased. They equal nothing. */
static bool is_equal_node(const void *item, const void *key)
{
    const Node *a = item, *b = key;
    if (!a->graph)
        return false;
    if (has_symbolic_result(a) && has_symbolic_result(b))
        return has_equal_symbolic_data(a->out[0], b->out[0]);
    if (is_typed_reshape(a) && is_typed_reshape(b))
        return a->in[0] == b->in[0] && a->out[0]->shape == b->out[0]->shape;
    return is_equal_operator(a, b) && has_equal_operands(a, b);
}

static Value *replace_duplicate(Builder *b, Node *node, void *original)
{
    return replace_results(b, node, original);
}

static void merge_graph_duplicates(Builder *b, ConstantPool *pool, Graph *graph)
{
    Table nodes = {.arena = get_scratch(b)};
    table_reserve(&nodes, graph->node_count);
    FOR_NODES (node, graph) {
        merge_constants(b, pool, node);
        for (int i = 0; i < node->body_count; i++)
            merge_graph_duplicates(b, pool, node->bodies[i]);
        if (!can_merge(node))
            continue;
        uint64_t hash = hash_node(node);
        Node *original = table_find(&nodes, hash, is_equal_node, node);
        if (original)
            rewrite_with_function(b, node, replace_duplicate, original);
        else
            table_add(&nodes, hash, node);
    }
}

/* Bodies are processed with their top-level graph, so that they share its constants. */
static void merge_duplicates(Builder *b, Graph *graph)
{
    if (graph->owner)
        return;
    Arena *scratch = get_scratch(b);
    ConstantPool pool = {{.arena = scratch}, NEW_ARRAY(scratch, Value *, b->model->value_ids)};
    merge_graph_duplicates(b, &pool, graph);
}

const Pass merge_duplicates_pass = {"cse", "Merge equal constants and common subexpressions",
                                    .run = merge_duplicates};
