#include "ops/build_loop.h"

static Value *add_body_input(LoopBuilder *loop, Value *outer)
{
    PUSH(loop->body.model->arena, loop->operands, outer);
    return graph_add_input(loop->body.graph, (Str){0}, outer->elem, outer->shape);
}

LoopBuilder loop_begin(Builder *b, Value *count)
{
    LoopBuilder loop = {builder_new(graph_new(b->model))};
    loop.iteration = add_body_input(&loop, count);
    loop_yield(&loop, add_body_input(&loop, build_int(b, ELEM_BOOL, true)));
    return loop;
}

Value *loop_carry(LoopBuilder *loop, Value *initial)
{
    assert(!loop->capture_count);
    return add_body_input(loop, initial);
}

Value *loop_capture(LoopBuilder *loop, Value *outer)
{
    if (!outer || is_model_constant(outer))
        return outer;
    loop->capture_count++;
    return add_body_input(loop, outer);
}

void loop_yield(LoopBuilder *loop, Value *inner)
{
    graph_add_output(loop->body.graph, (Str){0}, inner);
}

Node *loop_end(Builder *b, const LoopBuilder *loop)
{
    Graph *body = loop->body.graph;
    return build_nested(b, OP_LOOP, loop->operands.items, (int)loop->operands.count,
                        (int)body->outputs.count - 1, &body, 1, loop->capture_count);
}
