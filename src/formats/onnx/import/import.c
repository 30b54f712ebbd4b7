/* The ONNX import table, the steps that its rows share, and helpers for its converters. */
#include "formats/onnx/import/import.h"

#include "formats/onnx/write/target.h"
#include "rewrite/match.h"

/* Helpers for converters */

static double read_number(const Conversion *c, const AttrMapping *it)
{
    float default_value = c->opset < it->since ? 0 : it->default_value;
    if (it->enum_names)
        return onnx_has_attribute(c->node, it->name) ? onnx_get_enum(c, it->name, it->enum_names)
                                                     : (int)default_value;
    if (attr_info[it->attr].kind == ATTR_KIND_FLOAT)
        return onnx_get_float(c->node, it->name, default_value);
    if (attr_info[it->attr].kind == ATTR_KIND_INT && it->attr != ATTR_AXIS)
        return onnx_get_count(c->node, it->name, (int)default_value);
    int64_t number = onnx_get_int(c->node, it->name, (int64_t)default_value);
    return it->attr == ATTR_AXIS ? axis_resolve(c->b->cx, number, get_rank(c->in[0])) : number != 0;
}

Attrs onnx_read_attrs(const Conversion *c)
{
    Attrs attrs = {.elem = ELEM_I64, .wraps = true};
    FOR_MAPPED_ATTRS (it, c->op)
        if (it->attr == ATTR_EQUATION)
            attrs.equation = onnx_get_string(c->node, it->name, "");
        else
            attr_set_number(&attrs, it->attr, read_number(c, it));
    return attrs;
}

OpId onnx_find_activation(const Conversion *c, Str name, Attrs *attrs)
{
    for (size_t i = 0; i < onnx_canonicalize_rules.count; i++) {
        const ImportRow *row = onnx_canonicalize_rules.rules[i].data;
        if (!row || row->convert != onnx_convert_direct ||
            !(core_ops[row->op].traits & ELEMENTWISE) || op_count_slots(&core_ops[row->op]) != 1 ||
            !str_is_equal_ignoring_case(onnx_operators[row->id].name, name))
            continue;
        *attrs = (Attrs){0};
        FOR_MAPPED_ATTRS (it, row->op)
            attr_set_number(attrs, it->attr, it->default_value);
        return row->op;
    }
    fail(c->b->cx, NF_UNSUPPORTED,
         "activation \"" STR_FMT "\" is not supported; expected a unary element-wise operator",
         STR_ARG(name));
}

int onnx_get_axis(const Conversion *c, int64_t default_value, int rank)
{
    return axis_resolve(c->b->cx, onnx_get_int(c->node, "axis", default_value), rank);
}

int onnx_get_enum(const Conversion *c, const char *name, const char *const *words)
{
    int position = onnx_find_enum(c->node, name, words);
    if (position < 0)
        fail(c->b->cx, NF_UNSUPPORTED, "attribute \"%s\" has the unsupported value \"" STR_FMT "\"",
             name, STR_ARG(onnx_get_string(c->node, name, "")));
    return position;
}

Ints onnx_get_list(const Conversion *c, const char *name, int slot, int operand_since)
{
    const Value *operand = c->in[slot];
    if (c->opset < operand_since)
        return onnx_get_ints(c->node, name);
    if (!operand || dim_is(shape_get_count(operand->shape), 0))
        return (Ints){0};
    int64_t numbers[MAX_SYMBOLIC_ELEMENTS];
    int count = value_get_ints(operand, numbers, MAX_SYMBOLIC_ELEMENTS);
    if (count < 0)
        fail(c->b->cx, NF_UNSUPPORTED, "its operand \"%s\" is not constant", name);
    return (Ints){arena_copy(get_scratch(c->b), numbers, (size_t)count, sizeof(int64_t)), count};
}

Value *onnx_get_list_value(const Conversion *c, const char *name, int slot, int operand_since)
{
    if (c->opset >= operand_since)
        return c->in[slot];
    return onnx_has_attribute(c->node, name) ? build_ints(c->b, onnx_get_ints(c->node, name))
                                             : NULL;
}

Value *onnx_to_scalar(Builder *b, Value *x)
{
    if (!x || get_rank(x) == 0)
        return x;
    if (x->constant && constant_get_count(x->constant) == 1)
        return value_from_constant(b->model, x->constant, &(Shape){0});
    return build_squeeze(b, x, axes_from_range(0, get_rank(x)));
}

Value *onnx_build_add(Builder *b, Value *x, Value *summand)
{
    return summand ? BUILD(b, OP_ADD, x, summand) : x;
}

Value *onnx_build_scale(Builder *b, Value *x, float factor)
{
    return factor == 1 ? x : BUILD(b, OP_MUL, x, build_scalar(b, x->elem, factor));
}

Value *onnx_build_shape(Builder *b, Value *x)
{
    if (get_rank(x) != RANK_UNKNOWN && shape_is_static(x->shape))
        return build_dims(b, x->shape->dims, get_rank(x), NULL);
    return BUILD_WITH(b, OP_SHAPE, ATTRS(.elem = ELEM_I64), x);
}

int64_t onnx_get_static_dim(const Conversion *c, const Value *x, int axis)
{
    REQUIRE(c->b->cx, axis >= 0 && axis < get_rank(x),
            "axis %d is out of range for an operand of rank %d", axis, get_rank(x));
    if (!dim_is_const(get_dim(x, axis)))
        fail(c->b->cx, NF_UNSUPPORTED,
             "axis %d of the operand %s is dynamic; set it with --input-shape", axis,
             describe_type(c->b, x));
    return get_dim(x, axis).offset;
}

