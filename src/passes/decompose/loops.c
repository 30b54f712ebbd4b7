/* Converts any loop to a while loop, which has only a condition and loop-carried values. The
 * counter and the scan outputs become loop-carried values. */
#include "ir/copy.h"
#include "ir/loop.h"
#include "passes/decompose/decompose.h"

typedef struct ScanOutput {

    Value *stack;      /* The parts so far, as an input of the new body. */
    Value *part_sizes; /* Carried if only the body computes them. The stack is then flat. */
    bool is_preallocated;
} ScanOutput;

typedef struct LoopRewrite {
    Builder *outside, inside;
    const Node *loop;
    Graph *old_body;
    Values operands;
    Value *limit; /* A scalar in the outer graph, of the counter's type, or NULL. */
    Value *counter;
    bool runs_to_limit;
} LoopRewrite;

static bool is_always_true(const Value *condition)
{
    return !condition || (condition->symbolic_data && dim_is(condition->symbolic_data[0], 1));
}

static Value *reshape_to_scalar(Builder *b, Value *x)
{
    return build_reshape(b, x, &(Shape){0});
}

static Value *add_operand(LoopRewrite *rewrite, Value *outer, ElemType elem, const Shape *shape)
{
    PUSH(get_scratch(rewrite->outside), rewrite->operands, outer);
    return graph_add_input(rewrite->inside.graph, (Str){0}, elem, shape);
}

static void transfer_operands(LoopRewrite *rewrite, int first, int end)
{
    for (int i = first; i < end; i++) {
        Value *old = graph_get_input(rewrite->old_body, i);
        Value *input = add_operand(rewrite, rewrite->loop->in[i], old->elem, old->shape);
        input->name = old->name;
        input->symbolic_data = old->symbolic_data;
        value_replace_uses(old, input);
    }
}

/* Returns the counter's type. It is int32 if the limit proves that the count fits, if the count is
 * an axis of a collected result, or if the target has no other integer arithmetic. */
static ElemType choose_counter_elem(Builder *b, const Node *loop)
{
    const Value *limit = loop->in[LOOP_LIMIT];
    Value *one = build_int(b, ELEM_I64, 1);
    bool is_bounded = (limit && infer_bounds(limit).high <= INT32_MAX) ||
                      loop->out_count > loop_count_carried(loop);
    bool has_int64 = target_supports_op(b, OP_ADD, NULL, OPERANDS(one, one)) &&
                     target_supports_op(b, OP_LESS, NULL, OPERANDS(one, one));
    return is_bounded || !has_int64 ? target_get_dim_elem(get_target(b)) : ELEM_I64;
}

/* Returns `limit` as a scalar of type `elem`, or NULL if the counter cannot reach it. */
static Value *build_trip_limit(Builder *b, Value *limit, ElemType elem)
{
    if (!limit)
        return NULL;
    Bounds bounds = infer_bounds(limit);
    if (bounds.low >= (double)elem_get_max(elem))
        return NULL;
    if (limit->constant)
        return build_int(b, elem, MAX(constant_get_int(limit->constant, 0), 0));
    limit = reshape_to_scalar(b, limit);
    if (bounds.high > (double)elem_get_max(elem))
        limit = BUILD(b, OP_MIN, limit, build_int(b, limit->elem, elem_get_max(elem)));
    if (bounds.low < 0)
        limit = BUILD(b, OP_MAX, limit, build_int(b, limit->elem, 0));
    return build_cast(b, limit, elem);
}

/* Builds `condition` && `count` < `limit`. `condition` and `limit` may be NULL. */
static Value *build_condition(Builder *b, Value *condition, Value *count, Value *limit)
{
    Value *within = limit ? BUILD(b, OP_LESS, count, limit) : build_int(b, ELEM_BOOL, true);
    return is_always_true(condition) ? within
                                     : BUILD(b, OP_AND, reshape_to_scalar(b, condition), within);
}

/* Scan outputs */

static bool may_have_zero_trips(const LoopRewrite *rewrite)
{
    return infer_bounds(rewrite->limit).low < 1;
}

static Value *build_zeros(Builder *b, Value *count, const Value *part)
{
    Value *sizes = build_unsqueeze(b, build_cast(b, count, ELEM_I64), AXIS(0));
    if (get_rank(part))
        sizes = build_concat(
            b, OPERANDS(sizes, build_dims(b, part->shape->dims, get_rank(part), NULL)), 0);
    return BUILD(b, OP_EXPAND, build_int(b, part->elem, 0), sizes);
}

