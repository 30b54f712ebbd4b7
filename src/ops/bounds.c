/* Interval arithmetic over the nearest producers of a value. */
#include "ops/bounds.h"

#include <math.h>

#include "ops/rows.h"

/* Limits on the values that one query visits, and on the elements of a constant that it scans. */
enum { MAX_VISITS = 24, MAX_SCANNED = 1 << 16 };

/* Dimensions and indices are assumed to fit in 32 bits, as they must in a runtime without i64. */
static const Bounds DIM_BOUNDS = {0, INT32_MAX};
static const Bounds UNBOUNDED = {-INFINITY, INFINITY}, EMPTY_BOUNDS = {INFINITY, -INFINITY};

static Bounds join_bounds(Bounds a, Bounds b)
{
    return (Bounds){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static Bounds get_type_bounds(ElemType elem)
{
    if (!elem_is_integer(elem) && elem != ELEM_BOOL)
        return UNBOUNDED;
    return (Bounds){(double)get_type_limit(elem, false).integer,
                    (double)get_type_limit(elem, true).natural};
}

static Bounds scan_constant_bounds(Constant *constant)
{
    int64_t count = constant_get_count(constant);
    ElemType elem = constant_get_elem(constant);
    if (!elem_is_computable(elem) || count > (elem_is_float(elem) ? 1 : MAX_SCANNED))
        return UNBOUNDED;
    Bounds bounds = EMPTY_BOUNDS;
    for (int64_t i = 0; i < count; i++) {
        double number = constant_get_float(constant, i);
        bounds = join_bounds(bounds, (Bounds){number, number});
    }
    return bounds;
}

static bool get_symbolic_bounds(const Value *value, Bounds *bounds)
{
    *bounds = EMPTY_BOUNDS;
    for (int64_t i = 0; i < shape_get_count(value->shape).offset; i++) {
        Dim element = value->symbolic_data[i];
        double low = (double)dim_get_lower_bound(element),
               high = (double)dim_get_upper_bound(element);
        if (dim_is_unknown(element))
            return false;
        if (!dim_is_const(element) && (value->elem == ELEM_I32 || dim_fits_int32(element))) {
            low = fmax(low, -DIM_BOUNDS.high);
            high = fmin(high, DIM_BOUNDS.high);
        }
        *bounds = join_bounds(*bounds, (Bounds){low, high});
    }
    return true;
}

static Bounds infer_value_bounds(const Value *value, int *visit_budget);

static Bounds combine_bounds(OpId op, Bounds a, Bounds b)
{
    switch (op) {
    case OP_ADD:
        return (Bounds){a.low + b.low, a.high + b.high};
    case OP_SUB:
        return (Bounds){a.low - b.high, a.high - b.low};
    case OP_MUL:
        return a.low >= 0 && b.low >= 0 ? (Bounds){a.low * b.low, a.high * b.high} : UNBOUNDED;
    case OP_DIV:
    case OP_FLOOR_DIV:
        return b.low >= 1 ? join_bounds(a, (Bounds){-(double)(a.low < 0), 0}) : UNBOUNDED;
    case OP_MOD:
        return join_bounds(b, (Bounds){0, 0});
    case OP_REM:
        return join_bounds(a, (Bounds){0, 0});
    case OP_MIN:
        return (Bounds){fmin(a.low, b.low), fmin(a.high, b.high)};
    case OP_MAX:
        return (Bounds){fmax(a.low, b.low), fmax(a.high, b.high)};
    default:
        return UNBOUNDED;
    }
}

static Bounds join_operand_bounds(const Node *node, int first, int end, int *visit_budget)
{
    Bounds bounds = infer_value_bounds(node->in[first], visit_budget);
    while (++first < end)
        bounds = join_bounds(bounds, infer_value_bounds(node->in[first], visit_budget));
    return bounds;
}

static Bounds infer_clip_bounds(const Node *node, int *visit_budget)
{
    Bounds low = node->in[1] ? infer_value_bounds(node->in[1], visit_budget)
                             : (Bounds){-INFINITY, -INFINITY};
    Bounds high =
        node->in[2] ? infer_value_bounds(node->in[2], visit_budget) : (Bounds){INFINITY, INFINITY};
    Bounds raised = combine_bounds(OP_MAX, infer_value_bounds(node->in[0], visit_budget), low);
    return combine_bounds(OP_MIN, raised, high);
}

static Bounds infer_cast_bounds(const Node *node, int *visit_budget)
{
    Bounds bounds = infer_value_bounds(node->in[0], visit_budget);
    if (node->out[0]->elem == ELEM_BOOL)
        return UNBOUNDED;
    if (elem_is_float(node->out[0]->elem))
        return bounds.low >= 0 ? (Bounds){0, INFINITY} : UNBOUNDED;
    return (Bounds){trunc(bounds.low), trunc(bounds.high)};
}

/* select(a < b, a, b) is min(a, b), and select(a > b, a, b) is max(a, b). */
static Bounds infer_select_bounds(const Node *node, int *visit_budget)
{
    const Node *test = node->in[0]->producer;
    Bounds first = infer_value_bounds(node->in[1], visit_budget),
           second = infer_value_bounds(node->in[2], visit_budget);
    if (!test || !(is_op(test, OP_LESS) || is_op(test, OP_GREATER)) || test->in[0] != node->in[1] ||
        test->in[1] != node->in[2])
        return join_bounds(first, second);
    return combine_bounds(is_op(test, OP_LESS) ? OP_MIN : OP_MAX, first, second);
}

static Bounds infer_result_bounds(const Node *node, int result, int *visit_budget)
{
    switch (node->op->id) {
    case OP_ARG_MAX:
    case OP_ARG_MIN:
    case OP_NON_ZERO:
    case OP_NMS:
    case OP_SHAPE:
    case OP_SIZE:
        return DIM_BOUNDS;
    case OP_TOP_K:
        return result ? DIM_BOUNDS : infer_value_bounds(node->in[0], visit_budget);
    case OP_RELU:
        return (Bounds){0, INFINITY};
    case OP_SIGMOID:
    case OP_HARD_SIGMOID:
    case OP_SOFTMAX:
        return (Bounds){0, 1};
    case OP_CLIP:
        return infer_clip_bounds(node, visit_budget);
    case OP_CAST:
        return infer_cast_bounds(node, visit_budget);
    case OP_RANGE:
        return join_operand_bounds(node, 0, 2, visit_budget);
    case OP_SELECT:
        return infer_select_bounds(node, visit_budget);
    case OP_CONCAT:
    case OP_STACK:
        return join_operand_bounds(node, 0, node->in_count, visit_budget);
    case OP_PAD:
        return node->in[2]
                   ? UNBOUNDED
                   : join_bounds(infer_value_bounds(node->in[0], visit_budget), (Bounds){0, 0});
    case OP_MAX_POOL:
        return infer_value_bounds(node->in[0], visit_budget);
    default:
        break;
    }
    if (has_trait(node, MOVES_DATA))
        return infer_value_bounds(node->in[0], visit_budget);
    if (!has_trait(node, ELEMENTWISE) || node->in_count != 2)
        return UNBOUNDED;
    /* A constant operand comes second, so visit it before the first exhausts `visit_budget`. */
    Bounds second = infer_value_bounds(node->in[1], visit_budget);
    return combine_bounds(node->op->id, infer_value_bounds(node->in[0], visit_budget), second);
}

static Bounds infer_value_bounds(const Value *value, int *visit_budget)
{
    Bounds type = get_type_bounds(value->elem), bounds = type;
    if (--*visit_budget < 0)
        return type;
    if (value->constant)
        bounds = scan_constant_bounds(value->constant);
    else if (!value->symbolic_data || !get_symbolic_bounds(value, &bounds))
        bounds = value->producer ? infer_result_bounds(value->producer, value->index, visit_budget)
                                 : type;
    /* A result outside the range of its type wraps around. */
    return bounds.low >= type.low && bounds.high <= type.high ? bounds : type;
}

Bounds infer_bounds(const Value *value)
{
    int visit_budget = MAX_VISITS;
    return infer_value_bounds(value, &visit_budget);
}
