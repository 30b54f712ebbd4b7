/* Ops with bodies: if and loop.
 *
 * Inference propagates the operand types to the body inputs, and takes the result types from the
 * current types of the body outputs. A caller that infers the bodies must then infer the owner
 * again. */
#include "ir/loop.h"
#include "ops/data_movement.h"
#include "ops/families.h"

static void check_scalar(Inference *inference, const Value *value, bool is_bool,
                         const char *description)
{
    if (!value)
        return;
    bool fits = is_bool ? value->elem == ELEM_BOOL : elem_is_integer(value->elem);
    REQUIRE(inference->cx, fits || value->elem == ELEM_UNKNOWN, "%s must be %s, not %s",
            description, is_bool ? "bool" : "an integer", elem_get_name(value->elem));
    expect_one_element(inference, value, description);
}

static void pass_captures(const Graph *body)
{
    for (size_t i = body->inputs.count - (size_t)body->owner->capture_count; i < body->inputs.count;
         i++) {
        const Value *outer = get_captured_value(body, i);
        Value *inner = body->inputs.items[i].value;
        value_refine(body->model, inner, outer->elem, outer->shape);
        if (inner->shape == outer->shape)
            value_refine_symbolic_data(body->model, inner, outer->symbolic_data);
    }
}

static Dim merge_dims(Dim a, Dim b)
{
    return dim_is_equal(a, b) ? a : DIM_UNKNOWN;
}

/* Returns the most specific type that describes both `a` and `b`. */
static ResultType merge_types(Inference *inference, const Value *a, const Value *b)
{
    ResultType type = {.elem = a->elem != ELEM_UNKNOWN ? a->elem : b->elem, .shape = *a->shape};
    REQUIRE(inference->cx, b->elem == ELEM_UNKNOWN || b->elem == type.elem,
            "the two sources of a result must have one type, not %s and %s", elem_get_name(a->elem),
            elem_get_name(b->elem));
    if (get_rank(a) != get_rank(b))
        type.shape.rank = RANK_UNKNOWN;
    for (int axis = 0; axis < type.shape.rank; axis++)
        type.shape.dims[axis] = merge_dims(get_dim(a, axis), get_dim(b, axis));
    if (a->symbolic_data && b->symbolic_data && shape_is_static(&type.shape)) {
        int64_t count = shape_get_count(&type.shape).offset;
        Dim *elements = NEW_ARRAY(inference->arena, Dim, count);
        for (int64_t i = 0; i < count; i++)
            elements[i] = merge_dims(a->symbolic_data[i], b->symbolic_data[i]);
        type.elements = elements;
    }
    return type;
}

/* if */

static void infer_branch(Inference *inference, const Node *node)
{
    check_bodies(node);
    check_scalar(inference, node->in[0], true, "the condition");
    for (int i = 0; i < 2; i++)
        pass_captures(node->bodies[i]);
    for (int i = 0; i < node->out_count; i++)
        inference->out[i] = merge_types(inference, graph_get_output(node->bodies[0], (size_t)i),
                                        graph_get_output(node->bodies[1], (size_t)i));
}

/* Moves `tensor` into `result`, and frees any data that `result` was allocated with. */
static void move_tensor(Evaluation *ev, Tensor *result, Tensor tensor)
{
    if (result->data)
        heap_free(ev->cx, result->data);
    *result = tensor;
}

static bool is_true(Evaluation *ev, const Tensor *condition)
{
    REQUIRE(ev->cx, condition->elem == ELEM_BOOL && tensor_get_count(condition) == 1,
            "the condition must be one bool, not %s", tensor_format_type(ev->scratch, condition));
    return tensor_get_int(condition, 0) != 0;
}

static void eval_branch(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    Tensor *results = NEW_ARRAY(ev->scratch, Tensor, node->out_count);
    const Graph *body = node->bodies[is_true(ev, in) ? 0 : 1];
    ev->run_body(ev, body, in + node->in_count - node->capture_count, results);
    for (int i = 0; i < node->out_count; i++)
        move_tensor(ev, &out[i], results[i]);
}

const Family branch_family = {.infer = infer_branch, .eval = eval_branch, .exact_types = true};

/* loop. Carried value i is operand and body input i + 2, body output i + 1, and result i. */

/* The hypothesis that some axes of the carried values keep their initial dimensions. */
typedef struct Invariants {
    const Node *loop;
    AxisSet *axes; /* Per carried value. */
    int current;   /* The carried value being checked, which is searched first. */
} Invariants;