int64_t onnx_get_constant_int(const Conversion *c, int slot, const char *name)
{
    Ints numbers = onnx_get_list(c, name, slot, 0);
    REQUIRE(c->b->cx, numbers.count == 1, "expected 1 element in operand \"%s\", got %d", name,
            numbers.count);
    return numbers.at[0];
}

Value *onnx_expand_to_rank(Builder *b, Value *entries, Ints axes, int blocks, Value *defaults)
{
    int rank = (int)get_dim(defaults, 0).offset, entry_count = blocks * axes.count;
    REQUIRE(b->cx,
            get_rank(entries) == 1 && !dim_differs(get_dim(entries, 0), dim_from_int(entry_count)),
            "expected a vector of %d entries for %d axes, got %s", entry_count, axes.count,
            describe_type(b, entries));
    int64_t sources[2 * MAX_RANK];
    for (int i = 0; i < blocks * rank; i++)
        sources[i] = entry_count + i % rank;
    for (int i = 0; i < entry_count; i++)
        sources[i / axes.count * rank + axis_resolve(b->cx, axes.at[i % axes.count], rank)] = i;
    Value *pool = build_concat(b, OPERANDS(entries, defaults), 0);
    return BUILD(b, OP_GATHER, pool, build_ints(b, (Ints){sources, blocks * rank}));
}

/* The importer */

static const char *check_opset(const Conversion *c)
{
    int first = onnx_operators[c->id].since;
    if (c->opset >= first && c->opset <= NEWEST_OPSET)
        return NULL;
    return str_format(c->b->model->arena,
                      "netfold converts it in opsets %d to %d, but the model has opset %d", first,
                      NEWEST_OPSET, c->opset)
        .data;
}

/* Returns why a node that can pass through should stay foreign, or NULL. */
static const char *get_pass_through_reason(const Conversion *c)
{
    Builder *b = c->b;
    bool is_foldable =
        has_constant_operands_from(c->node, 0) && c->node->foreign->effect == EFFECT_NONE;
    if (c->flags & ONLY_IF_REQUIRED)
        return "core ops cannot preserve all of its attributes";
    int operators = 0;
    FOR_EACH (built, b->built) {
        bool is_supported = target_supports_node(b, *built);
        if ((!is_supported || b->built.count > 1) && will_fold(*built))
            continue;
        if (!is_supported)
            return get_target(b)->get_unsupported_reason(get_target(b), *built);
        operators++;
    }
    return operators > 1 && !is_foldable && !(c->flags & PREFERRED)
               ? "it would become several operators"
               : NULL;
}

static void record_source_kernels(const Conversion *c)
{
    if (c->op == OP_NONE)
        return;
    FOR_EACH (built, c->b->built)
        if (onnx_op_mappings[(*built)->op->id].id == onnx_op_mappings[c->op].id)
            onnx_record_source_kernel(get_target(c->b), *built);
}

static const char *check_results(Conversion *c)
{
    record_source_kernels(c);
    const char *reason = c->can_pass_through ? get_pass_through_reason(c) : NULL;
    /* An unused optional result must not pass its name on, or the writer would emit it. */
    for (int i = 1; i < c->node->out_count && !reason; i++)
        if (!is_result_used(c, i))
            c->out[i] = NULL;
    return reason;
}

static const Importer importer = {.check_version = check_opset, .check_results = check_results};

#define RULE_MATH "canon-math", "ONNX's element-wise operators become core ops"
#define RULE_REDUCTION "canon-reduction", "ONNX's reductions become core ops"
#define RULE_NORM "canon-norm", "ONNX's normalizations become core ops"
#define RULE_PRODUCT "canon-product", "ONNX's matrix multiplications become core ops"
#define RULE_CONV "canon-conv", "ONNX's convolutions become core ops"
#define RULE_POOL "canon-pool", "ONNX's pools become core ops"
#define RULE_RESIZE "canon-resize", "ONNX's resampling operators become core ops"
#define RULE_MOVEMENT "canon-movement", "ONNX's operators that move data become core ops"
#define RULE_INDEX "canon-index", "ONNX's operators on indices become core ops"
#define RULE_GENERATOR "canon-generator", "ONNX's operators that generate tensors become core ops"
#define RULE_QUANTIZE "canon-quantize", "ONNX's quantization operators become core ops"
#define RULE_RECURRENT "canon-recurrent", "ONNX's recurrent layers become core ops"
#define RULE_SEQUENCE "canon-sequence", "ONNX's sequences of known length become tensors"
#define RULE_FUSED "canon-fused", "ONNX Runtime's fused operators become core ops"
#define RULE_EXPAND "canon-expand", "ONNX operators without a core op are built from several"

static const Rule rules[] = {
#define ROW(...) IMPORT_RULE(&importer, __VA_ARGS__),
#define IMPORT(name, rule, ...) ROW(ONNX_##name, "onnx." #name, RULE_##rule, __VA_ARGS__)
#define CONTRIB(name, rule, operand_count, convert, flags, ...)               \
    ROW(ONNX_NONE, CONTRIB_PREFIX #name, RULE_##rule, operand_count, convert, \
        (flags) | COMPOSITE | NONSTANDARD, __VA_ARGS__)
#include "formats/onnx/import/operators.def"
#undef ROW
#undef IMPORT
#undef CONTRIB
    {"canon-types",
     "Infer the result types of ONNX operators that are not converted",
     onnx_infer_foreign_types,
     {OP_FOREIGN},
     .flags = ANY_OPERANDS},
};

const RuleSet onnx_canonicalize_rules = {"canon-onnx", RULE_CANONICALIZE, RULES(rules)};
