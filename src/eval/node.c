/* Evaluating one node. Inference on the concrete operands gives the result shapes, and element
 * types are widened to those that the families compute in. */
#include <limits.h>

#include "eval/evaluator.h"
#include "kernels/minifloat.h"

/* A constant up to this size is cached; a larger one is read at each use. */
enum { MAX_CACHED_BYTES = 1 << 12 };

typedef struct NodeRun {
    Evaluator *evaluator;
    const Node *node;
    Arena scratch;
    Tensor *in, *out;
    ElemType *result_elems;
    ARRAY(void *) copies; /* Heap copies of operands. */
} NodeRun;

static ElemType get_compute_elem(const NodeRun *run, ElemType elem)
{
    bool exact = run->node->op->family->exact_types && !run->node->foreign;
    bool quantizes = is_op(run->node, OP_QUANTIZE) || is_op(run->node, OP_DEQUANTIZE);
    if (quantizes && elem_is_minifloat(elem))
        return ELEM_F32;
    exact |= quantizes && elem_is_integer(elem) && elem_info[elem].bits <= CHAR_BIT;
    if (elem_info[elem].bits == 0 || (!exact && !elem_is_computable(elem)))
        fail(run->scratch.cx, NF_UNSUPPORTED, "cannot evaluate tensors of %s", elem_get_name(elem));
    if (run->node->body_count > 0)
        return elem;
    if (exact || elem_info[elem].bits == 64)
        return elem_get_unpacked(elem);
    return elem_is_float(elem) ? ELEM_F32 : ELEM_I64;
}

/* Returns a constant with the type and data of `tensor`, which belongs to no model. */
static Value *wrap_as_constant(Arena *arena, const Value *operand, const Tensor *tensor)
{
    Value *value = arena_copy(arena, operand, 1, sizeof *operand);
    if (operand->constant)
        return value;
    Shape shape = shape_from_ints(arena->cx, tensor->shape, tensor->rank);
    *value = (Value){.elem = tensor->elem, .id = operand->id};
    value->shape = arena_copy(arena, &shape, 1, sizeof shape);
    value->constant = constant_borrow(arena, tensor->elem, tensor_get_count(tensor), tensor->data);
    value->symbolic_data = value_read_symbolic_data(arena, value);
    return value;
}

/* Sets the result types. A dimension that inference leaves unknown is -1. */
static void infer_result_shapes(NodeRun *run)
{
    Arena *arena = &run->scratch;
    Node copy = *run->node;
    copy.in = NEW_ARRAY(arena, Value *, copy.in_count);
    for (int i = 0; i < copy.in_count; i++)
        copy.in[i] =
            run->node->in[i] ? wrap_as_constant(arena, run->node->in[i], &run->in[i]) : NULL;
    Inference inference = {arena->cx, arena, NEW_ARRAY(arena, ResultType, copy.out_count)};
    infer_results(&inference, &copy);

    for (int i = 0; i < copy.out_count; i++) {
        const ResultType *type = &inference.out[i];
        if (type->shape.rank == RANK_UNKNOWN)
            fail(arena->cx, NF_UNSUPPORTED, "the rank of result %d is unknown", i + 1);
        Tensor *result = &run->out[i];
        run->result_elems[i] = type->elem;
        *result = (Tensor){get_compute_elem(run, type->elem), type->shape.rank};
        for (int axis = 0; axis < result->rank; axis++) {
            Dim size = type->shape.dims[axis];
            result->shape[axis] = dim_is_const(size) ? size.offset : -1;
        }
    }
}

/* Sets the result types of a foreign node from those recorded in the file. An unknown dimension is
 * taken from the first operand if that has the same rank. Returns whether all dimensions were
 * found. */
static bool use_recorded_shapes(NodeRun *run)
{
    for (int i = 0; i < run->node->out_count; i++) {
        const Value *value = run->node->out[i];
        if (!value->uses)
            continue;
        if (!value_is_typed(value) || !elem_is_computable(value->elem))
            return false;
        run->result_elems[i] = value->elem;
        run->out[i] = (Tensor){get_compute_elem(run, value->elem), get_rank(value)};
        for (int axis = 0; axis < get_rank(value); axis++) {
            Dim size = resolve_dim(run->evaluator, get_dim(value, axis));
            if (!dim_is_const(size) && run->node->in_count && run->in[0].rank == get_rank(value))
                size = dim_from_int(run->in[0].shape[axis]);
            if (!dim_is_const(size) || size.offset < 0)
                return false;
            run->out[i].shape[axis] = size.offset;
        }
    }
    return true;
}

static bool has_known_shape(const Tensor *tensor)
{
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] < 0)
            return false;
    }
    return tensor->elem != ELEM_UNKNOWN;
}

static void allocate_copy(NodeRun *run, Tensor *tensor)
{
    tensor_allocate(run->scratch.cx, tensor);
    PUSH(&run->scratch, run->copies, tensor->data);
}

static void change_elem(Tensor *to, const Tensor *from)
{
    int64_t count = tensor_get_count(from);
    if (to->elem == elem_get_unpacked(from->elem))
        unpack_elements(to->data, from->data, from->elem, 0, count);
    else if (from->elem == elem_get_unpacked(to->elem))
        pack_elements(to->data, from->data, to->elem, count);
    else if (elem_is_minifloat(from->elem))
        minifloat_decode(to->data, from->data, from->elem, count);
    else if (elem_is_minifloat(to->elem))
        minifloat_encode(to->data, to->elem, from->data, count);
    else
        convert_elements(to->data, to->elem, from->data, from->elem, count);
}