static Dim substitute_initial_dim(Dim symbol, void *data)
{
    const Invariants *hypothesis = data;
    const Node *loop = hypothesis->loop;
    int count = dim_is_global(symbol) ? 0 : loop_count_carried(loop);
    for (int step = 0, i = hypothesis->current; step < count; step++, i = (i + 1) % count)
        FOR_AXES (axis, hypothesis->axes[i])
            if (dim_is_equal(get_dim(get_carried_input(loop, i), axis), symbol))
                return get_dim(get_carried_initial(loop, i), axis);
    return symbol;
}

/* The induction step: removes each axis that an iteration may change even if the hypothesis holds
 * before it. Returns whether it removed any. */
static bool weaken_invariants(Invariants *hypothesis)
{
    const Node *loop = hypothesis->loop;
    bool weakened = false;
    for (int i = 0; i < loop_count_carried(loop); i++) {
        const Value *next = get_carried_next(loop, i);
        hypothesis->current = i;
        FOR_AXES (axis, hypothesis->axes[i]) {
            Dim size = dim_substitute(get_dim(next, axis), substitute_initial_dim, hypothesis);
            if (!dim_is_equal(size, get_dim(get_carried_initial(loop, i), axis))) {
                hypothesis->axes[i] &= ~AXIS(axis);
                weakened = true;
            }
        }
    }
    return weakened;
}

static void infer_carried(Inference *inference, const Node *loop)
{
    const Graph *body = loop->bodies[0];
    Invariants hypothesis = {loop, NEW_ARRAY(inference->arena, AxisSet, loop_count_carried(loop))};
    for (int i = 0; i < loop_count_carried(loop); i++) {
        const Value *initial = get_carried_initial(loop, i);
        REQUIRE(inference->cx, initial, "loop-carried value %d has no initial value", i + 1);
        inference->out[i] = merge_types(inference, initial, get_carried_next(loop, i));
        value_refine(body->model, get_carried_input(loop, i), initial->elem, NULL);
        hypothesis.axes[i] = axes_from_range(0, inference->out[i].shape.rank);
        if (get_rank(get_carried_input(loop, i)) != get_rank(initial))
            hypothesis.axes[i] = 0;
    }
    while (weaken_invariants(&hypothesis))
        continue;
    for (int i = 0; i < loop_count_carried(loop); i++) {
        Shape *shape = &inference->out[i].shape;
        FOR_AXES (axis, hypothesis.axes[i])
            shape->dims[axis] = get_dim(get_carried_initial(loop, i), axis);
        value_refine(body->model, get_carried_input(loop, i), ELEM_UNKNOWN, shape);
    }
}

static Dim infer_trip_count(const Node *loop)
{
    const Graph *body = loop->bodies[0];
    const Value *limit = loop->in[LOOP_LIMIT], *first = loop->in[LOOP_CONDITION],
                *next = graph_get_output(body, 0);
    bool starts = !first || dim_is(get_entry(first, 0), 1);
    bool continues = next == graph_get_input(body, LOOP_CONDITION) || dim_is(get_entry(next, 0), 1);
    return limit && starts && continues ? dim_max(get_entry(limit, 0), dim_from_int(0))
                                        : DIM_UNKNOWN;
}

static void infer_loop(Inference *inference, const Node *node)
{
    int carried = loop_count_carried(node);
    check_bodies(node);
    const Graph *body = node->bodies[0];
    check_scalar(inference, node->in[0], false, "the trip count");
    check_scalar(inference, node->in[1], true, "the condition");
    check_scalar(inference, graph_get_output(body, 0), true, "the body's condition");
    value_refine(body->model, graph_get_input(body, LOOP_LIMIT), ELEM_I64, &(Shape){0});
    value_refine(body->model, graph_get_input(body, LOOP_CONDITION), ELEM_BOOL, &(Shape){0});
    pass_captures(body);
    infer_carried(inference, node);

    for (int i = carried; i < node->out_count; i++) {
        const Value *part = graph_get_output(body, (size_t)i + 1);
        ResultType *type = &inference->out[i];
        type->elem = part->elem;
        if (get_rank(part) == RANK_UNKNOWN)
            continue;
        type->shape = shape_insert_axis(inference->cx, part->shape, 0, infer_trip_count(node));
        /* A symbol that is local to the body has no value outside it. */
        for (int axis = 1; axis < type->shape.rank; axis++)
            if (!dim_is_global(type->shape.dims[axis]))
                type->shape.dims[axis] = DIM_UNKNOWN;
    }
}

