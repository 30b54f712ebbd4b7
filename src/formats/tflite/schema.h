/* Constants of the TFLite schema and of Circle's, which extends it: operators, options, element
 * types, and table slots. */
#ifndef NETFOLD_FORMATS_TFLITE_SCHEMA_H
#define NETFOLD_FORMATS_TFLITE_SCHEMA_H

#include "ir/op.h"

typedef enum { FLAVOR_TFLITE, FLAVOR_CIRCLE } Flavor;

static inline const char *get_file_identifier(Flavor flavor)
{
    return flavor == FLAVOR_CIRCLE ? "CIR0" : "TFL3";
}

/* Options. One name has one meaning, whichever table holds it. */

/* clang-format off */
typedef enum OptionId {
    OPTION_UNUSED,
    OPTION_ACTIVATION, OPTION_PADDING, OPTION_MULTIPLIER, OPTION_WINDOW_H, OPTION_WINDOW_W,
    OPTION_STRIDE_D, OPTION_STRIDE_H, OPTION_STRIDE_W,
    OPTION_DILATION_D, OPTION_DILATION_H, OPTION_DILATION_W,
    OPTION_AXIS, OPTION_AXES, OPTION_BATCH_DIMS, OPTION_KEEP_DIMS, OPTION_COUNT, OPTION_BLOCK_SIZE,
    OPTION_TRANSPOSE_A, OPTION_TRANSPOSE_B, OPTION_EXCLUSIVE, OPTION_REVERSE, OPTION_SYMMETRIC,
    OPTION_ALPHA, OPTION_BETA, OPTION_BIAS, OPTION_EPSILON, OPTION_RADIUS, OPTION_APPROXIMATE,
    OPTION_ALIGN_CORNERS, OPTION_HALF_PIXEL, OPTION_OPERAND_TYPE, OPTION_RESULT_TYPE,
    OPTION_BEGIN_MASK, OPTION_END_MASK, OPTION_ELLIPSIS_MASK, OPTION_NEW_AXIS_MASK,
    OPTION_SHRINK_MASK, OPTION_OFFSET, OPTION_SEED, OPTION_SECOND_SEED,
    OPTION_CELL_ACTIVATION, OPTION_CELL_CLIP, OPTION_TIME_MAJOR, OPTION_DIAGONAL,
    OPTION_PROJECTION_CLIP, OPTION_BASIC_KERNEL, OPTION_MERGE_OUTPUTS, OPTION_TIME_MAJOR_BY_DEFAULT,
    OPTION_LOW, OPTION_HIGH, OPTION_NARROW_RANGE, OPTION_BOUNDARIES, OPTION_INTERLEAVED,
    OPTION_ASYMMETRIC, OPTION_BIAS_TYPE, OPTION_POWER_OF_TWO_SCALES, OPTION_WEIGHTS_FORMAT,
    OPTION_QUANT_SPEC
} OptionId;
/* clang-format on */

enum { MAX_OPTIONS = 17, MAX_NAMED_OPTIONS = 8 };

/* Added to the tags of the second options union. */
enum { SECOND = 256 };

typedef struct OptionsTable {
    int tag;
    const char *slots; /* As options.def explains. */
    uint8_t option_ids[MAX_NAMED_OPTIONS];
} OptionsTable;

enum { OPTION_SAME, OPTION_VALID };

typedef enum {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_RELU_N1_TO_1,
    ACTIVATION_RELU6,
    ACTIVATION_TANH
} Activation;

/* The minimum norm that L2_NORMALIZATION divides by. */
#define L2_NORMALIZATION_EPSILON 1e-6F

/* Operators */

typedef enum BuiltinId {
    TFL_NONE,
#define FOREIGN(name, ...) TFL_##name,
#define BUILTIN FOREIGN
#define DIRECT FOREIGN
#include "formats/tflite/builtins.def"
#undef FOREIGN
#undef BUILTIN
#undef DIRECT
    /* No operator: it defines a variable tensor, which keeps its content between runs. */
    TFL_VARIABLE,
    TFL_COUNT
} BuiltinId;

enum {
    FUSES = 1 << 0,       /* Its kernels apply a fused activation. */
    KEEPS_SCALE = 1 << 1, /* Its D operands and its results must have the same quantization. */
    ONLY_COPIES = 1 << 2, /* Every result element is one of a D operand. */
    COPIES = ONLY_COPIES | KEEPS_SCALE,
    UNREPEATABLE = 1 << 3, /* Equal operands may give different results. */
    STATEFUL = 1 << 4
};

/* A row of builtins.def. */
typedef struct Builtin {
    BuiltinId id;
    const char *name; /* With the dialect prefix. */
    int code;
    const OptionsTable *options;
    unsigned flags;
    const char *operands, *kernels, *onert;
    int max_rank;
    OpId direct_op;
} Builtin;

