/* Element types that a kernel lacks: the node computes in another one, between exact casts. */
#include "ops/quantized.h"
#include "passes/decompose/decompose.h"

static const ElemType working_types[] = {ELEM_I32, ELEM_I64, ELEM_F32, ELEM_F64};

/* Returns the data type of `node`, or ELEM_UNKNOWN if casts would change its meaning. */
static ElemType get_data_elem(const Node *node)
{
    switch (node->op->id) {
    case OP_SELECT:
    case OP_ONE_HOT:
        return node->out[0]->elem;
    case OP_CAST:
    case OP_QUANTIZE:
    case OP_DEQUANTIZE:
    case OP_IF:
    case OP_LOOP:
        return ELEM_UNKNOWN;
    default:
        return has_trait(node, RANDOM) || !node->in[0] ? ELEM_UNKNOWN : node->in[0]->elem;
    }
}

static bool is_one_of(const Node *node, const OpId *ops, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (is_op(node, ops[i]))
            return true;
    return false;
}

/* Returns whether `node` only compares and copies elements, so any type that holds them is
 * exact. */
static bool is_selection_op(const Node *node)
{
    static const OpId selection_ops[] = {
        OP_MIN,       OP_MAX,   OP_RELU,       OP_CLIP,          OP_SELECT,        OP_EQUAL,
        OP_NOT_EQUAL, OP_LESS,  OP_LESS_EQUAL, OP_GREATER,       OP_GREATER_EQUAL, OP_ARG_MAX,
        OP_ARG_MIN,   OP_TOP_K, OP_PAD,        OP_TRILU,         OP_ONE_HOT,       OP_NON_ZERO,
        OP_MAX_POOL,  OP_SHAPE, OP_SIZE,       OP_SPACE_TO_BATCH};
    return is_copy_only(node) || is_one_of(node, selection_ops, COUNT_OF(selection_ops));
}

static bool is_data_operand(const Node *node, int index, ElemType elem)
{
    const Value *operand = node->in[index];
    bool is_condition = is_op(node, OP_SELECT) && index == 0;
    return operand && operand->elem == elem && !is_condition &&
           get_operand_role(node->op, index) != 'V';
}

static Node *build_in_type(Builder *b, const Node *node, ElemType elem)
{
    Value **operands = copy_operands(b, node);
    for (int i = 0; i < node->in_count; i++)
        if (is_data_operand(node, i, get_data_elem(node)))
            operands[i] = build_cast(b, operands[i], elem);
    return build_copy(b, node, NULL, operands);
}

/* Half precision on a target that does not compute in it */

/* The maximum number of nodes searched for the f32 source of one operand. */
enum { MAX_MOVES_WIDENED = 64 };

static bool is_half(ElemType elem)
{
    return elem == ELEM_F16 || elem == ELEM_BF16;
}

/* Returns the f32 tensor that was rounded to `half`, or NULL. Data-movement nodes between the two
 * are rebuilt in f32, for their other users too. */
static Value *build_unrounded(Builder *b, Value *half, int *visits)
{
    const Node *node = half->producer;
    if (!node || node->quant_mode != QUANT_NONE || --*visits < 0)
        return NULL;
    if (is_op(node, OP_CAST))
        return node->in[0]->elem == ELEM_F32 ? node->in[0] : NULL;
    if (!has_trait(node, MOVES_DATA))
        return NULL;
    Value **operands = copy_operands(b, node);
    bool found = false;
    for (int i = 0; i < node->in_count; i++) {
        if (!is_data_operand(node, i, half->elem))
            continue;
        Value *unrounded = build_unrounded(b, operands[i], visits);
        found |= unrounded != NULL;
        operands[i] = unrounded ? unrounded : build_cast(b, operands[i], ELEM_F32);
    }
    if (!found)
        return NULL;
    const Node *wide = build_copy(b, node, NULL, operands);
    for (int i = 0; i < node->out_count; i++)
        add_replacement(b, node->out[i], build_cast(b, wide->out[i], half->elem));
    return wide->out[half->index];
}

/* Returns whether a rounding error in an operand can cause a much larger error in the result. */
static bool is_discontinuous(const Node *node)
{
    static const OpId steps[] = {OP_FLOOR, OP_CEIL, OP_ROUND,     OP_SIGN,
                                 OP_MOD,   OP_REM,  OP_FLOOR_DIV, OP_RANGE};
    return has_trait(node, PREDICATE) || is_one_of(node, steps, COUNT_OF(steps));
}

/* Intermediate results are not rounded, as on any processor without f16 arithmetic. */
static Node *build_in_f32(Builder *b, const Node *node)
{
    Value **operands = copy_operands(b, node);
    for (int i = 0; i < node->in_count; i++) {
        if (!is_data_operand(node, i, get_data_elem(node)))
            continue;
        int visits = MAX_MOVES_WIDENED;
        Value *unrounded = is_discontinuous(node) ? NULL : build_unrounded(b, operands[i], &visits);
        operands[i] = unrounded ? unrounded : build_cast(b, operands[i], ELEM_F32);
    }
    return build_copy(b, node, NULL, operands);
}

