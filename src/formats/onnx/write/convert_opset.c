#include "formats/onnx/write/convert_opset.h"

#include "formats/onnx/builders.h"
#include "formats/onnx/data_types.h"
#include "formats/onnx/types.h"

const char onnx_missing_kernel_reason[] =
    "ONNX Runtime 1.32 has no kernel for it in the chosen opset; choose a lower --opset";
const char onnx_removed_type_reason[] =
    "the operator does not support integers in the chosen opset; choose a lower --opset";

/* A list of integers that is the attribute `name` before `opset`, and operand `slot` from then
 * on. */
typedef struct AttrMigration {
    OperatorId first, last; /* An inclusive range of operators. */
    int opset;
    const char *name;
    int slot;
} AttrMigration;

static const AttrMigration migrations[] = {
    {ONNX_Slice, ONNX_Slice, 10, "starts", 1},
    {ONNX_Slice, ONNX_Slice, 10, "ends", 2},
    {ONNX_Slice, ONNX_Slice, 10, "axes", 3},
    {ONNX_Split, ONNX_Split, 13, "split", 1},
    {ONNX_Squeeze, ONNX_Squeeze, 13, "axes", 1},
    {ONNX_Unsqueeze, ONNX_Unsqueeze, 13, "axes", 1},
    {ONNX_ReduceSum, ONNX_ReduceSum, 13, "axes", 1},
    {ONNX_ReduceL1, ONNX_ReduceProd, 18, "axes", 1},
    {ONNX_ReduceSumSquare, ONNX_ReduceSumSquare, 18, "axes", 1},
};

enum { MAX_MIGRATED_OPERANDS = 4 };

typedef struct OpsetConversion {
    const Node *node;
    OperatorId id;
    int from, to;
} OpsetConversion;

static OpsetConversion make_conversion(const Node *node, int opset)
{
    return (OpsetConversion){node, onnx_get_foreign_operator(node), node->graph->model->opset,
                             opset};
}

static bool crosses_opset(const OpsetConversion *conversion, int opset)
{
    return (conversion->from < opset) != (conversion->to < opset);
}

static bool migration_applies(const OpsetConversion *conversion, const AttrMigration *migration)
{
    return migration->first <= conversion->id && conversion->id <= migration->last &&
           crosses_opset(conversion, migration->opset);
}

static bool has_only_f32_operands(const Node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && node->in[i]->elem != ELEM_F32)
            return false;
    return true;
}

static bool has_float_operand(const Node *node)
{
    return onnx_get_operand(node, 0) && elem_is_float(node->in[0]->elem);
}

static bool is_short_list(const Value *value)
{
    int64_t numbers[MAX_SYMBOLIC_ELEMENTS];
    return value_get_ints(value, numbers, MAX_SYMBOLIC_ELEMENTS) > 0;
}

/* Returns whether the node can be converted across `opset`, in which its operator changed. */
static bool can_cross_change(const OpsetConversion *conversion, int opset)
{
    const Node *node = conversion->node;
    bool is_upgrade = conversion->to > conversion->from;
    for (size_t i = 0; i < COUNT_OF(migrations); i++) {
        const Value *list = onnx_get_operand(node, migrations[i].slot);
        if (migration_applies(conversion, &migrations[i]) && migrations[i].opset == opset)
            return is_upgrade ||
                   (list ? is_short_list(list) : !onnx_get_int(node, "noop_with_empty_axes", 0));
    }
    if (onnx_operator_loses_integers(conversion->id, opset - 1, opset))
        return true; /* onnx_check_opset_conversion() checks the type. */
    switch (conversion->id) {
    case ONNX_Softmax:
    case ONNX_LogSoftmax:
    case ONNX_Hardmax:
        return is_upgrade ? onnx_get_operand(node, 0) != NULL : onnx_get_int(node, "axis", 0) == -1;
    case ONNX_Split:
        return is_upgrade || !onnx_has_attribute(node, "num_outputs");
    case ONNX_Resize:
        return is_upgrade && opset == 13 &&
               !str_is(onnx_get_string(node, "coordinate_transformation_mode", ""),
                       "tf_half_pixel_for_nn");
    case ONNX_RoiAlign:
        return is_upgrade || str_is(onnx_get_string(node, "coordinate_transformation_mode", ""),
                                    "output_half_pixel");
    case ONNX_DFT:
        return is_upgrade && opset == 20;
    case ONNX_BatchNormalization:
        return is_upgrade && node->out_count == 1 && !onnx_has_attribute(node, "spatial");
    case ONNX_Dropout:
        return is_upgrade && node->out_count == 1;
    case ONNX_HammingWindow:
        return is_upgrade;
    case ONNX_Mod:
        return onnx_get_int(node, "fmod", 0);
    case ONNX_Reshape:
        return !onnx_has_attribute(node, "allowzero");
    case ONNX_Shape:
        return !onnx_has_attribute(node, "start") && !onnx_has_attribute(node, "end");
    case ONNX_Pad:
        return opset == 13 && has_float_operand(node);
    case ONNX_CumSum:
    case ONNX_MaxPool:
    case ONNX_ReduceMax:
    case ONNX_ReduceMin:
        return opset >= 12 && onnx_get_operand(node, 0) && node->in[0]->elem == ELEM_F32;
    default: /* Arithmetic operators have only added types. */
        return !is_upgrade &&
               (onnx_operators[conversion->id].results[1] == '*' || conversion->id == ONNX_Relu) &&
               has_only_f32_operands(node);
    }
}

