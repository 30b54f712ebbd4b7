/* The converter from Scan to a loop over its steps. */
#include "formats/onnx/import/import.h"
#include "ir/copy.h"
#include "ops/build_loop.h"
#include "ops/build_slices.h"

/* Builds the slice of the outer tensor `all` for the current iteration. */
static Value *build_step_slice(Builder *b, LoopBuilder *steps, Value *all, int axis, bool backward)
{
    Value *inner = loop_capture(steps, backward ? build_reverse(b, all, AXIS(axis)) : all);
    return BUILD_WITH(&steps->body, OP_GATHER, ATTRS(.axis = axis), inner, steps->iteration);
}

static int64_t get_list_entry(const Conversion *c, const char *name, int index)
{
    Ints list = onnx_get_ints(c->node, name);
    return index < list.count ? list.at[index] : 0;
}

static int get_scan_axis(const Conversion *c, const Value *x, int index)
{
    return axis_resolve(c->b->cx, get_list_entry(c, "scan_input_axes", index), get_rank(x));
}

static void copy_scan_body(Conversion *c, LoopBuilder *steps, int states)
{
    const Node *scan = c->node;
    Graph *body = scan->bodies[0], *copy = steps->body.graph;
    ValueMap copies = NEW_ARRAY(get_scratch(c->b), Value *, c->b->model->value_ids);
    for (int i = 0; i < scan->in_count; i++) {
        Value *x = scan->in[i], **inner = &copies[body->inputs.items[i].value->id];
        if (i < states)
            *inner = loop_carry(steps, x);
        else if (i < scan->in_count - scan->capture_count)
            *inner = build_step_slice(c->b, steps, x, get_scan_axis(c, x, i - states),
                                      get_list_entry(c, "scan_input_directions", i - states));
        else
            *inner = loop_capture(steps, x);
    }
    graph_sort(body);
    FOR_NODES (node, body)
        node_copy(copy, node, copies);
    for (size_t i = 0; i < body->outputs.count; i++) {
        Value *result = graph_get_output(body, i);
        loop_yield(steps, copies[result->id] ? copies[result->id] : result);
    }
}

Value *onnx_convert_scan(Conversion *c)
{
    Builder *b = c->b;
    const Node *scan = c->node;
    if (c->can_pass_through)
        return NULL;
    if (c->opset < 9)
        return decline(
            b,
            "Scan of opset 8, which has a batch axis, is not supported; expected opset 9 or later");
    int scanned = onnx_get_count(scan, "num_scan_inputs", 0);
    int states = scan->in_count - scan->capture_count - scanned;
    bool fits = scanned > 0 && states >= 0 && states <= scan->out_count && scan->body_count == 1 &&
                scan->bodies[0]->inputs.count == (size_t)scan->in_count &&
                scan->bodies[0]->outputs.count == (size_t)scan->out_count;
    for (int i = 0; i < scan->in_count; i++)
        fits &= scan->in[i] != NULL;
    REQUIRE(b->cx, fits, "its body does not match its %d operands (%d scanned) and %d results",
            scan->in_count, scanned, scan->out_count);
    for (int i = states; i < scan->out_count; i++)
        if (!value_is_typed(graph_get_output(scan->bodies[0], (size_t)i)))
            fail(b->cx, NF_UNSUPPORTED, "the type of scan output %d is unknown", i - states + 1);

    Value *first = scan->in[states];
    LoopBuilder steps =
        loop_begin(b, build_axis_size(b, first, get_scan_axis(c, first, 0), ELEM_I64));
    copy_scan_body(c, &steps, states);
    Node *loop = loop_end(b, &steps);
    Value **results =
        arena_copy(get_scratch(b), loop->out, (size_t)loop->out_count, sizeof(Value *));
    for (int i = states; i < loop->out_count; i++) {
        int rank = get_rank(results[i]);
        int axis = axis_resolve(b->cx, get_list_entry(c, "scan_output_axes", i - states), rank);
        if (get_list_entry(c, "scan_output_directions", i - states))
            results[i] = build_reverse(b, results[i], AXIS(0));
        results[i] = build_transpose(b, results[i], perm_make_move(rank, 0, axis));
    }
    return set_results(c, results, loop->out_count);
}
