/* Integer arithmetic that runtimes often lack. */
#include "passes/decompose/decompose.h"

/* Each round of long division in f32 gains more than 19 bits of the quotient. */
enum { DIVISION_ROUNDS = 4 };

static int get_bit_width(const Value *value)
{
    return elem_info[value->elem].bits;
}

/* Builds `amount` where it is in [0, max_shift], and `max_shift` elsewhere. */
static Value *build_clamped_shift(Builder *b, Value *amount, int max_shift)
{
    Value *last = build_int(b, amount->elem, max_shift);
    return FORMULA(b, "n, last: min(max(select(n < 0, last, n), 0), last)", amount, last);
}

/* x << n = x * powers[n], where the power after the last is 0 */
static Value *shift_by_multiplying(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (x->elem != ELEM_I32 && x->elem != ELEM_I64)
        return NULL;
    int64_t powers[65] = {0};
    for (int bit = 0; bit < get_bit_width(x); bit++)
        powers[bit] =
            (int64_t)(bit + 1 < get_bit_width(x) ? UINT64_C(1) << bit : UINT64_MAX << bit);
    Value *table = build_vector(b, x->elem, powers, get_bit_width(x) + 1);
    return BUILD(b, OP_MUL, x,
                 build_gather(b, table, build_clamped_shift(b, node->in[1], get_bit_width(x)), 0));
}

/* A shift amount outside [0, width) shifts out all bits, which leaves only the sign. */
static Value *shift_within_width(Builder *b, Node *node)
{
    Value *x = node->in[0], *amount = node->in[1],
          *last = build_int(b, x->elem, get_bit_width(x) - 1);
    if (!target_supports_op(b, OP_SHIFT_RIGHT, NULL, OPERANDS(x, last)))
        return NULL;
    Value *y = BUILD(b, OP_SHIFT_RIGHT, x, build_clamped_shift(b, amount, get_bit_width(x) - 1));
    if (elem_info[x->elem].kind == KIND_SIGNED)
        return y;
    return FORMULA(b, "y, n, last: select(n > last, 0, y)", y, amount, last);
}

/* x - rem(x, y) is a multiple of y, so successive f32 estimates converge to the exact quotient. The
 * first estimate is slightly low, so that it cannot overflow. */
static Value *divide_by_estimates(Builder *b, Node *node)
{
    Value *x = node->in[0], *y = node->in[1];
    if (x->elem != ELEM_I64 || !target_supports_op(b, OP_MOD, NULL, OPERANDS(x, y)))
        return NULL;
    Value *remainder = BUILD(b, OP_REM, x, y), *rest = BUILD(b, OP_SUB, x, remainder);
    Value *divisor = build_cast(b, y, ELEM_F32), *quotient = NULL;
    for (int round = 0; round < DIVISION_ROUNDS; round++) {
        Value *estimate = FORMULA(b, round ? "x, y: round(x / y)" : "x, y: round(x / y * 0.999999)",
                                  build_cast(b, rest, ELEM_F32), divisor);
        estimate = build_cast(b, estimate, ELEM_I64);
        quotient = quotient ? BUILD(b, OP_ADD, quotient, estimate) : estimate;
        rest = FORMULA(b, "rest, q, y: rest - q * y", rest, estimate, y);
    }
    if (is_op(node, OP_DIV))
        return quotient;
    return FORMULA(b, "q, r, x, y: select(r == mod(x, y), q, q - 1)", quotient, remainder, x, y);
}

/* select(c, x, y) = y + c * (x - y), which is exact even where the difference wraps around */
static Value *select_by_multiplying(Builder *b, Node *node)
{
    ElemType elem = node->out[0]->elem;
    Value *one = build_int(b, elem_is_integer(elem) ? elem : ELEM_I32, 1);
    if ((elem != ELEM_I32 && elem != ELEM_I64) ||
        target_supports_op(b, OP_SELECT, NULL, OPERANDS(build_int(b, ELEM_BOOL, true), one, one)))
        return NULL;
    return FORMULA(b, "c, x, y: y + c * (x - y)", build_cast(b, node->in[0], elem), node->in[1],
                   node->in[2]);
}

static const Rule rules[] = {
    {"shift-by-multiplying", "Shift left by multiplying with a power of two", shift_by_multiplying,
     .ops = {OP_SHIFT_LEFT}},
    {"divide-by-estimates", "Divide 64-bit integers exactly, by refining floating-point estimates",
     divide_by_estimates, .ops = {OP_DIV, OP_FLOOR_DIV}},
    {"select-by-multiplying", "Select integers by multiplying their difference",
     select_by_multiplying, .ops = {OP_SELECT}},
};

const RuleSet decompose_integer_rules = {"decompose-integers", RULE_DECOMPOSE, RULES(rules)};

/* Must precede the widening rules, which could choose a type that has no shift. */
static const Rule shift_rules[] = {
    {"shift-within-width", "Bring the amount of a right shift within the type's width",
     shift_within_width, .ops = {OP_SHIFT_RIGHT}},
};

const RuleSet decompose_shift_rules = {"decompose-shifts", RULE_DECOMPOSE, RULES(shift_rules)};
