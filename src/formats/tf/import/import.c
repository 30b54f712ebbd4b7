/* Helpers for the TensorFlow converters, and the operators that only forward values. */
#include "formats/tf/import/import.h"

bool tf_node_is(const Node *node, const char *op)
{
    return node && node->foreign && str_starts_with(node->foreign->name, TF_PREFIX) &&
           str_is((Str){node->foreign->name.data + strlen(TF_PREFIX),
                        node->foreign->name.size - strlen(TF_PREFIX)},
                  op);
}

Value *tf_get_operand(const Node *node, int index)
{
    REQUIRE(node->graph->model->cx, index >= 0 && index < node->in_count && node->in[index],
            "operand %d is missing; the node has %d operands", index + 1, node->in_count);
    return node->in[index];
}

int64_t tf_get_constant_int(Builder *b, const Node *node, int index, const char *label)
{
    Ints numbers = require_ints(b, tf_get_operand(node, index), label);
    REQUIRE(b->cx, numbers.count == 1, "expected 1 element for %s, got %d", label, numbers.count);
    return numbers.at[0];
}

static ProtoField get_attribute(const Node *node, const char *name, uint32_t number)
{
    return tf_find_attr_field(node->graph->model->cx, node->foreign->payload, name, number);
}

int64_t tf_get_int(const Node *node, const char *name, int64_t default_value)
{
    ProtoField field = get_attribute(node, name, AttrValue_i);
    return field.number ? (int64_t)field.scalar : default_value;
}

float tf_get_float(const Node *node, const char *name, float default_value)
{
    ProtoField field = get_attribute(node, name, AttrValue_f);
    return field.number ? proto_get_float(&field) : default_value;
}

bool tf_get_bool(const Node *node, const char *name, bool default_value)
{
    ProtoField field = get_attribute(node, name, AttrValue_b);
    return field.number ? field.scalar != 0 : default_value;
}

ElemType tf_get_type(const Node *node, const char *name, ElemType default_value)
{
    ProtoField field = get_attribute(node, name, AttrValue_type);
    ElemType elem = field.number ? tf_decode_elem(field.scalar) : default_value;
    if (!elem_is_computable(elem))
        fail(node->graph->model->cx, NF_UNSUPPORTED,
             "attribute \"%s\" is %s; expected a boolean, integer or float type", name,
             elem_get_name(elem));
    return elem;
}

Str tf_get_string(const Node *node, const char *name)
{
    return get_attribute(node, name, AttrValue_s).bytes;
}

Ints tf_get_ints(const Node *node, const char *name)
{
    return tf_read_attr_list(node->graph->model->arena, node->foreign->payload, name, ListValue_i);
}

int tf_check_size(Builder *b, int64_t number, const char *label)
{
    REQUIRE(b->cx, number >= 0 && number < INT32_MAX / 2, "%s is %lld; expected a value in [0, %d)",
            label, (long long)number, INT32_MAX / 2);
    return (int)number;
}

Layout tf_get_layout(const Node *node)
{
    Str format = tf_get_string(node, "data_format");
    if (!format.size || str_is(format, "NHWC") || str_is(format, "NDHWC"))
        return CHANNELS_LAST;
    if (!str_is(format, "NCHW") && !str_is(format, "NCDHW"))
        fail(node->graph->model->cx, NF_UNSUPPORTED,
             "data_format is " STR_FMT "; expected NHWC, NCHW, NDHWC or NCDHW", STR_ARG(format));
    return CHANNELS_FIRST;
}

Value *tf_build_element(Builder *b, Value *x, int axis, int64_t index)
{
    REQUIRE(b->cx, axis < get_rank(x), "axis %d is out of range for an operand of rank %d", axis,
            get_rank(x));
    return build_squeeze(b, build_slice(b, x, axis, index, index + 1), AXIS(axis));
}

Value *tf_fill_like(Builder *b, Value *x, double number)
{
    if (shape_is_static(x->shape))
        return build_splat(b, x->elem, x->shape, number);
    return BUILD(b, OP_EXPAND, build_scalar(b, x->elem, number),
                 build_shape_slice(b, x, 0, get_rank(x)));
}

