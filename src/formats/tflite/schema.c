/* The tables of the schema. */
#include "formats/tflite/schema.h"

/* Up to MAX_NAMED_OPTIONS names, each with its prefix. */
#define OPTION_IDS(...) \
    FIRST_EIGHT(__VA_ARGS__, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, )
#define FIRST_EIGHT(a, b, c, d, e, f, g, h, ...) \
    OPTION_##a, OPTION_##b, OPTION_##c, OPTION_##d, OPTION_##e, OPTION_##f, OPTION_##g, OPTION_##h

#define OPTIONS(name, tag, slots, ...) \
    static const OptionsTable name##Options = {tag, slots, {OPTION_IDS(__VA_ARGS__)}};
#include "formats/tflite/options.def"
OPTIONS(No, 0, "", UNUSED)
#undef OPTIONS

#define DIRECT(name, code, options, operands, kernels, onert, rank, flags, op)      \
    {TFL_##name, "tfl." #name, code,   &options##Options, flags, operands, kernels, \
     onert,      rank,         OP_##op},
#define BUILTIN(...) DIRECT(__VA_ARGS__, NONE)
#define FOREIGN(name, code, options, flags) BUILTIN(name, code, options, "p+", NULL, "", 0, flags)

/* Codes that no file uses. */
enum { CODE_OF_NONE = -1, CODE_OF_VARIABLE = CODE_IS_WIDE };

/* clang-format off */
const Builtin builtins[TFL_COUNT] = {
    FOREIGN(NONE, CODE_OF_NONE, No, 0)
#include "formats/tflite/builtins.def"
    FOREIGN(VARIABLE, CODE_OF_VARIABLE, No, UNREPEATABLE)
};
/* clang-format on */

#undef DIRECT
#undef BUILTIN
#undef FOREIGN

const Builtin *find_builtin_by_code(int64_t code)
{
    switch (code) {
#define FOREIGN(name, code, ...) \
    case code:                   \
        return &builtins[TFL_##name];
#define BUILTIN FOREIGN
#define DIRECT FOREIGN
#include "formats/tflite/builtins.def"
        FOREIGN(VARIABLE, CODE_OF_VARIABLE, )
#undef FOREIGN
#undef BUILTIN
#undef DIRECT
    default:
        return NULL;
    }
}

BuiltinId get_direct_builtin(OpId op)
{
    static const uint8_t direct_builtins[OP_COUNT] = {
#define FOREIGN(...)
#define BUILTIN(...)
#define DIRECT(name, code, options, operands, kernels, onert, rank, flags, op) \
    [OP_##op] = TFL_##name,
#include "formats/tflite/builtins.def"
#undef FOREIGN
#undef BUILTIN
#undef DIRECT
    };
    return direct_builtins[op];
}

char builtin_get_role(const Builtin *builtin, int operand)
{
    int named = (int)strcspn(builtin->operands, "+");
    if (operand >= named && !builtin->operands[named])
        return 'P';
    char role = builtin->operands[MIN(operand, named - 1)];
    return role >= 'a' ? (char)(role - 'a' + 'A') : role;
}

int builtin_find_operand(const Builtin *builtin, char role)
{
    for (int operand = 0; builtin->operands[operand]; operand++)
        if (builtin_get_role(builtin, operand) == role)
            return operand;
    return -1;
}

int get_kernel_version(const Builtin *builtin, ElemType elem, bool quantized)
{
    /* Counted from 1. */
    static const uint8_t columns[2][ELEM_COUNT] = {
        {[ELEM_F32] = 1,
         [ELEM_I32] = 2,
         [ELEM_I64] = 3,
         [ELEM_BOOL] = 4,
         [ELEM_U8] = 6,
         [ELEM_I8] = 7,
         [ELEM_I16] = 8,
         [ELEM_U16] = 10,
         [ELEM_U32] = 11,
         [ELEM_F16] = 12,
         [ELEM_F64] = 13},
        {[ELEM_U8] = 15, [ELEM_I8] = 16, [ELEM_I16] = 17}};
    int column = columns[quantized][elem];
    if (!column || !builtin->kernels || builtin->kernels[column - 1] == '.')
        return 0;
    return builtin->kernels[column - 1] - '0';
}

bool onert_has_operator(const Builtin *builtin)
{
    return *builtin->onert || builtin->id == TFL_DEQUANTIZE;
}

bool onert_has_kernel(const Builtin *builtin, ElemType elem)
{
    static const char letters[ELEM_COUNT] = {
        [ELEM_F32] = 'f', [ELEM_I32] = 'i', [ELEM_I64] = 'l', [ELEM_BOOL] = 'b'};
    /* The other types are mostly quantized ones, which are assumed for every operator. */
    if (!letters[elem])
        return onert_has_operator(builtin);
    return strchr(builtin->onert, letters[elem]) != NULL;
}

/* Indexed by code. Circle shares the first SHARED_TYPES. */
static const ElemType tensor_types[] = {
    ELEM_F32, ELEM_F16, ELEM_I32,  ELEM_U8,   ELEM_I64, ELEM_STRING,   ELEM_BOOL,   ELEM_I16,
    ELEM_C64, ELEM_I8,  ELEM_F64,  ELEM_C128, ELEM_U64, ELEM_OPAQUE,   ELEM_OPAQUE, ELEM_U32,
    ELEM_U16, ELEM_I4,  ELEM_BF16, ELEM_I2,   ELEM_U4,  ELEM_F8E4M3FN, ELEM_F8E5M2};

enum { SHARED_TYPES = 19, CIRCLE_U4 = -1 };

static int count_tensor_types(Flavor flavor)
{
    return flavor == FLAVOR_CIRCLE ? SHARED_TYPES : (int)COUNT_OF(tensor_types);
}

ElemType decode_tensor_type(Flavor flavor, int64_t type)
{
    if (flavor == FLAVOR_CIRCLE && type == CIRCLE_U4)
        return ELEM_U4;
    return type >= 0 && type < count_tensor_types(flavor) ? tensor_types[type] : ELEM_OPAQUE;
}

bool is_shared_tensor_type(int64_t type)
{
    return type >= 0 && type < SHARED_TYPES;
}

int encode_tensor_type(Flavor flavor, ElemType elem)
{
    if (flavor == FLAVOR_CIRCLE && elem == ELEM_U4)
        return CIRCLE_U4;
    for (int type = 0; type < count_tensor_types(flavor); type++)
        if (tensor_types[type] == elem && elem != ELEM_OPAQUE)
            return type;
    return NO_TENSOR_TYPE;
}
