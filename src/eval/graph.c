/* Running graphs. A value's tensor is freed after its last use. */
#include "eval/coverage.h"
#include "eval/evaluator.h"
#include "ops/data_movement.h"

enum { WORK_PER_BODY = 256 };

typedef struct Slot {
    const Value *value;
    Tensor tensor;
    int uses_left;
    bool owned;
    Value *deferred; /* The lazy constant that replaces the value, or NULL. */
} Slot;

typedef struct Binding {
    const DimExpr *symbol;
    int64_t size;
} Binding;

/* Slots and bindings both start with their key. */
static bool has_key(const void *item, const void *key)
{
    return memcmp(item, &key, sizeof key) == 0;
}

/* Returns the entry for `key`, which is zeroed if it is new. */
static void *find_or_add_entry(Table *table, const void *key, size_t size)
{
    uint64_t hash = hash_mix(0, (uintptr_t)key);
    void *entry = table_find(table, hash, has_key, key);
    if (!entry) {
        entry = memcpy(arena_alloc(table->arena, 1, size), &key, sizeof key);
        table_add(table, hash, entry);
    }
    return entry;
}

static Slot *get_slot(Evaluator *evaluator, const Value *value)
{
    return find_or_add_entry(&evaluator->slots, value, sizeof(Slot));
}

static void free_slot(Evaluator *evaluator, Slot *slot)
{
    if (slot->owned)
        heap_free(evaluator->base.cx, slot->tensor.data);
    slot->owned = false;
}

static void define_value(Evaluator *evaluator, const Value *value, const Tensor *tensor, bool owned)
{
    Slot *slot = get_slot(evaluator, value);
    *slot = (Slot){value, *tensor, value->use_count, owned};
    if (evaluator->options.observer)
        evaluator->options.observer(evaluator->options.observer_data, value, tensor);
    if (slot->uses_left == 0)
        free_slot(evaluator, slot);
}

static Dim look_up_binding(Dim symbol, void *evaluator)
{
    const Binding *binding = table_find(&((Evaluator *)evaluator)->bindings,
                                        hash_mix(0, (uintptr_t)symbol.expr), has_key, symbol.expr);
    return binding ? dim_from_int(binding->size) : DIM_UNKNOWN;
}

Dim resolve_dim(Evaluator *evaluator, Dim size)
{
    return dim_substitute(size, look_up_binding, evaluator);
}

static void *evaluate_symbolic_data(Evaluator *evaluator, const Value *value, int64_t count)
{
    void *data = arena_alloc(&evaluator->arena, elem_count_bytes(value->elem, count), 1);
    int64_t *numbers = NEW_ARRAY(&evaluator->arena, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        Dim number = resolve_dim(evaluator, value->symbolic_data[i]);
        if (!dim_is_const(number))
            fail(evaluator->base.cx, NF_UNSUPPORTED,
                 "the input shapes do not determine dimension %s",
                 format_dim(&evaluator->arena, value->symbolic_data[i]));
        numbers[i] = number.offset;
    }
    convert_elements(data, value->elem, numbers, ELEM_I64, count);
    return data;
}

static Value *resolve_deferred(Evaluator *evaluator, Value *value)
{
    Value *deferred = value && value->producer ? get_slot(evaluator, value)->deferred : NULL;
    return deferred ? deferred : value;
}

/* The tensor of a constant is returned without data. */
static Tensor get_tensor(Evaluator *evaluator, const Value *value)
{
    if (!value || value->constant)
        return value ? tensor_describe(value->elem, value->shape) : (Tensor){0};
    Slot *slot = get_slot(evaluator, value);
    if (value->is_symbolic && !slot->tensor.data) {
        Tensor tensor = tensor_describe(value->elem, value->shape);
        tensor.data = evaluate_symbolic_data(evaluator, value, tensor_get_count(&tensor));
        slot->tensor = tensor;
    }
    return slot->tensor;
}

static void finish_use(Evaluator *evaluator, const Value *value)
{
    Slot *slot = value && value->producer ? get_slot(evaluator, value) : NULL;
    if (slot && --slot->uses_left == 0)
        free_slot(evaluator, slot);
}

/* Moves the tensor of `value` out at its last use, and otherwise copies it. */
static Tensor take_output(Evaluator *evaluator, const Value *value)
{
    Tensor tensor = get_tensor(evaluator, value);
    Slot *slot = get_slot(evaluator, value);
    if (slot->owned && --slot->uses_left == 0) {
        slot->owned = false;
        return tensor;
    }
    Tensor copy = tensor;
    tensor_allocate(evaluator->base.cx, &copy);
    if (value->constant)
        constant_read(value->constant, copy.data);
    else
        convert_elements(copy.data, copy.elem, tensor.data, tensor.elem, tensor_get_count(&tensor));
    return copy;
}