/* A fixed-size stack avoids memory planning in each iteration. It holds at least one part, because
 * kernels check the dims even if the loop never runs. */
static ScanOutput init_scan_output(LoopRewrite *rewrite, Value *part)
{
    Builder *b = rewrite->outside;
    ScanOutput scan = {0};
    if (!shape_is_global(part->shape)) {
        int64_t sizes[MAX_RANK];
        for (int axis = 0; axis < get_rank(part); axis++)
            sizes[axis] = dim_is_const(get_dim(part, axis)) ? get_dim(part, axis).offset : 0;
        Value *empty = build_splat(b, part->elem, SHAPE(dim_from_int(0)), 0);
        Value *initial = build_vector(b, ELEM_I32, sizes, get_rank(part));
        scan.stack = add_operand(rewrite, empty, part->elem, SHAPE(DIM_UNKNOWN));
        scan.part_sizes = add_operand(rewrite, initial, ELEM_I32, initial->shape);
        return scan;
    }
    scan.is_preallocated = rewrite->runs_to_limit;
    Value *count = scan.is_preallocated ? rewrite->limit : build_int(b, ELEM_I64, 0);
    if (scan.is_preallocated && may_have_zero_trips(rewrite))
        count = FORMULA(b, "n: max(n, 1)", count);
    Value *zeros = build_zeros(b, count, part);
    Shape shape = *zeros->shape;
    shape.dims[0] = scan.is_preallocated ? shape.dims[0] : DIM_UNKNOWN;
    scan.stack = add_operand(rewrite, zeros, part->elem, &shape);
    return scan;
}

static void add_body_result(LoopRewrite *rewrite, Value *next)
{
    graph_add_output(rewrite->inside.graph, (Str){0}, next);
}

static void append_to_scan_output(LoopRewrite *rewrite, const ScanOutput *scan, Value *part)
{
    Builder *b = &rewrite->inside;
    Value *stack = scan->stack;
    if (scan->part_sizes) {
        Value *flat = BUILD(b, OP_RESHAPE, part, build_ints(b, INTS(-1)));
        add_body_result(rewrite, build_concat(b, OPERANDS(stack, flat), 0));
        add_body_result(rewrite, BUILD_WITH(b, OP_SHAPE, ATTRS(.elem = ELEM_I32), part));
    } else if (scan->is_preallocated) {
        Value *row = build_unsqueeze(b, rewrite->counter, AXIS(0));
        add_body_result(rewrite, BUILD(b, OP_SCATTER_ND, stack, row, part));
    } else {
        add_body_result(rewrite,
                        build_concat(b, OPERANDS(stack, build_unsqueeze(b, part, AXIS(0))), 0));
    }
}

static Value *get_loop_result(const Node *loop, const Value *input)
{
    return loop->out[input->index - LOOP_CARRIED];
}

static Value *finish_scan_output(LoopRewrite *rewrite, const Node *while_loop,
                                 const ScanOutput *scan)
{
    Builder *b = rewrite->outside;
    Value *stack = get_loop_result(while_loop, scan->stack);
    if (scan->part_sizes) {
        Value *count = build_cast(b, get_loop_result(while_loop, rewrite->counter), ELEM_I32);
        Value *sizes[] = {build_unsqueeze(b, count, AXIS(0)),
                          get_loop_result(while_loop, scan->part_sizes)};
        return BUILD(b, OP_RESHAPE, stack, build_concat(b, sizes, 2, 0));
    }
    if (!scan->is_preallocated || !may_have_zero_trips(rewrite))
        return stack;
    Value *end = build_unsqueeze(b, rewrite->limit, AXIS(0));
    return BUILD_WITH(b, OP_SLICE, ATTRS(.axes = AXIS(0)), stack,
                      build_vector(b, end->elem, (int64_t[]){0}, 1), end,
                      build_vector(b, end->elem, (int64_t[]){1}, 1));
}

/* The new loop */

static bool needs_counter(const LoopRewrite *rewrite)
{
    const Node *loop = rewrite->loop;
    for (int i = loop_count_carried(loop); i < loop->out_count; i++)
        if (!shape_is_global(graph_get_output(rewrite->old_body, (size_t)i + 1)->shape))
            return true;
    return rewrite->limit || graph_get_input(rewrite->old_body, LOOP_LIMIT)->uses;
}

