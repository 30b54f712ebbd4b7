/* Code shared by the element-wise families, and the ops identity, cast, clip and select. */
#include "ops/elementwise.h"

#include <math.h>

#include "kernels/simd.h"
#include "ops/data_movement.h"

View broadcast_shape_view(const Shape *shape, const Shape *into)
{
    Tensor from = tensor_describe(ELEM_UNKNOWN, shape), to = tensor_describe(ELEM_UNKNOWN, into);
    return view_broadcast(from.rank, from.shape, to.rank, to.shape);
}

/* Returns whether `elem` represents `element` without wrapping. Overflow of 32-bit or 64-bit shape
 * arithmetic is undefined in the source model, so those types are checked with the nominal
 * value. */
static bool fits_elem(ElemType elem, Dim element)
{
    if (dim_is_unknown(element))
        return false;
    bool is_wide = elem_info[elem].bits >= 32, is_signed = elem_get_min(elem) < 0;
    int64_t low = is_wide && is_signed ? dim_estimate(element) : dim_get_lower_bound(element);
    int64_t high = is_wide ? dim_estimate(element) : dim_get_upper_bound(element);
    return low >= elem_get_min(elem) && high <= elem_get_max(elem);
}

static bool can_track_elements(const Node *node, const ResultType *result)
{
    if (elem_is_float(result->elem) || !elem_is_computable(result->elem) ||
        node->in_count > MAX_MAP_OPERANDS)
        return false;
    bool any = false;
    for (int i = 0; i < node->in_count; i++)
        any |= node->in[i] && node->in[i]->symbolic_data;
    return any && shape_is_static(&result->shape) &&
           dim_is_const(shape_get_count(&result->shape)) &&
           shape_get_count(&result->shape).offset <= MAX_SYMBOLIC_ELEMENTS;
}

void infer_elementwise(Inference *inference, const Node *node, ElemType elem, ElementRule *rule)
{
    ResultType *result = inference->out;
    result->elem = elem;
    result->shape = *node->in[0]->shape;
    for (int i = 1; i < node->in_count; i++) {
        if (node->in[i] && node->in[i]->shape != node->in[0]->shape)
            result->shape = broadcast_shapes(inference, &result->shape, node->in[i]->shape);
    }
    if (!rule || !can_track_elements(node, result))
        return;

    int64_t count = shape_get_count(&result->shape).offset;
    Dim operands[MAX_SYMBOLIC_ELEMENTS][MAX_MAP_OPERANDS];
    for (int i = 0; i < node->in_count; i++) {
        const Dim *known = node->in[i] ? node->in[i]->symbolic_data : NULL;
        View view = known ? broadcast_shape_view(node->in[i]->shape, &result->shape) : (View){0};
        for (int64_t index = 0; index < count; index++)
            operands[index][i] =
                known ? known[view_get_range(&view, index, 1).offset] : DIM_UNKNOWN;
    }
    Dim *elements = NEW_ARRAY(inference->arena, Dim, count);
    for (int64_t index = 0; index < count; index++) {
        Dim element = rule(node, operands[index]);
        elements[index] = fits_elem(elem, element) ? element : DIM_UNKNOWN;
    }
    result->elements = elements;
}

ElemType require_common_elem(Inference *inference, const Node *node, int first)
{
    ElemType elem = node->in[first]->elem;
    for (int i = first + 1; i < node->in_count; i++)
        REQUIRE(inference->cx, !node->in[i] || node->in[i]->elem == elem,
                "operand %d is %s, but operand %d is %s", i + 1, elem_get_name(node->in[i]->elem),
                first + 1, elem_get_name(elem));
    return elem;
}

void run_loops(Evaluation *ev, const Node *node, Loops loops, const Tensor *in, int count,
               Tensor *out)
{
    MapLoop *by_type[ELEM_COUNT] = {[ELEM_F32] = loops.f32,
                                    [ELEM_F64] = loops.f64,
                                    [ELEM_I64] = loops.i64,
                                    [ELEM_U64] = loops.u64};
    if (!by_type[in->elem])
        fail(ev->cx, NF_UNSUPPORTED, "cannot evaluate %s on %s", node->op->name,
             elem_get_name(node->in[0]->elem));
    map_tensors(ev->cx, by_type[in->elem], node, in, count, out);
}

/* identity */

static void infer_identity(Inference *inference, const Node *node)
{
    const Value *x = node->in[0];
    *inference->out = (ResultType){x->elem, *x->shape, x->symbolic_data};
}

static void eval_cast(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    ElemType from = node->in[0]->elem, to = node->out[0]->elem;
    if (from != to && (!elem_is_computable(from) || !elem_is_computable(to)))
        fail(ev->cx, NF_UNSUPPORTED, "cannot cast %s to %s", elem_get_name(from),
             elem_get_name(to));
    convert_elements(out->data, out->elem, in->data, in->elem, tensor_get_count(out));
}

static Constant *fold_identity(Arena *arena, const Node *node, int result)
{
    (void)arena, (void)result;
    return node->in[0]->constant;
}