/* Returns whether the operator takes or returns sequences or optionals. Any other operator's opaque
 * value is a tensor of an element type that netfold does not know. */
static bool handles_containers(OperatorId id)
{
    const char *name = onnx_operators[id].name.data;
    return id != ONNX_ReverseSequence && (strstr(name, "Sequence") || strstr(name, "Optional"));
}

/* Returns whether all `values` have types that exist in every opset that can be selected. */
static bool has_baseline_types(OperatorId id, Value *const *values, int count)
{
    for (int i = 0; i < count; i++) {
        ElemType elem = values[i] ? values[i]->elem : ELEM_UNKNOWN;
        if (elem == ELEM_OPAQUE ? !handles_containers(id)
                                : onnx_get_data_type_opset(onnx_encode_elem(elem)) > 1)
            return false;
    }
    return true;
}

const char *onnx_check_opset_conversion(const Node *node, int opset)
{
    static const char not_convertible[] =
        "the operator changed between the source's opset and the chosen opset";
    if (node->graph->model->opset == opset)
        return NULL;
    OpsetConversion conversion = make_conversion(node, opset);
    if (!conversion.id) {
        Str name = node->foreign->name;
        str_take_until(&name, '.');
        return onnx_find_operator(name, opset)
                   ? "the chosen opset has a different standard operator of this name"
                   : NULL;
    }
    if (opset < onnx_operators[conversion.id].since)
        return "the chosen opset does not have this operator";
    if (onnx_operator_loses_kernel(conversion.id, conversion.from, opset))
        return onnx_missing_kernel_reason;
    if (onnx_operator_loses_integers(conversion.id, conversion.from, opset) &&
        !has_float_operand(node))
        return onnx_removed_type_reason;
    if (conversion.from < OLDEST_OPSET || conversion.from > NEWEST_OPSET)
        return not_convertible;
    int step = opset > conversion.from ? 1 : -1;
    for (int current = conversion.from; current != opset; current += step)
        if (!onnx_operator_is_compatible(conversion.id, current, current + step) &&
            !can_cross_change(&conversion, MAX(current, current + step)))
            return not_convertible;
    bool typed =
        has_baseline_types(conversion.id, node->in, node->in_count - node->capture_count) &&
        has_baseline_types(conversion.id, node->out, node->out_count);
    return step > 0 || typed ? NULL : "the chosen opset may lack one of its element types";
}

/* Rewriting */

/* Returns whether the attribute `name` does not exist in the new opset. */
static bool is_removed_attribute(const OpsetConversion *conversion, Str name)
{
    for (size_t i = 0; i < COUNT_OF(migrations); i++)
        if (migration_applies(conversion, &migrations[i]) &&
            (str_is(name, migrations[i].name) || str_is(name, "noop_with_empty_axes")))
            return true;
    return (conversion->id == ONNX_DFT && str_is(name, "axis")) ||
           (conversion->id == ONNX_Dropout && str_is(name, "ratio")) ||
           (conversion->id == ONNX_RoiAlign && str_is(name, "coordinate_transformation_mode"));
}

static void migrate_list(Builder *b, const OpsetConversion *conversion,
                         const AttrMigration *migration, ProtoWriter *payload, Value **slot)
{
    int64_t numbers[MAX_SYMBOLIC_ELEMENTS];
    if (conversion->to < conversion->from && *slot)
        onnx_put_ints(payload, migration->name,
                      (Ints){numbers, value_get_ints(*slot, numbers, MAX_SYMBOLIC_ELEMENTS)});
    *slot = onnx_has_attribute(conversion->node, migration->name)
                ? build_ints(b, onnx_get_ints(conversion->node, migration->name))
                : NULL;
}

