#include "ir/loop.h"

/* An induction variable is the iteration number after a few casts and additions that fit an i32. */
enum { MAX_COUNTER_STEPS = 4, MAX_COUNTER_OFFSET = 1 << 24 };

static void check_body(const Graph *body, int inputs, int outputs)
{
    Context *cx = body->model->cx;
    REQUIRE(cx, body->inputs.count == (size_t)inputs, "a body has %zu inputs, not %d",
            body->inputs.count, inputs);
    REQUIRE(cx, body->outputs.count == (size_t)outputs, "a body has %zu outputs, not %d",
            body->outputs.count, outputs);
    for (int i = 0; i < outputs; i++)
        REQUIRE(cx, graph_get_output(body, (size_t)i), "output %d of a body is missing", i + 1);
}

void check_bodies(const Node *node)
{
    Context *cx = node->graph->model->cx;
    bool is_loop = is_op(node, OP_LOOP);
    if (is_loop) {
        int carried = loop_count_carried(node);
        REQUIRE(cx, node->body_count == 1 && carried >= 0 && carried <= node->out_count,
                "loop: expected 1 body and a result for each of %d carried values, got %d bodies "
                "and %d results",
                carried, node->body_count, node->out_count);
        check_body(node->bodies[0], node->in_count, node->out_count + 1);
    } else {
        REQUIRE(cx, node->body_count == 2 && node->in_count >= 1 + node->capture_count,
                "if: expected a condition and 2 bodies, got %d operands and %d bodies",
                node->in_count - node->capture_count, node->body_count);
        for (int i = 0; i < 2; i++)
            check_body(node->bodies[i], node->capture_count, node->out_count);
    }
    for (int i = is_loop ? LOOP_CARRIED : 0; i < node->in_count; i++)
        REQUIRE(cx, node->in[i], "%s lacks operand %d", node->op->name, i + 1);
}

void set_carried_next(Node *loop, int index, Value *next)
{
    node_set_operand(loop->bodies[0]->sink, index + 1, next);
}

int find_carried_index(const Node *loop, const Value *inner)
{
    int index = inner->index - LOOP_CARRIED;
    bool is_in_range = index >= 0 && index < loop_count_carried(loop);
    return is_in_range && get_carried_input(loop, index) == inner ? index : -1;
}

Value *get_outer_value(const Graph *body, Value *inner)
{
    if (is_model_constant(inner))
        return inner;
    return inner->producer ? NULL : get_captured_value(body, (size_t)inner->index);
}

static bool is_counter_type(const Value *value)
{
    return get_rank(value) == 0 && (value->elem == ELEM_I32 || value->elem == ELEM_I64);
}

static bool accumulate_constant(const Value *constant, int64_t *offset)
{
    int64_t number;
    if (!is_counter_type(constant) || value_get_ints(constant, &number, 1) != 1 ||
        number < -MAX_COUNTER_OFFSET || number > MAX_COUNTER_OFFSET)
        return false;
    *offset += number;
    return true;
}

/* Returns `value` without its casts and added constants, and adds these constants to `*offset`. */
static const Value *strip_offset(const Value *value, int64_t *offset)
{
    for (int step = 0; step < MAX_COUNTER_STEPS && is_counter_type(value); step++) {
        const Node *node = value->producer;
        if (node && (is_op(node, OP_CAST) ||
                     (is_op(node, OP_ADD) && accumulate_constant(node->in[1], offset))))
            value = node->in[0];
        else if (node && is_op(node, OP_ADD) && accumulate_constant(node->in[0], offset))
            value = node->in[1];
        else
            break;
    }
    return value;
}

bool match_induction_variable(const Node *loop, const Value *inner, int64_t *offset)
{
    *offset = 0;
    inner = strip_offset(inner, offset);
    if (inner == graph_get_input(loop->bodies[0], LOOP_LIMIT))
        return get_rank(inner) == 0;
    int index = find_carried_index(loop, inner);
    int64_t step = 0;
    return index >= 0 && strip_offset(get_carried_next(loop, index), &step) == inner && step == 1 &&
           accumulate_constant(get_carried_initial(loop, index), offset);
}

Value *add_scan_output(Node *loop, Value *part)
{
    Model *model = loop->graph->model;
    graph_add_output(loop->bodies[0], (Str){0}, part);
    Value **results = NEW_ARRAY(model->arena, Value *, loop->out_count + 1);
    memcpy(results, loop->out, (size_t)loop->out_count * sizeof *results);
    Value *result = results[loop->out_count] = value_new(model);
    result->producer = loop;
    result->index = loop->out_count++;
    loop->out = results;
    return result;
}

void remove_result(Node *node, int index)
{
    bool is_loop = is_op(node, OP_LOOP);
    for (int body = 0; body < node->body_count; body++)
        graph_remove_output(node->bodies[body], (size_t)index + is_loop);
    if (is_loop && index < loop_count_carried(node)) {
        graph_remove_input(node->bodies[0], (size_t)index + LOOP_CARRIED);
        node_remove_operand(node, index + LOOP_CARRIED);
    }
    node->out_count--;
    for (int i = index; i < node->out_count; i++) {
        node->out[i] = node->out[i + 1];
        node->out[i]->index = i;
    }
}