static bool needs_alignment(const NodeRun *run, int operand)
{
    ElemType elem = run->in[operand].elem;
    unsigned unaligned = operand < CHAR_BIT ? run->node->op->family->unaligned >> operand : 0;
    return get_compute_elem(run, elem) == elem && !(elem == ELEM_F32 && unaligned & 1);
}

static void read_operand(NodeRun *run, int operand, bool aligned)
{
    Constant *constant = run->node->in[operand]->constant;
    Tensor *tensor = &run->in[operand];
    if (!tensor->data)
        tensor->data = (void *)(constant_get_bytes(constant) <= MAX_CACHED_BYTES
                                    ? constant_load(constant)
                                    : constant_get_direct_data(constant, aligned));
    if (!tensor->data) {
        allocate_copy(run, tensor);
        constant_read(constant, tensor->data);
    }
}

/* Weights that a loop reads in every iteration are used in place if possible. */
static bool is_streamed(const NodeRun *run, int operand)
{
    const Node *node = run->node;
    const Constant *constant = node->in[operand]->constant;
    if (!constant || constant_get_bytes(constant) < STREAMED_BYTES ||
        !node->op->family->can_stream || !elem_is_computable(constant_get_elem(constant)) ||
        (run->evaluator->loop_depth > 0 && constant_get_direct_data(constant, false)))
        return false;
    return node->op->family->can_stream(node, run->in, operand);
}

static void prepare_operand(NodeRun *run, int operand)
{
    Tensor *tensor = &run->in[operand];
    if (is_streamed(run, operand)) {
        tensor->elem = get_compute_elem(run, tensor->elem);
        return;
    }
    read_operand(run, operand, needs_alignment(run, operand));
    Tensor original = *tensor;
    tensor->elem = get_compute_elem(run, original.elem);
    if (tensor->elem != original.elem) {
        allocate_copy(run, tensor);
        change_elem(tensor, &original);
    }
}

/* Converts each result from its compute type to its inferred type. */
static void narrow_results(NodeRun *run)
{
    for (int i = 0; i < run->node->out_count; i++) {
        Tensor narrow = run->out[i];
        if (narrow.elem == run->result_elems[i])
            continue;
        narrow.elem = run->result_elems[i];
        tensor_allocate(run->scratch.cx, &narrow);
        change_elem(&narrow, &run->out[i]);
        heap_free(run->scratch.cx, run->out[i].data);
        run->out[i] = narrow;
    }
}

static bool run_foreign(NodeRun *run)
{
    const Node *node = run->node;
    Evaluator *evaluator = run->evaluator;
    if (!evaluator->options.foreign)
        return false;
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i])
            read_operand(run, i, true);
    if (!evaluator->options.foreign(node, run->in, run->out, evaluator->base.seed))
        return false;
    evaluator->base.seed += node->foreign->effect != EFFECT_NONE;
    charge_work(evaluator, estimate_node_work(node, run->in, run->out));
    return true;
}

/* Returns whether a stub replaces the foreign node, and if so sets the result types. */
static bool select_stub(NodeRun *run)
{
    const Node **stubbed_node = run->evaluator->options.stubbed_node;
    if (!stubbed_node || !use_recorded_shapes(run))
        return false;
    if (!*stubbed_node)
        *stubbed_node = run->node;
    return true;
}

/* Loads and widens the operands, allocates the results whose shape is known, and calls `kernel`. */
static void run_kernel(NodeRun *run, EvalFunction *kernel)
{
    const Node *node = run->node;
    if (has_trait(node, RANDOM) && run->evaluator->options.work_limit > 0)
        fail(run->scratch.cx, NF_UNSUPPORTED, "a random op has no constant result");
    charge_work(run->evaluator, estimate_node_work(node, run->in, run->out));
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && !node->op->family->reads_no_elements)
            prepare_operand(run, i);
    for (int i = 0; i < node->out_count; i++)
        if (has_known_shape(&run->out[i]))
            tensor_allocate(run->scratch.cx, &run->out[i]);
    kernel(&run->evaluator->base, node, run->in, run->out);
}

static void run_node(void *data)
{
    NodeRun *run = data;
    const Node *node = run->node;
    run->in = arena_copy(&run->scratch, run->in, (size_t)node->in_count, sizeof(Tensor));
    run->result_elems = NEW_ARRAY(&run->scratch, ElemType, node->out_count);

    EvalFunction *kernel = node->op->family->eval;
    if (node->foreign && node->body_count == 0) {
        if (run_foreign(run))
            return;
        kernel = select_stub(run) ? evaluate_stub : NULL;
    }
    if (!kernel)
        fail(run->scratch.cx, NF_UNSUPPORTED, "netfold cannot evaluate this operator");

    /* The result types of a node with bodies are known only after the bodies run. */
    if (!node->foreign && node->body_count == 0)
        infer_result_shapes(run);
    run_kernel(run, kernel);
    if (node->body_count == 0)
        narrow_results(run);
}

void evaluate_node(Evaluator *evaluator, const Node *node, const Tensor *in, Tensor *out)
{
    Context *cx = evaluator->base.cx;
    NodeRun run = {evaluator, node, .scratch = {.cx = cx}, .in = (Tensor *)in, .out = out};
    for (int i = 0; i < node->out_count; i++)
        out[i] = (Tensor){0};

    Arena *outer_scratch = evaluator->base.scratch;
    evaluator->base.scratch = &run.scratch;
    NfStatus status = call_protected(cx, run_node, &run);
    evaluator->base.scratch = outer_scratch;
    FOR_EACH (copy, run.copies)
        heap_free(cx, *copy);
    arena_release(&run.scratch);
    if (status == NF_OK)
        return;
    free_tensors(cx, out, (size_t)node->out_count);
    rethrow_with_context(cx, "%s", node_get_label(node));
}