static Value *forward_all_operands(Conversion *c)
{
    for (int i = 0; i < c->node->out_count; i++)
        c->out[i] = tf_get_operand(c->node, i);
    return c->out[0];
}

/* The condition of If and While: a scalar is true unless it is zero, a tensor unless empty. */
static Value *convert_to_bool(Conversion *c)
{
    Value *x = c->in[0];
    if (get_rank(x) > 0)
        x = BUILD_WITH(c->b, OP_SIZE, ATTRS(.elem = ELEM_I64), x);
    return x->elem == ELEM_BOOL ? x : build_with_scalar(c->b, OP_NOT_EQUAL, x, 0);
}

/* Converts a Switch without a matching Merge, which remains if the graph was pruned to the taken
 * branch. */
static Value *convert_switch(Conversion *c)
{
    Builder *b = c->b;
    double predicate;
    if (!value_get_uniform(c->in[1], &predicate))
        return decline(b, "its predicate is not constant, and no Merge joins its results");
    if (!c->node->out[predicate != 0]->uses)
        return decline(
            b, "the predicate is constant, but only the result of the other branch is used");
    add_replacement(b, c->node->out[predicate != 0], c->in[0]);
    return signal_rewritten(b);
}

static Value *convert_merge(Conversion *c)
{
    if (c->node->in_count != 1)
        fail(c->b->cx, NF_UNSUPPORTED,
             "expected the two branches of one predicate, got %d other operands",
             c->node->in_count);
    c->out[1] = build_int(c->b, ELEM_I32, 0);
    return c->in[0];
}

static const Rule rules[] = {
    IMPORT("Identity", "identity", 1, convert_identity, ANY_OPERANDS),
    IMPORT("RefIdentity", "identity", 1, convert_identity, ANY_OPERANDS),
    IMPORT("Snapshot", "identity", 1, convert_identity, ANY_OPERANDS),
    IMPORT("DeepCopy", "identity", 1, convert_identity, ANY_OPERANDS),
    IMPORT("GuaranteeConst", "identity", 1, convert_identity, ANY_OPERANDS),
    IMPORT("DebugIdentity", "identity", 1, convert_identity, ANY_OPERANDS),
    IMPORT("DebugIdentityV2", "identity", 1, convert_identity, ANY_OPERANDS),
    IMPORT("Print", "identity", 1, convert_identity, ANY_OPERANDS),
    IMPORT("StopGradient", "stop-gradient", 1, convert_identity, ANY_OPERANDS),
    IMPORT("PreventGradient", "stop-gradient", 1, convert_identity, ANY_OPERANDS),
    IMPORT("CheckNumerics", "check", 1, convert_identity, ANY_OPERANDS),
    IMPORT("CheckNumericsV2", "check", 1, convert_identity, ANY_OPERANDS),
    IMPORT("EnsureShape", "check", 1, convert_identity, ANY_OPERANDS),
    IMPORT("PlaceholderWithDefault", "placeholder-with-default", 1, convert_identity, ANY_OPERANDS),
    IMPORT("ReadVariableOp", "read-variable", 1, convert_identity, ANY_OPERANDS),
    IMPORT("IdentityN", "identity", 1, forward_all_operands, ANY_OPERANDS, .results = "*T"),
    IMPORT("ToBool", "to-bool", 1, convert_to_bool, 0),
    IMPORT("Switch", "switch", 2, convert_switch, ANY_OPERANDS,
           .results = "output_false output_true"),
    IMPORT("Merge", "merge", 0, convert_merge, ANY_OPERANDS, .results = "output value_index"),
};

static const RuleSet structure_rules = {"canon-tf-structure", RULE_CANONICALIZE, RULES(rules)};

const RuleSet tf_canonicalize_rules = {
    "canonicalize-tf", RULE_CANONICALIZE,
    .parts = (const RuleSet *const[]){
        &structure_rules, &tf_arithmetic_rules, &tf_reduction_rules, &tf_window_rules,
        &tf_image_rules, &tf_shape_rules, &tf_slice_rules, &tf_index_rules, &tf_list_rules,
        &tf_loop_rules, &tf_quantize_rules, &tf_search_rules, &tf_signal_rules, NULL}};
