/* Conversion of symbolic constants to operators.
 *
 * The pass visits the nodes in order, including their bodies. For each symbolic operand it selects
 * the cheapest encoding that the node allows, and computes it from the tensors and dimensions
 * available at that point. */
#include "ir/dim_expr.h"
#include "passes/passes.h"
#include "passes/shape/dim_pool.h"
#include "passes/shape/operand_encoding.h"

typedef struct DimPools {
    DimPool native; /* In the target's shape type. */
    DimPool int64; /* In int64. Used only if the native type is int32, where that could overflow. */
} DimPools;

static int get_encoding_cost(const Dim *entries, int count, void *pool)
{
    for (int i = 0; i < count; i++)
        if (!dim_is_global(entries[i]))
            return INFINITE_COST;
    return estimate_synthesis_cost(pool, (DimList){entries, count});
}

/* Returns whether `operand` holds dimensions or bounds, which may have any integer type. */
static bool is_shape_operand(const Node *node, int operand)
{
    return get_operand_role(node->op, operand) == 'V' || has_trait(node, RANDOM) ||
           (operand == 1 && (is_op(node, OP_RESHAPE) || is_op(node, OP_SPLIT)));
}

/* Sums and products are correct modulo 2^32, but a division or a comparison needs exact
 * operands. */
static bool has_int32_operands(const DimPool *pool, Dim size)
{
    if (dim_pool_has(pool, size) && dim_get_atom(size))
        return true;
    for (int i = 0; size.expr && i < size.expr->count; i++) {
        for (int k = 0; k < size.expr->terms[i].degree; k++) {
            const Atom *atom = size.expr->terms[i].factors[k];
            if (atom->kind != ATOM_SYMBOL &&
                !(dim_pool_fits_int32(pool, atom->a) && has_int32_operands(pool, atom->a) &&
                  dim_pool_fits_int32(pool, atom->b) && has_int32_operands(pool, atom->b)))
                return false;
        }
    }
    return true;
}

static bool is_result_dim(const Node *node, Dim size)
{
    for (int i = 0; i < node->out_count; i++)
        for (int axis = 0; axis < get_rank(node->out[i]); axis++)
            if (dim_is_equal(get_dim(node->out[i], axis), size))
                return true;
    return false;
}

/* Returns the pool whose type computes `dims`, the elements of an operand of `node`, exactly. */
static DimPool *choose_pool(DimPools *pools, const Node *node, int operand, DimList dims)
{
    DimPool *native = &pools->native;
    for (int i = 0; native->elem == ELEM_I32 && i < dims.count; i++) {
        Dim size = dims.at[i];
        bool fits = node->in[operand]->elem == ELEM_I32 || is_result_dim(node, size) ||
                    (dim_is_const(size) && is_shape_operand(node, operand)) ||
                    dim_pool_fits_int32(native, size);
        if (!fits || !has_int32_operands(native, size))
            return &pools->int64;
    }
    return native;
}

static void register_value(DimPools *pools, Value *value)
{
    dim_pool_add(&pools->native, value);
    if (pools->native.elem != pools->int64.elem)
        dim_pool_add(&pools->int64, value);
}

static Value *materialize_operand(DimPools *pools, Node *node, int operand)
{
    Builder *b = pools->native.b;
    const Value *symbolic = node->in[operand];
    ShapeEncoding encoding;
    if (find_cheapest_encoding(b, node, operand, get_encoding_cost, &pools->native, &encoding)) {
        Attrs attrs = *node->attrs;
        attrs.zero_copies = encoding.zero_copies;
        node->attrs = attrs_intern(&b->model->attrs, &attrs, node->op->attrs);
        DimList entries = {encoding.entries, encoding.count};
        return synthesize_dims(choose_pool(pools, node, operand, entries), entries);
    }
    DimList dims = {symbolic->symbolic_data, (int)shape_get_count(symbolic->shape).offset,
                    get_rank(symbolic) == 0};
    DimPool *pool = choose_pool(pools, node, operand, dims);
    Value *value = build_reshape(b, synthesize_dims(pool, dims), symbolic->shape);
    return is_shape_operand(node, operand) ? value : build_cast(b, value, symbolic->elem);
}

static void materialize_graph(DimPools *pools, Graph *graph);

static void materialize_node(DimPools *pools, Node *node)
{
    Builder *b = pools->native.b;
    for (int i = 0; i < node->in_count; i++) {
        b->before = node;
        if (node->in[i] && node->in[i]->is_symbolic && begin_in_place_rewrite(b, node))
            node_set_operand(node, i, materialize_operand(pools, node, i));
    }
    for (int i = 0; i < node->body_count; i++) {
        graph_sort(node->bodies[i]);
        materialize_graph(pools, node->bodies[i]);
        b->graph = node->graph;
    }
    for (int i = 0; i < node->out_count; i++)
        register_value(pools, node->out[i]);
}

static void materialize_graph(DimPools *pools, Graph *graph)
{
    pools->native.b->graph = graph;
    FOR_EACH (port, graph->inputs)
        register_value(pools, port->value);
    FOR_NODES (node, graph)
        materialize_node(pools, node);
    materialize_node(pools, graph->sink);
}

static bool has_symbolic_operands(const Graph *graph);

static bool node_has_symbolic_operands(const Node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && node->in[i]->is_symbolic)
            return true;
    for (int i = 0; i < node->body_count; i++)
        if (has_symbolic_operands(node->bodies[i]))
            return true;
    return false;
}

static bool has_symbolic_operands(const Graph *graph)
{
    FOR_NODES (node, graph)
        if (node_has_symbolic_operands(node))
            return true;
    return node_has_symbolic_operands(graph->sink);
}

bool has_symbolic_constants(const Model *model)
{
    FOR_EACH (graph, model->graphs)
        if (has_symbolic_operands(*graph))
            return true;
    return false;
}

static void materialize_shapes(Builder *b, Graph *graph)
{
    if (graph->owner || !has_symbolic_operands(graph))
        return;
    DimPools pools = {dim_pool_new(b, target_get_dim_elem(get_target(b))),
                      dim_pool_new(b, ELEM_I64)};
    materialize_graph(&pools, graph);
}

const Pass materialize_shapes_pass = {"materialize-shapes",
                                      "Compute each dynamic dimension that is still needed, once",
                                      .run = materialize_shapes, .kind = RULE_LOWER};