/* One run of one graph. */
typedef struct Frame {
    Evaluator *evaluator;
    const Graph *graph;
    const Tensor *in;
    Tensor *out;
    Tensor *tensors; /* The current node's operands and results, then its resolved operands. */
    size_t capacity;
} Frame;

/* Weight pages stay resident for the next run, up to this many bytes. */
enum { RESIDENT_WEIGHT_BYTES = 32 << 20 };

static void release_weights(Evaluator *evaluator, const Value *operand)
{
    if (!operand || !operand->constant || evaluator->loop_depth > 0)
        return;
    evaluator->weight_bytes += constant_get_bytes(operand->constant);
    if (evaluator->weight_bytes > RESIDENT_WEIGHT_BYTES)
        constant_release_pages(operand->constant);
}

/* An observer needs every result, and foreign nodes are identified by address, so neither allows
 * deferral. */
static bool try_defer(Evaluator *evaluator, const Node *node)
{
    if (evaluator->options.observer || node->out_count != 1)
        return false;
    FOR_USES (use, node->out[0])
        if (use->node->foreign)
            return false;
    Slot *slot = get_slot(evaluator, node->out[0]);
    if (!slot->deferred)
        slot->deferred = defer_result(&evaluator->arena, node);
    return slot->deferred;
}

static void run_step(Frame *frame, const Node *node)
{
    Evaluator *evaluator = frame->evaluator;
    if (try_defer(evaluator, node))
        return;
    size_t count = 2 * (size_t)node->in_count + (size_t)node->out_count;
    if (count > frame->capacity) {
        Tensor *larger = heap_alloc(evaluator->base.cx, 2 * count * sizeof(Tensor));
        heap_free(evaluator->base.cx, frame->tensors);
        frame->tensors = larger;
        frame->capacity = 2 * count;
    }
    Tensor *in = frame->tensors, *out = in + node->in_count;
    Node step = *node;
    step.in = (Value **)(out + node->out_count);
    bool differs = false;
    for (int i = 0; i < node->in_count; i++) {
        step.in[i] = resolve_deferred(evaluator, node->in[i]);
        differs |= step.in[i] != node->in[i];
        in[i] = get_tensor(evaluator, step.in[i]);
    }
    evaluate_node(evaluator, differs ? &step : node, in, out);
    if (evaluator->options.coverage)
        coverage_record_node(evaluator->options.coverage, node, in, out);
    for (int i = 0; i < node->in_count; i++) {
        release_weights(evaluator, step.in[i]);
        finish_use(evaluator, step.in[i]);
    }
    for (int i = 0; i < node->out_count; i++)
        define_value(evaluator, node->out[i], &out[i], true);
}

enum { BODIES_PER_PROGRESS = 16 };

static void run_frame(void *data)
{
    Frame *frame = data;
    Evaluator *evaluator = frame->evaluator;
    const Graph *graph = frame->graph;
    charge_work(evaluator, WORK_PER_BODY);
    evaluator->body_run_count += graph->owner != NULL;
    if (evaluator->options.coverage && graph->owner)
        coverage_record_body(evaluator->options.coverage, graph, frame->in);
    for (size_t i = 0; i < graph->inputs.count; i++)
        define_value(evaluator, graph->inputs.items[i].value, &frame->in[i], false);
    ProgressRange series = evaluator->options.progress_range.count
                               ? evaluator->options.progress_range
                               : (ProgressRange){"evaluating", 0, 1};
    if (!graph->owner) {
        evaluator->done = series.index * graph->node_count;
        evaluator->total = series.count * graph->node_count;
    } else if (evaluator->body_run_count % BODIES_PER_PROGRESS == 0) {
        /* A long loop reports no new progress, but must remain cancellable. */
        report_progress(evaluator->base.cx, series.stage, evaluator->done, evaluator->total);
    }
    FOR_NODES (node, graph) {
        run_step(frame, node);
        if (!graph->owner)
            report_progress(evaluator->base.cx, series.stage, ++evaluator->done, evaluator->total);
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        frame->out[i] =
            take_output(evaluator, resolve_deferred(evaluator, graph_get_output(graph, i)));
}

static void run_graph(Evaluation *ev, const Graph *graph, const Tensor *in, Tensor *out)
{
    Frame frame = {(Evaluator *)ev, graph, in, out};
    bool is_loop = graph->owner && is_op(graph->owner, OP_LOOP);
    frame.evaluator->loop_depth += is_loop;
    NfStatus status = call_protected(ev->cx, run_frame, &frame);
    frame.evaluator->loop_depth -= is_loop;
    heap_free(ev->cx, frame.tensors);
    if (status == NF_OK)
        return;
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->out_count; i++)
            free_slot(frame.evaluator, get_slot(frame.evaluator, node->out[i]));
    }
    rethrow(ev->cx);
}

