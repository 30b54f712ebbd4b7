/* The Format descriptor of ONNX. */
#include "formats/onnx/import/import.h"
#include "formats/onnx/properties.h"
#include "formats/onnx/read/reader.h"
#include "formats/onnx/write/target.h"
#include "formats/onnx/write/writer.h"

/* A model starts with its IR version. A SavedModel starts with the same tag and a 1. */
static bool probe_onnx(const Container *container)
{
    Str bytes = container_get_bytes(container);
    return bytes.size > 2 && bytes.data[0] == (MODEL_IR_VERSION << 3 | WIRE_VARINT) &&
           (uint8_t)bytes.data[1] >= 3 && (uint8_t)bytes.data[1] < 0x80;
}

static Str get_operator_name(const Target *target, const Node *node)
{
    if (!node->foreign)
        return onnx_operators[onnx_select_operator(target ? target->opset : NEWEST_OPSET, node)]
            .name;
    Str name = node->foreign->name;
    if (str_is(name, STORED_TENSOR) || str_is(name, "onnx.Constant"))
        return (Str){0};
    str_take_until(&name, '.');
    return name;
}

static void list_written_operators(void (*add)(void *data, Str name), void *data)
{
    bool written[ONNX_COUNT] = {
        [ONNX_ConstantOfShape] = true,  [ONNX_Gemm] = true,     [ONNX_GlobalAveragePool] = true,
        [ONNX_GlobalMaxPool] = true,    [ONNX_Upsample] = true, [ONNX_RandomUniformLike] = true,
        [ONNX_RandomNormalLike] = true,
    };
    for (int op = 0; op < OP_COUNT; op++)
        written[onnx_op_mappings[op].id] = true;
    for (int id = ONNX_NONE + 1; id < ONNX_COUNT; id++)
        if (written[id])
            add(data, onnx_operators[id].name);
}

const Format onnx_format = {
    .name = "onnx",
    .title = "ONNX",
    .dialect = "onnx",
    .extensions = {".onnx"},
    .has_optional_inputs = true,
    .has_strict_runtime = true,
    .has_opsets = true,
    .data_suffix = DATA_SUFFIX,
    .probe = probe_onnx,
    .read = onnx_read,
    .canonicalize = &onnx_canonicalize_rules,
    .write = onnx_write,
    .get_properties = onnx_get_properties,
    .accepts_property = onnx_accepts_property,
    .operator_name = get_operator_name,
    .list_written = list_written_operators,
};