static Value *replace_by_casts(Builder *b, const Node *node, const Node *other)
{
    for (int i = 0; i < node->out_count; i++)
        add_replacement(b, node->out[i], build_cast(b, other->out[i], node->out[i]->elem));
    return signal_rewritten(b);
}

static bool can_widen(const Node *node, ElemType wide)
{
    ElemType narrow = get_data_elem(node);
    if (wide == narrow || !elem_is_computable(narrow) || !elem_can_represent(wide, narrow))
        return false;
    if (elem_is_integer(narrow) == elem_is_integer(wide) && narrow != ELEM_BOOL)
        return true;
    return is_selection_op(node);
}

/* The minimum and maximum of an empty set depend on the type. */
static bool may_reduce_empty_axes(const Node *node)
{
    return (is_op(node, OP_REDUCE_MIN) || is_op(node, OP_REDUCE_MAX)) &&
           !elem_is_float(node->in[0]->elem) &&
           dim_get_lower_bound(shape_multiply_dims(node->in[0]->shape, node->attrs->axes)) < 1;
}

static bool has_arithmetic_in(Builder *b, ElemType elem)
{
    Value *one = build_int(b, elem, 1);
    return target_supports_op(b, OP_ADD, NULL, OPERANDS(one, one));
}

/* f(x) = cast(f(cast(x, wider))), if the target supports that. If it has no arithmetic in x's type,
 * the node is widened before it is decomposed, so that the resulting nodes do not each round. */
static Value *widen_type(Builder *b, Node *node)
{
    ElemType narrow = get_data_elem(node);
    if (may_reduce_empty_axes(node))
        return NULL;
    if (is_half(narrow) && !has_arithmetic_in(b, narrow)) {
        const Node *wide = build_in_f32(b, node);
        bool computes =
            !has_trait(node, MOVES_DATA) && !is_op(node, OP_SHAPE) && !is_op(node, OP_SIZE);
        bool is_useful = target_supports_node(b, wide) || computes;
        return is_useful ? replace_by_casts(b, node, wide) : NULL;
    }
    const Node *unsupported_wide = NULL;
    for (size_t i = 0; i < COUNT_OF(working_types); i++) {
        if (!can_widen(node, working_types[i]))
            continue;
        const Node *wide = build_in_type(b, node, working_types[i]);
        if (target_supports_node(b, wide))
            return replace_by_casts(b, node, wide);
        if (!unsupported_wide && has_arithmetic_in(b, working_types[i]))
            unsupported_wide = wide;
    }
    if (!unsupported_wide || narrow == ELEM_BOOL || is_copy_only(node) || is_op(node, OP_MAX_POOL))
        return NULL;
    bool is_half_norm = is_half(narrow) && (node->op->attrs & ATTR_BIT(EPSILON));
    return is_half_norm || !has_arithmetic_in(b, narrow)
               ? replace_by_casts(b, node, unsupported_wide)
               : NULL;
}

static bool fits_i32(const Value *value)
{
    Bounds bounds = infer_bounds(value);
    return bounds.low >= -INT32_MAX && bounds.high <= INT32_MAX;
}

/* f(x) = cast(f(cast(x, i32))) where the data and the result provably fit */
static Value *narrow_integers(Builder *b, Node *node)
{
    bool is_result_bounded = is_op(node, OP_DIV) || is_op(node, OP_FLOOR_DIV) ||
                             is_op(node, OP_ABS) || is_op(node, OP_SIGN) || is_selection_op(node);
    if (get_data_elem(node) != ELEM_I64 || !(is_result_bounded || fits_i32(node->out[0])))
        return NULL;
    const Node *narrowed = build_in_type(b, node, ELEM_I32);
    if (!target_supports_node(b, narrowed))
        return NULL;
    for (int i = 0; i < node->in_count; i++)
        if (is_data_operand(node, i, ELEM_I64) && !fits_i32(node->in[i]))
            return DECLINE(b,
                           "the target supports it only for i32, which may not hold the i64 values "
                           "of operand %d",
                           i);
    return replace_by_casts(b, node, narrowed);
}

/* cast(x, t) = cast(cast(x, u), t) where u holds x */
static Value *cast_in_two_steps(Builder *b, Node *node)
{
    Value *x = node->in[0];
    for (size_t i = 0; i < COUNT_OF(working_types); i++) {
        ElemType intermediate = working_types[i];
        bool keeps_wrapping = elem_is_integer(intermediate) || !elem_is_integer(x->elem) ||
                              !elem_is_integer(node->attrs->elem);
        if (intermediate == x->elem || !elem_can_represent(intermediate, x->elem) ||
            !keeps_wrapping)
            continue;
        Value *wide = keep_if_supported(b, build_cast(b, x, intermediate));
        Value *result = wide ? keep_if_supported(b, build_cast(b, wide, node->attrs->elem)) : NULL;
        if (result)
            return result;
    }
    return NULL;
}