/* Returns whether `size` matches `dim`. An input symbol is bound to the first size that it is
 * matched with. */
static bool bind_dim(Evaluator *evaluator, Dim dim, int64_t size)
{
    if (!dim_is_symbol(dim))
        return !dim_differs(dim, dim_from_int(size));
    if (dim_is_unknown(look_up_binding(dim, evaluator)))
        ((Binding *)find_or_add_entry(&evaluator->bindings, dim.expr, sizeof(Binding)))->size =
            size;
    return dim_is(look_up_binding(dim, evaluator), size);
}

static Tensor bind_input(Evaluator *evaluator, const Port *port, Tensor tensor)
{
    Context *cx = evaluator->base.cx;
    const Value *input = port->value;
    if (tensor.elem == ELEM_UNKNOWN) {
        if (!port->default_value)
            fail(cx, NF_USAGE, "input \"" STR_FMT "\" has no value and no default",
                 STR_ARG(port->name));
        tensor = tensor_describe(port->default_value->elem, port->default_value->shape);
        tensor.data = (void *)constant_load(port->default_value->constant);
    }
    bool matches = (input->elem == tensor.elem || input->elem == ELEM_UNKNOWN) &&
                   (get_rank(input) == tensor.rank || get_rank(input) == RANK_UNKNOWN);
    for (int axis = 0; matches && axis < get_rank(input); axis++)
        matches = bind_dim(evaluator, get_dim(input, axis), tensor.shape[axis]);
    if (!matches)
        fail(cx, NF_USAGE, "input \"" STR_FMT "\" must be %s%s, not %s", STR_ARG(port->name),
             elem_get_name(input->elem), shape_format(&evaluator->arena, input->shape),
             tensor_format_type(&evaluator->arena, &tensor));
    return tensor;
}

/* One top-level evaluation of a graph or a node. */
typedef struct EvalJob {
    Evaluator evaluator;
    const Graph *graph;
    const Node *node;
    const Tensor *in;
    Tensor *out;
} EvalJob;

static void run_graph_job(void *data)
{
    EvalJob *job = data;
    Tensor *in = NEW_ARRAY(&job->evaluator.arena, Tensor, job->graph->inputs.count);
    for (size_t i = 0; i < job->graph->inputs.count; i++)
        in[i] = bind_input(&job->evaluator, &job->graph->inputs.items[i], job->in[i]);
    if (job->evaluator.options.coverage)
        coverage_start_run(job->evaluator.options.coverage);
    run_graph(&job->evaluator.base, job->graph, in, job->out);
}

static void run_node_job(void *data)
{
    EvalJob *job = data;
    Tensor *in = NEW_ARRAY(&job->evaluator.arena, Tensor, job->node->in_count);
    for (int i = 0; i < job->node->in_count; i++)
        in[i] = get_tensor(&job->evaluator, job->node->in[i]);
    evaluate_node(&job->evaluator, job->node, in, job->out);
}

static void run_job(EvalJob *job, void (*work)(void *job), const EvalOptions *options)
{
    Context *cx = job->graph->model->cx;
    Evaluator *evaluator = &job->evaluator;
    *evaluator =
        (Evaluator){.base = {.cx = cx, .run_body = run_graph, .seed = options ? options->seed : 0},
                    .options = options ? *options : (EvalOptions){0},
                    .arena = {.cx = cx},
                    .slots = {.arena = &evaluator->arena},
                    .bindings = {.arena = &evaluator->arena}};
    NfStatus status = call_protected(cx, work, job);
    arena_release(&evaluator->arena);
    if (evaluator->options.work)
        *evaluator->options.work += evaluator->work;
    if (status != NF_OK)
        rethrow(cx);
}

void evaluate_graph(const Graph *graph, const Tensor *in, Tensor *out, const EvalOptions *options)
{
    run_job(&(EvalJob){.graph = graph, .in = in, .out = out}, run_graph_job, options);
}

void evaluate_constant_node(const Node *node, Tensor *out, const EvalOptions *options)
{
    run_job(&(EvalJob){.graph = node->graph, .node = node, .out = out}, run_node_job, options);
}