static bool needs_rewrite(const OpsetConversion *conversion)
{
    for (size_t i = 0; i < COUNT_OF(migrations); i++)
        if (migration_applies(conversion, &migrations[i]))
            return true;
    return (conversion->id == ONNX_Split && crosses_opset(conversion, 18)) ||
           (conversion->id == ONNX_DFT && crosses_opset(conversion, 20)) ||
           (conversion->id == ONNX_RoiAlign && crosses_opset(conversion, 16)) ||
           (conversion->id == ONNX_HammingWindow && crosses_opset(conversion, 29)) ||
           (conversion->id == ONNX_Dropout && crosses_opset(conversion, 12) &&
            onnx_has_attribute(conversion->node, "ratio"));
}

static bool has_flattening_semantics(const OpsetConversion *conversion)
{
    return (conversion->id == ONNX_Softmax || conversion->id == ONNX_LogSoftmax ||
            conversion->id == ONNX_Hardmax) &&
           conversion->from < 13 && conversion->to >= 13 &&
           onnx_get_int(conversion->node, "axis", 1) != -1;
}

/* Before opset 13, op(x, axis) = reshape(op(flatten(x, axis)), shape(x)). */
static Value *build_flattened_op(Builder *b, const OpsetConversion *conversion)
{
    Value *x = conversion->node->in[0];
    ProtoWriter flatten = onnx_begin_operator(b, ONNX_Flatten);
    onnx_put_int(&flatten, "axis", onnx_get_int(conversion->node, "axis", 1));
    Value *rows = onnx_build_operator(b, &flatten, x->elem, NULL, &x, 1);
    ProtoWriter payload = onnx_begin_operator(b, conversion->id);
    rows = onnx_build_operator(b, &payload, x->elem, NULL, &rows, 1);
    return BUILD(b, OP_RESHAPE, rows, BUILD_WITH(b, OP_SHAPE, ATTRS(.elem = ELEM_I64), x));
}

Value *onnx_convert_opset(Builder *b, Node *node)
{
    OpsetConversion conversion = make_conversion(node, get_target(b)->opset);
    /* Nodes built by lowering already use the target's opset. They have EFFECT_UNKNOWN. */
    if (node->foreign->effect != EFFECT_NONE && conversion.id != ONNX_Dropout)
        return NULL;
    if (has_flattening_semantics(&conversion))
        return build_flattened_op(b, &conversion);
    if (!needs_rewrite(&conversion))
        return NULL;
    ProtoWriter payload = proto_writer_new(b->model->arena);
    Str fields = node->foreign->payload;
    for (ProtoField field; proto_next(b->cx, &fields, &field);)
        if (field.number != NODE_ATTRIBUTE ||
            !is_removed_attribute(&conversion, proto_get_bytes(b->cx, field.bytes, ATTRIBUTE_NAME)))
            proto_put_raw(&payload, field.encoded);
    Value *operands[MAX_MIGRATED_OPERANDS];
    for (int i = 0; i < MAX_MIGRATED_OPERANDS; i++)
        operands[i] = onnx_get_operand(node, i);
    for (size_t i = 0; i < COUNT_OF(migrations); i++)
        if (migration_applies(&conversion, &migrations[i]))
            migrate_list(b, &conversion, &migrations[i], &payload, &operands[migrations[i].slot]);

    if (conversion.id == ONNX_Split && conversion.to >= 18 && !operands[1])
        onnx_put_int(&payload, "num_outputs", node->out_count);
    if (conversion.id == ONNX_DFT)
        operands[2] = build_int(b, ELEM_I64, onnx_get_int(node, "axis", 1));
    if (conversion.id == ONNX_RoiAlign && conversion.to > conversion.from)
        onnx_put_string(&payload, "coordinate_transformation_mode", STR("output_half_pixel"));
    if (conversion.id == ONNX_HammingWindow) {
        onnx_put_float(&payload, "alpha", OLD_HAMMING_ALPHA);
        onnx_put_float(&payload, "beta", OLD_HAMMING_BETA);
    }
    return replace_results(
        b, node, onnx_build_results(b, &payload, operands, MAX_MIGRATED_OPERANDS, node->out_count));
}