/* Produces indices, dims or random numbers in a supported type, and casts them. */
static Value *cast_result(Builder *b, Node *node)
{
    for (size_t i = 0; i < COUNT_OF(working_types); i++) {
        Attrs attrs = *node->attrs;
        attrs.elem = working_types[i];
        /* A narrower uniform number could round up to 1. */
        if (elem_is_float(attrs.elem) != elem_is_float(node->attrs->elem) ||
            (is_op(node, OP_RANDOM_UNIFORM) && !elem_can_represent(node->attrs->elem, attrs.elem)))
            continue;
        const Node *other = build_copy(b, node, &attrs, node->in);
        if (target_supports_node(b, other))
            return replace_by_casts(b, node, other);
    }
    return NULL;
}

/* Returns whether `elem` represents every integer in the bounds of `value` exactly. */
static bool can_hold_integers(ElemType elem, const Value *value)
{
    Bounds bounds = infer_bounds(value);
    double abs_max = MAX(-bounds.low, bounds.high);
    if (!elem_is_float(elem))
        return abs_max <= (double)elem_get_max(elem);
    return abs_max <= (is_half(elem) ? 0x1p8 : elem == ELEM_F32 ? 0x1p24 : 0x1p53);
}

/* pow(x, n) = pow(x, cast(n)). The sign of the result depends on the parity of n, so if the cast
 * could change that, it becomes a separate factor. For n > 64, only 0, 1 and -1 do not overflow. */
static Value *cast_exponent(Builder *b, Node *node)
{
    Value *x = node->in[0], *n = node->in[1];
    if (x->elem == n->elem)
        return NULL;
    if (!elem_is_float(x->elem) && elem_is_float(n->elem))
        return DECLINE(b, "a base of type %s cannot have a floating-point exponent (%s)",
                       elem_get_name(x->elem), elem_get_name(n->elem));
    if (elem_is_float(n->elem) || can_hold_integers(x->elem, n))
        return BUILD(b, OP_POW, x, build_cast(b, n, x->elem));
    if (!elem_is_float(x->elem))
        return BUILD(b, OP_POW, x,
                     build_cast(b, FORMULA(b, "n: min(n, mod(n, 2) + 64)", n), x->elem));
    Value *odd = FORMULA(b, "n: rem(n, 2)", n);
    Value *even = build_cast(b, BUILD(b, OP_SUB, n, odd), x->elem);
    return FORMULA(b, "x, even, odd: pow(x, even) * pow(x, odd)", x, even,
                   build_cast(b, odd, x->elem));
}

static const Rule rules[] = {
    {"cast-exponent", "Give an exponent its base's type", cast_exponent, .ops = {OP_POW}},
    {"cast-result", "Cast indices, sizes and random numbers from a type that the target supports",
     cast_result,
     .ops = {OP_ARG_MAX, OP_ARG_MIN, OP_SHAPE, OP_SIZE, OP_RANDOM_UNIFORM, OP_RANDOM_NORMAL}},
    {"cast-in-two-steps", "Cast by way of a wider type", cast_in_two_steps, .ops = {OP_CAST}},
    {"widen-type", "Compute in a wider type that the target has", widen_type},
    {"narrow-integers", "Compute in 32 bits where 64-bit integers are provably small",
     narrow_integers},
};

const RuleSet decompose_type_rules = {"decompose-types", RULE_DECOMPOSE, RULES(rules)};

/* move(cast(weights)) = cast(move(weights)), which folds and leaves the weights narrow */
static Value *hoist_above_weight_cast(Builder *b, Node *node)
{
    const Node *cast = match_producer(node->in[0], OP_CAST);
    if (!cast || !is_constant(cast->in[0]) || !is_half(cast->in[0]->elem) ||
        !(has_single_use(node->in[0]) || is_op(node, OP_SLICE)) || !will_fold(node))
        return NULL;
    Value **operands = copy_operands(b, node);
    operands[0] = cast->in[0];
    return replace_by_casts(b, node, build_copy(b, node, NULL, operands));
}

static const Rule weight_rules[] = {
    {"move-narrow-weights", "Rearrange half-precision weights before they are widened",
     hoist_above_weight_cast, .ops = {OP_SLICE, OP_SPLIT, OP_TRANSPOSE}, .traits = RESHAPES},
};

const RuleSet half_weight_rules = {"narrow-weights", RULE_OPTIMIZE, RULES(weight_rules)};