extern const Builtin builtins[TFL_COUNT];

/* Returns the name without the dialect prefix. */
static inline const char *builtin_get_name(const Builtin *builtin)
{
    return builtin->name + sizeof "tfl." - 1;
}

/* Returns the builtin with the operator `code`, or NULL. */
const Builtin *find_builtin_by_code(int64_t code);

/* Returns the builtin that is the direct equivalent of `op`, or TFL_NONE. */
BuiltinId get_direct_builtin(OpId op);

/* Returns the role of `operand`: 'D', 'W', 'B' or 'P'. */
char builtin_get_role(const Builtin *builtin, int operand);

/* Returns the index of the first operand with `role`, or -1. */
int builtin_find_operand(const Builtin *builtin, char role);

/* Returns the operator version that added the kernel for `elem`, or 0 if there is no kernel. */
int get_kernel_version(const Builtin *builtin, ElemType elem, bool quantized);

/* Each returns whether the `onert` column of builtins.def has the operator: at all, and for `elem`.
 */
bool onert_has_operator(const Builtin *builtin);
bool onert_has_kernel(const Builtin *builtin, ElemType elem);

/* Element types */

enum { NO_TENSOR_TYPE = INT8_MIN };

/* Returns the element type of the code `type`, or ELEM_OPAQUE for resources, variants and unknown
 * codes. */
ElemType decode_tensor_type(Flavor flavor, int64_t type);

/* Returns whether the code `type` has the same meaning in both flavors. */
bool is_shared_tensor_type(int64_t type);

/* Returns the code of `elem`, or NO_TENSOR_TYPE if `flavor` lacks it. */
int encode_tensor_type(Flavor flavor, ElemType elem);

/* The slots of the tables. A union takes two: its tag, then its value. */

/* clang-format off */
enum { MODEL_VERSION, MODEL_CODES, MODEL_SUBGRAPHS, MODEL_DESCRIPTION, MODEL_BUFFERS,
       MODEL_METADATA = 6, MODEL_SIGNATURES };
enum { CODE_BYTE, CODE_CUSTOM_NAME, CODE_VERSION, CODE_WIDE };
enum { SUBGRAPH_TENSORS, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_OPERATORS, SUBGRAPH_NAME,
       SUBGRAPH_CIRCLE_LAYOUT };
enum { TENSOR_SHAPE, TENSOR_TYPE, TENSOR_BUFFER, TENSOR_NAME, TENSOR_QUANTIZATION, TENSOR_VARIABLE,
       TENSOR_SPARSITY, TENSOR_SIGNATURE, TENSOR_HAS_RANK, TENSOR_VARIANTS, TENSOR_EXTERNAL_BUFFER };
enum { QUANTIZATION_MIN, QUANTIZATION_MAX, QUANTIZATION_SCALES, QUANTIZATION_ZERO_POINTS,
       QUANTIZATION_SCHEME_TAG, QUANTIZATION_SCHEME, QUANTIZATION_AXIS };
enum { BLOCKS_SCALES, BLOCKS_ZERO_POINTS, BLOCKS_SIZE, BLOCKS_SHAPE };
enum { SPARSITY_ORDER, SPARSITY_BLOCK_MAP, SPARSITY_LEVELS };
enum { LEVEL_COMPRESSED, LEVEL_SIZE, LEVEL_SEGMENTS_TAG, LEVEL_SEGMENTS, LEVEL_INDICES_TAG,
       LEVEL_INDICES };
enum { VARIANT_SHAPE, VARIANT_TYPE, VARIANT_HAS_RANK };
enum { OPERATOR_CODE, OPERATOR_INPUTS, OPERATOR_OUTPUTS, OPERATOR_OPTIONS_TAG, OPERATOR_OPTIONS,
       OPERATOR_CUSTOM_OPTIONS, OPERATOR_CUSTOM_FORMAT, OPERATOR_MUTATES, OPERATOR_INTERMEDIATES,
       OPERATOR_CUSTOM_OFFSET, OPERATOR_CUSTOM_SIZE, OPERATOR_SECOND_TAG, OPERATOR_SECOND_OPTIONS,
       OPERATOR_SLOTS };
enum { BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE };
enum { METADATA_NAME, METADATA_BUFFER };
enum { SIGNATURE_INPUTS, SIGNATURE_OUTPUTS, SIGNATURE_KEY, SIGNATURE_SUBGRAPH = 4 };
enum { ALIAS_NAME, ALIAS_TENSOR };
/* clang-format on */

/* The value of CODE_BYTE that means that the code is in CODE_WIDE. */
enum { CODE_IS_WIDE = 127 };

#endif