const Family identity_family = {infer_identity, eval_cast, fold_identity, .exact_types = true};

/* cast */

static Dim infer_cast_element(const Node *node, const Dim *x)
{
    if (node->attrs->elem == ELEM_BOOL)
        return dim_make_bool(dim_differs(*x, dim_from_int(0)), dim_is(*x, 0));
    /* Unlike signed overflow in arithmetic, the wrapping of a cast is defined. */
    bool may_wrap = node->in[0]->elem == ELEM_I64 && elem_info[node->attrs->elem].bits == 32 &&
                    !dim_is_const(*x) && !dim_fits_int32(*x);
    return may_wrap ? DIM_UNKNOWN : *x;
}

static void infer_cast(Inference *inference, const Node *node)
{
    REQUIRE(inference->cx, node->attrs->elem != ELEM_UNKNOWN, "cast needs the attribute `elem`");
    infer_elementwise(inference, node, node->attrs->elem, infer_cast_element);
}

static Constant *fold_cast(Arena *arena, const Node *node, int result)
{
    (void)result;
    const Value *x = node->in[0];
    if (!elem_is_computable(x->elem) || !elem_is_computable(node->attrs->elem))
        return NULL;
    return constant_cast(arena, x->constant, node->attrs->elem);
}

const Family cast_family = {infer_cast, eval_cast, fold_cast, .exact_types = true};

/* clip */

static Dim infer_clip_element(const Node *node, const Dim *operands)
{
    Dim raised = node->in[1] ? dim_max(operands[0], operands[1]) : operands[0];
    return node->in[2] ? dim_min(raised, operands[2]) : raised;
}

static void infer_clip(Inference *inference, const Node *node)
{
    for (int i = 1; i < node->in_count; i++)
        REQUIRE(inference->cx, !node->in[i] || get_rank(node->in[i]) == 0,
                "the bounds must be scalars, not of shape %s",
                shape_format(inference->arena, node->in[i]->shape));
    infer_elementwise(inference, node, require_common_elem(inference, node, 0), infer_clip_element);
}

#define DEFINE_CLIP(name, Number)                                                   \
    VECTORIZED static void name(void *result, const void *const *in, int64_t count, \
                                const void *data)                                   \
    {                                                                               \
        (void)data;                                                                 \
        const Number *x = in[0], *low = in[1], *high = in[2];                       \
        for (int64_t i = 0; i < count; i++) {                                       \
            Number raised = x[i] < low[i] ? low[i] : x[i];                          \
            ((Number *)result)[i] = raised > high[i] ? high[i] : raised;            \
        }                                                                           \
    }

DEFINE_CLIP(clip_f32, float)
DEFINE_CLIP(clip_f64, double)
DEFINE_CLIP(clip_i64, int64_t)
DEFINE_CLIP(clip_u64, uint64_t)

static void eval_clip(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    /* Casting an infinity gives each type's extreme. */
    const double unbounded[] = {in->elem == ELEM_U64 ? 0 : -(double)INFINITY, INFINITY};
    Tensor operands[] = {in[0], in[1], in[2]};
    for (int i = 1; i < 3; i++) {
        if (node->in[i])
            continue;
        operands[i] = (Tensor){in->elem, .data = NEW(ev->scratch, double)};
        convert_elements(operands[i].data, in->elem, &unbounded[i - 1], ELEM_F64, 1);
    }
    run_loops(ev, node, (Loops){clip_f32, clip_f64, clip_i64, clip_u64}, operands, 3, out);
}

const Family clip_family = {infer_clip, eval_clip};

/* select */

static Dim infer_select_element(const Node *node, const Dim *operands)
{
    (void)node;
    if (dim_is_const(operands[0]))
        return operands[dim_is(operands[0], 0) ? 2 : 1];
    return dim_is_equal(operands[1], operands[2]) ? operands[1] : DIM_UNKNOWN;
}

static void infer_select(Inference *inference, const Node *node)
{
    REQUIRE(inference->cx, node->in[0]->elem == ELEM_BOOL, "the condition must be bool, not %s",
            elem_get_name(node->in[0]->elem));
    infer_elementwise(inference, node, require_common_elem(inference, node, 1),
                      infer_select_element);
}

INLINE void select_fixed_size(char *to, const void *const *in, int64_t count, int64_t size)
{
    const uint8_t *condition = in[0];
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, (const char *)in[condition[i] ? 1 : 2] + i * size, (size_t)size);
}

static void select_elements(void *to, const void *const *in, int64_t count, const void *data)
{
    int64_t size = (int64_t)elem_count_bytes(((const Tensor *)data)->elem, 1);
    if (size == sizeof(float))
        select_fixed_size(to, in, count, sizeof(float));
    else
        select_fixed_size(to, in, count, size);
}

static void eval_select(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    map_tensors(ev->cx, select_elements, out, in, node->in_count, out);
}

const Family select_family = {infer_select, eval_select, .exact_types = true};
