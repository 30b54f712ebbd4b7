#include "formats/onnx/op_mapping.h"

#define T(elem) ELEM_BIT(ELEM_##elem)

/* ONNX Runtime runs f16 through its f32 kernels. */
#define SINGLE (T(F16) | T(F32))
#define FLOATS (SINGLE | T(F64))
#define INDICES (T(I32) | T(I64))
#define BYTES (T(I8) | T(U8))
#define WIDE (INDICES | T(U32) | T(U64))
#define UNSIGNED (T(U8) | T(U16) | T(U32) | T(U64))
#define INTEGERS (INDICES | UNSIGNED | T(I8) | T(I16))
#define NUMBERS (FLOATS | INTEGERS)
#define BASIC (NUMBERS | T(BOOL) | T(STRING))
#define MOVED BASIC, 13, T(BF16)
#define ANY (~(ElemSet)0)

/* ONNX Runtime has no kernel, and the function body is slower than the ops that it would
 * replace. */
#define ONLY_AS_IN_SOURCE 0

/* clang-format off */
#define WITH(...) .attributes = (const AttrMapping[]){__VA_ARGS__, {NULL}}
#define NAMES(...) (const char *const[]){__VA_ARGS__, NULL}

#define ALPHA(default_value) {"alpha", ATTR_ALPHA, default_value}
#define EPSILON {"epsilon", ATTR_EPSILON, 1e-5F}
#define AXIS_0 {"axis", ATTR_AXIS}
#define ARG_EXTREME AXIS_0, {"keepdims", ATTR_KEEP_DIMS, 1}, \
    {"select_last_index", ATTR_REVERSE, .optional = true, .since = 12}
#define BLOCKS {"blocksize", ATTR_SIZE}, \
    {"mode", ATTR_CHANNEL_MAJOR, .enum_names = NAMES("DCR", "CRD"), .optional = true, .since = 11}
#define COMBINED {"reduction", ATTR_COMBINE, .enum_names = NAMES("none", "add", "mul", "min", "max"), \
    .optional = true, .since = 16}
#define CELLS {"hidden_size", ATTR_SIZE}, \
    {"direction", ATTR_DIRECTION, .enum_names = NAMES("forward", "reverse", "bidirectional")}
/* clang-format on */

const OpMapping onnx_op_mappings[OP_COUNT] = {
#define WRITE(op, operator, encoder, ...) [OP_##op] = {ONNX_##operator, __VA_ARGS__ },
#include "formats/onnx/op_mappings.def"
};

const char *const onnx_paddings[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", NULL};
const char *const onnx_grid_borders[] = {"zeros", "reflection", "", "border", "", NULL};
const char *const onnx_samplings[] = {"nearest", "linear", "cubic", NULL};
const char *const onnx_old_samplings[] = {"nearest", "bilinear", "bicubic", NULL};
const char *const onnx_coordinates[] = {
    "half_pixel", "pytorch_half_pixel",   "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "half_pixel_symmetric",
    NULL};
const char *const onnx_roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                      NULL};
