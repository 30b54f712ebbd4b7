/* Rules that replace shape arithmetic by symbolic constants, which removes its dependence on the
 * measured tensors. The constants that remain in use are materialized before lowering. */
#include "passes/passes.h"
#include "passes/shape/float_dims.h"
#include "passes/shape/operand_encoding.h"
#include "rewrite/match.h"

/* The argument of the rules that depend on a size being exact in float32. */
enum { PROVE_EXACT, ASSUME_EXACT };

static bool are_all_global(const Dim *dims, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (!dim_is_global(dims[i]))
            return false;
    return true;
}

/* shape(x)[1] * 2 = 2*n */
static Value *fold_shape_arithmetic(Builder *b, Node *node)
{
    bool found = false;
    for (int i = 0; i < node->out_count; i++) {
        Value *result = node->out[i];
        if (!result->symbolic_data || !result->uses ||
            !are_all_global(result->symbolic_data, shape_get_count(result->shape).offset))
            continue;
        add_replacement(
            b, result,
            value_from_dims(b->model, result->elem, result->shape, result->symbolic_data));
        found = true;
    }
    return found ? signal_rewritten(b) : NULL;
}

static int count_symbolic_entries(const Dim *entries, int count, void *data)
{
    (void)data;
    int cost = 0;
    for (int i = 0; i < count; i++)
        cost += dim_is_const(entries[i]) ? 0 : dim_is_global(entries[i]) ? 1 : INFINITE_COST;
    return cost;
}

/* reshape(x, concat(shape(x)[0], 4, 8)) = reshape(x, [-1, 4, 8]), and similar forms in which the op
 * can infer a dynamic dimension itself */
static Value *resolve_operands(Builder *b, Node *node)
{
    for (int i = 1; i < node->in_count; i++) {
        ShapeEncoding encoding;
        if (!node->in[i]->producer ||
            !find_cheapest_encoding(b, node, i, count_symbolic_entries, NULL, &encoding))
            continue;
        Value **operands = copy_operands(b, node);
        operands[i] =
            value_from_dims(b->model, node->in[i]->elem,
                            &(Shape){1, {dim_from_int(encoding.count)}}, encoding.entries);
        Attrs attrs = *node->attrs;
        attrs.zero_copies = encoding.zero_copies;
        return build_copy(b, node, &attrs, operands)->out[0];
    }
    return NULL;
}

/* resize(x, sizes = k * shape(x)) = resize(x, scales = k) for integer k */
static Value *convert_sizes_to_scales(Builder *b, Node *node)
{
    enum { MAX_SCALE = 1024 };
    Value *x = node->in[0];
    if (!node->in[2] || is_constant(node->in[2]))
        return NULL;
    int64_t scales[MAX_RANK];
    for (int axis = 0; axis < get_rank(x); axis++) {
        Dim scale;
        if (!dim_divide_exactly(get_dim(node->out[0], axis), get_dim(x, axis), &scale) ||
            !dim_is_const(scale) || scale.offset < 1 || scale.offset > MAX_SCALE)
            return NULL;
        /* Runtimes multiply the size by the scale in float32. */
        if (scale.offset > 1 && get_current_rule(b)->argument == PROVE_EXACT &&
            !is_exact_in_float(get_dim(node->out[0], axis), ELEM_F32))
            return decline(
                b, "the bounds of a result dimension do not prove that float32 holds it exactly");
        scales[axis] = scale.offset;
    }
    Value *operands[] = {x, build_vector(b, ELEM_F32, scales, get_rank(x)), NULL};
    return build_copy(b, node, NULL, operands)->out[0];
}

/* int(floor(float(n) * 0.5)) = floordiv(n, 2) */
static Value *fold_float_dims(Builder *b, Node *cast)
{
    const Value *result = cast->out[0];
    if ((result->elem != ELEM_I32 && result->elem != ELEM_I64) || !elem_is_float(cast->in[0]->elem))
        return NULL;
    Dim count = shape_get_count(result->shape), elements[MAX_SYMBOLIC_ELEMENTS];
    if (!shape_is_static(result->shape) || count.offset > MAX_SYMBOLIC_ELEMENTS)
        return NULL;
    for (int64_t i = 0; i < count.offset; i++) {
        elements[i] =
            get_truncated_dim(cast->in[0], i, get_current_rule(b)->argument == ASSUME_EXACT);
        if (!dim_is_global(elements[i]))
            return NULL;
    }
    return value_from_dims(b->model, result->elem, result->shape, elements);
}

#define EXACT_FLOAT_SIZES                                                                    \
    "assume-exact-float-sizes", "Assert that sizes computed in float32 are too small to be " \
                                "rounded"

static const Rule rules[] = {
    {"fold-sizes", "Replace shape arithmetic by symbolic constants", fold_shape_arithmetic,
     .flags = ANY_OPERANDS},
    {"fold-float-sizes",
     "Replace floating-point shape arithmetic by symbolic constants",
     fold_float_dims,
     {OP_CAST}},
    {"resolve-sizes",
     "Remove computed dimensions that reshape, expand and slice can infer",
     resolve_operands,
     {OP_RESHAPE, OP_EXPAND, OP_SLICE}},
    {"resize-by-scales",
     "Resize by constant factors instead of computed sizes",
     convert_sizes_to_scales,
     {OP_RESIZE}},
    {EXACT_FLOAT_SIZES,
     fold_float_dims,
     {OP_CAST},
     .flags = OFF_BY_DEFAULT,
     .argument = ASSUME_EXACT},
    {EXACT_FLOAT_SIZES,
     convert_sizes_to_scales,
     {OP_RESIZE},
     .flags = OFF_BY_DEFAULT,
     .argument = ASSUME_EXACT},
};

const RuleSet shape_rules = {"shape", RULE_OPTIMIZE, RULES(rules)};