static Tensor copy_to_heap(Context *cx, const Tensor *tensor, const void *data)
{
    Tensor copy = *tensor;
    tensor_allocate(cx, &copy);
    if (tensor_get_count(&copy) > 0)
        memcpy(copy.data, data, elem_count_bytes(copy.elem, tensor_get_count(&copy)));
    return copy;
}

/* The accumulated iterations of one stacked result. */
typedef struct Collection {
    Tensor stacked; /* Without data. */
    Buffer bytes;
} Collection;

static Collection collection_new(Context *cx, const Value *part)
{
    Collection empty = {.stacked = {.elem = part->elem, .rank = 1}, .bytes.cx = cx};
    for (int axis = 0; axis < get_rank(part) && axis + 1 < MAX_RANK; axis++) {
        Dim size = get_dim(part, axis);
        empty.stacked.shape[empty.stacked.rank++] = dim_is_const(size) ? size.offset : 0;
    }
    return empty;
}

static void collection_append(Evaluation *ev, Collection *collection, const Tensor *part)
{
    Context *cx = ev->cx;
    Tensor *stacked = &collection->stacked;
    size_t shape_bytes = (size_t)part->rank * sizeof *part->shape;
    require_rank(cx, part->rank + 1);
    if (stacked->shape[0]++ == 0) {
        stacked->elem = part->elem;
        stacked->rank = part->rank + 1;
        memcpy(stacked->shape + 1, part->shape, shape_bytes);
    }
    REQUIRE(cx,
            stacked->elem == part->elem && stacked->rank == part->rank + 1 &&
                memcmp(stacked->shape + 1, part->shape, shape_bytes) == 0,
            "a stacked result has type %s in iteration %lld; expected one slice of %s",
            tensor_format_type(ev->scratch, part), (long long)stacked->shape[0],
            tensor_format_type(ev->scratch, stacked));
    size_t size = get_element_bytes(cx, part) * (size_t)tensor_get_count(part);
    buffer_append(&collection->bytes, (Str){part->data, size});
    heap_free(cx, part->data);
}

/* Returns the body inputs of the first iteration. The loop-carried ones are heap copies. */
static Tensor *create_initial_state(Evaluation *ev, const Node *loop, const Tensor *in,
                                    int64_t *iteration)
{
    Tensor *state = arena_copy(ev->scratch, in, (size_t)loop->in_count, sizeof *in);
    for (int i = 0; i < 2; i++) {
        state[i] =
            tensor_describe(i ? ELEM_BOOL : ELEM_I64, graph_get_input(loop->bodies[0], i)->shape);
        for (int axis = 0; axis < state[i].rank; axis++)
            state[i].shape[axis] = 1;
    }
    state[0].data = iteration;
    state[1] = copy_to_heap(ev->cx, &state[1], &(uint8_t){!loop->in[1] || is_true(ev, &in[1])});
    for (int i = 2; i < loop_count_carried(loop) + 2; i++)
        state[i] = copy_to_heap(ev->cx, &in[i], in[i].data);
    return state;
}

static void eval_loop(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    const Graph *body = node->bodies[0];
    int carried = loop_count_carried(node);
    int64_t iteration = 0, limit = node->in[0] ? tensor_get_int(in, 0) : INT64_MAX;
    Tensor *state = create_initial_state(ev, node, in, &iteration);
    Tensor *next = NEW_ARRAY(ev->scratch, Tensor, node->out_count + 1);
    Collection *collections = NEW_ARRAY(ev->scratch, Collection, node->out_count);
    for (int i = carried; i < node->out_count; i++)
        collections[i] = collection_new(ev->cx, graph_get_output(body, (size_t)i + 1));

    for (; iteration < limit && is_true(ev, &state[1]); iteration++) {
        ev->run_body(ev, body, state, next);
        for (int i = 0; i <= carried; i++)
            move_tensor(ev, &state[i + 1], next[i]);
        for (int i = carried; i < node->out_count; i++)
            collection_append(ev, &collections[i], &next[i + 1]);
    }

    heap_free(ev->cx, state[1].data);
    for (int i = 0; i < carried; i++)
        move_tensor(ev, &out[i], state[i + 2]);
    for (int i = carried; i < node->out_count; i++) {
        Collection *collection = &collections[i];
        move_tensor(ev, &out[i],
                    copy_to_heap(ev->cx, &collection->stacked, collection->bytes.data));
        buffer_release(&collection->bytes);
    }
}

const Family loop_family = {.infer = infer_loop, .eval = eval_loop, .exact_types = true};
