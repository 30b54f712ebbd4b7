/* Ops that repeat their operand: expand and tile. */
#include "ops/data_movement.h"
#include "ops/families.h"

static void infer_expand(Inference *inference, const Node *node)
{
    const Value *x = node->in[0];
    Shape requested = read_shape_operand(inference, node->in[1]);
    if (requested.rank == RANK_UNKNOWN)
        return;
    require_valid_dims(inference->cx, &requested);
    inference->out[0] =
        (ResultType){.elem = x->elem, .shape = broadcast_shapes(inference, x->shape, &requested)};
    track_elements(inference, node, FIRST_OPERAND);
}

static View make_expand_view(const Node *node, const Tensor *in, const Tensor *out)
{
    (void)node;
    return view_broadcast(in->rank, in->shape, out->rank, out->shape);
}

VIEW_FAMILY(expand);

static void infer_tile(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *repeats = node->in[1];
    require_entries(inference, repeats, get_rank(x), "the repeats");
    Shape shape = *x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        Dim size = shape.dims[axis], times = get_entry(repeats, axis);
        shape.dims[axis] = dim_mul(size, times);
        REQUIRE(inference->cx,
                !dim_is_const(times) ||
                    (times.offset >= 0 && (!dim_is_const(size) || dim_is_const(shape.dims[axis]))),
                "repeat count %lld of axis %d is negative, or overflows the dimension",
                (long long)times.offset, axis);
    }
    require_valid_dims(inference->cx, &shape);
    inference->out[0] = (ResultType){.elem = x->elem, .shape = shape};
    track_elements(inference, node, FIRST_OPERAND);
}

/* Splits each axis into (repeat, element) and omits axes of size 1. Returns false if more than
 * MAX_RANK remain. */
static bool make_tiled_view(const Tensor *in, const Tensor *out, View *view)
{
    View dense = view_make_dense(in->rank, in->shape);
    *view = (View){0};
    for (int half = 0; half < 2 * in->rank; half++) {
        int axis = half / 2;
        int64_t size = half % 2 ? in->shape[axis] : out->shape[axis] / in->shape[axis];
        if (size == 1)
            continue;
        if (view->rank == MAX_RANK)
            return false;
        view->shape[view->rank] = size;
        view->strides[view->rank++] = half % 2 ? dense.strides[axis] : 0;
    }
    return true;
}

static void eval_tile(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    (void)node;
    View view;
    if (tensor_get_count(out) == 0)
        return;
    if (!make_tiled_view(in, out, &view))
        fail(ev->cx, NF_UNSUPPORTED, "tiling %s to %s needs more than %d axes",
             tensor_format_type(ev->scratch, in), tensor_format_type(ev->scratch, out), MAX_RANK);
    view_copy(out->data, in->data, &view, get_element_bytes(ev->cx, out));
}

static Constant *fold_tile(Arena *arena, const Node *node, int result)
{
    const Value *x = node->in[0];
    Tensor in = tensor_describe(x->elem, x->shape);
    Tensor out = tensor_describe(x->elem, node->out[result]->shape);
    View view;
    if (!can_fold_to_view(node->out[result]) || !make_tiled_view(&in, &out, &view))
        return NULL;
    return constant_apply_view(arena, x->constant, &view);
}

const Family tile_family = {
    .infer = infer_tile, .eval = eval_tile, .fold = fold_tile, .exact_types = true};