static void start_loop(LoopRewrite *rewrite)
{
    Builder *b = rewrite->outside;
    const Node *loop = rewrite->loop;
    ElemType elem = choose_counter_elem(b, loop);
    Value *zero = build_int(b, elem, 0), *condition = loop->in[LOOP_CONDITION];
    Value *inner_condition = graph_get_input(rewrite->old_body, LOOP_CONDITION);
    value_replace_uses(inner_condition, build_splat(b, ELEM_BOOL, inner_condition->shape, true));
    rewrite->limit = build_trip_limit(b, loop->in[LOOP_LIMIT], elem);
    rewrite->runs_to_limit = rewrite->limit && is_always_true(condition) &&
                             is_always_true(graph_get_output(rewrite->old_body, 0));

    add_operand(rewrite, NULL, ELEM_I64, &(Shape){0});
    add_operand(rewrite, build_condition(b, condition, zero, rewrite->limit), ELEM_BOOL,
                &(Shape){0});
    transfer_operands(rewrite, LOOP_CARRIED, LOOP_CARRIED + loop_count_carried(loop));
    if (needs_counter(rewrite))
        rewrite->counter = add_operand(rewrite, zero, elem, &(Shape){0});
}

static void move_body(LoopRewrite *rewrite, Value *limit)
{
    Builder *b = &rewrite->inside;
    Graph *old = rewrite->old_body;
    Value *iteration = graph_get_input(old, LOOP_LIMIT), *counter = rewrite->counter;
    while (old->first)
        node_move(old->first, b->graph, NULL);
    if (iteration->uses)
        value_replace_uses(iteration,
                           build_to_rank(b, build_cast(b, counter, ELEM_I64), get_rank(iteration)));
    Value *count = counter ? FORMULA(b, "i: i + 1", counter) : NULL;
    add_body_result(rewrite, build_condition(b, graph_get_output(old, 0), count, limit));
    for (int i = 0; i < loop_count_carried(rewrite->loop); i++)
        add_body_result(rewrite, graph_get_output(old, (size_t)i + 1));
    if (count)
        add_body_result(rewrite, count);
}

static Value *convert_loop_to_while(Builder *b, Node *loop)
{
    Graph *old = loop->bodies[0];
    int carried = loop_count_carried(loop), scan_count = loop->out_count - carried;
    for (int i = 0; i <= loop->out_count; i++)
        if (!value_is_typed(graph_get_output(old, (size_t)i)) && (i == 0 || i > carried))
            return DECLINE(b, "the rank of output %d of the loop body is unknown", i);
    /* A while loop is unsupported for another reason, which this rule cannot fix. */
    if (loop_is_while(loop) || !begin_in_place_rewrite(b, loop))
        return NULL;

    LoopRewrite rewrite = {b, builder_new(graph_new(b->model)), loop, old};
    start_loop(&rewrite);
    ScanOutput *scans = NEW_ARRAY(get_scratch(b), ScanOutput, scan_count);
    for (int i = 0; i < scan_count; i++)
        scans[i] = init_scan_output(&rewrite, get_carried_next(loop, carried + i));
    int first_capture = (int)rewrite.operands.count;
    transfer_operands(&rewrite, LOOP_CARRIED + carried, loop->in_count);
    Value *limit = rewrite.limit;
    if (limit && !limit->constant)
        limit = add_operand(&rewrite, limit, limit->elem, limit->shape);
    move_body(&rewrite, limit);
    for (int i = 0; i < scan_count; i++)
        append_to_scan_output(&rewrite, &scans[i], get_carried_next(loop, carried + i));
    graph_clear(old);

    int count = (int)rewrite.operands.count;
    const Node *while_loop =
        build_nested(b, OP_LOOP, rewrite.operands.items, count, first_capture - LOOP_CARRIED,
                     &rewrite.inside.graph, 1, count - first_capture);
    for (int i = 0; i < loop->out_count; i++)
        add_replacement(b, loop->out[i],
                        i < carried
                            ? while_loop->out[i]
                            : finish_scan_output(&rewrite, while_loop, &scans[i - carried]));
    return signal_rewritten(b);
}

static const Rule rules[] = {
    {"loop-as-while", "Carry a loop's counter and its collected results", convert_loop_to_while,
     .ops = {OP_LOOP}},
};

const RuleSet while_rules = {"decompose-loops", RULE_DECOMPOSE, RULES(rules)};
