/* Converters for operators that run subgraphs. */
#include "formats/tflite/import/import.h"
#include "ir/copy.h"

/* Erases the local dim symbols of a copied value, because its dims may differ from the
 * original's. */
static void renew_symbols(Model *model, Value *value)
{
    Shape shape = *value->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (!dim_is_global(shape.dims[axis]))
            shape.dims[axis] = DIM_UNKNOWN;
    value_set_type(model, value, value->elem, &shape);
}

static void require_ports(Conversion *c, const Graph *graph, int inputs, int outputs)
{
    REQUIRE(c->b->cx,
            graph->inputs.count == (size_t)inputs && graph->outputs.count == (size_t)outputs,
            "a subgraph has %zu inputs and %zu outputs; expected %d and %d", graph->inputs.count,
            graph->outputs.count, inputs, outputs);
}

/* Clears the entries that node_copy() reads before it writes them. */
static void clear_copies(const Graph *graph, ValueMap copies)
{
    FOR_EACH (port, graph->inputs)
        copies[port->value->id] = NULL;
    FOR_NODES (node, graph)
        for (int i = 0; i < node->body_count; i++)
            clear_copies(node->bodies[i], copies);
}

/* Builds a copy of the graph's nodes on these operands, and returns its outputs. */
static Value **build_call(Builder *b, Arena *scratch, Graph *graph, Value *const *operands)
{
    /* Clearing the whole table for each call would take quadratic time. */
    ValueMap copies = heap_alloc(b->cx, b->model->value_ids * sizeof *copies);
    clear_copies(graph, copies);
    for (size_t i = 0; i < graph->inputs.count; i++)
        copies[graph->inputs.items[i].value->id] = operands[i];
    graph_sort(graph);
    FOR_NODES (node, graph) {
        Node *copy = node_copy(b->graph, node, copies);
        node_move(copy, b->graph, b->before);
        PUSH(b->model->arena, b->built, copy);
        for (int i = 0; i < copy->out_count; i++) {
            copy->out[i]->name = node->out[i]->name;
            renew_symbols(b->model, copy->out[i]);
        }
    }
    Value **results = NEW_ARRAY(scratch, Value *, graph->outputs.count);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        Value *output = graph_get_output(graph, i);
        results[i] = is_model_constant(output) ? output : copies[output->id];
    }
    heap_free(b->cx, copies);
    return results;
}

Value *tfl_convert_call(Conversion *c)
{
    if (c->can_pass_through && get_target(c->b)->quant_scheme != SCHEME_INT8)
        return tfl_pass_through(c);
    REQUIRE(c->b->cx, c->node->body_count == 1, "expected 1 subgraph, got %d", c->node->body_count);
    require_ports(c, c->node->bodies[0], c->node->in_count, c->node->out_count);
    for (int i = 0; i < c->node->in_count; i++)
        REQUIRE(c->b->cx, c->in[i], "operand %d is missing", i + 1);
    return set_results(c, build_call(c->b, get_scratch(c->b), c->node->bodies[0], c->in),
                       c->node->out_count);
}

/* Every operand but the condition is a capture. */
Value *tfl_convert_if(Conversion *c)
{
    const Node *node = c->node;
    for (int i = 0; i < node->body_count; i++)
        require_ports(c, node->bodies[i], node->in_count - 1, node->out_count);
    if (c->can_pass_through &&
        (tfl_get_operator(c)->operand_metadata.count || tfl_get_operator(c)->result_metadata.count))
        return tfl_pass_through(c);
    Node *branch = build_nested(c->b, OP_IF, c->in, node->in_count, node->out_count, node->bodies,
                                node->body_count, node->in_count - 1);
    return set_results(c, branch->out, c->node->out_count);
}

/* Builds the scalar loop condition. Older files declare it without a rank. */
static Value *build_condition(Builder *b, Arena *scratch, Graph *test, Value *const *carried)
{
    Value *condition = *build_call(b, scratch, test, carried);
    if (get_rank(condition) == 0)
        return condition;
    return BUILD(b, OP_RESHAPE, condition, build_ints(b, (Ints){0}));
}

/* while (test(x)) x = step(x), with one copy of the test before the loop and one in it. */
Value *tfl_convert_while(Conversion *c)
{
    /* A loop does not round-trip, but calibration must evaluate it. */
    if (c->can_pass_through && get_target(c->b)->quant_scheme == SCHEME_NONE)
        return tfl_pass_through(c);
    Builder *b = c->b;
    Arena *scratch = get_scratch(b);
    int count = c->node->in_count;
    REQUIRE(b->cx, c->node->body_count == 2 && c->node->out_count == count,
            "expected 2 subgraphs and %d results, got %d and %d", count, c->node->body_count,
            c->node->out_count);
    Graph *test = c->node->bodies[0], *step = c->node->bodies[1];
    require_ports(c, test, count, 1);
    require_ports(c, step, count, count);
    Value **operands = NEW_ARRAY(scratch, Value *, count + 2);
    Value **carried = NEW_ARRAY(scratch, Value *, count);
    Graph *body = graph_new(b->model);
    graph_add_input(body, (Str){0}, ELEM_I64, &(Shape){0});
    graph_add_input(body, (Str){0}, ELEM_BOOL, &(Shape){0});
    for (int i = 0; i < count; i++) {
        Value *initial = operands[i + 2] = c->in[i];
        REQUIRE(b->cx, initial, "operand %d is missing", i + 1);
        Shape shape = shape_from_rank(b->cx, get_rank(initial));
        carried[i] = graph_add_input(body, (Str){0}, initial->elem, &shape);
    }
    operands[1] = build_condition(b, scratch, test, c->in);

    Builder inside = builder_new(body);
    Value **next = build_call(&inside, scratch, step, carried);
    graph_add_output(body, (Str){0}, build_condition(&inside, scratch, test, next));
    for (int i = 0; i < count; i++)
        graph_add_output(body, (Str){0}, next[i]);
    return set_results(c, build_nested(b, OP_LOOP, operands, count + 2, count, &body, 1, 0)->out,
                       c->node->out_count);
}
