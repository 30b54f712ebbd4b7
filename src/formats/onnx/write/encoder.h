/* Encoders of core nodes. The row of an op in op_mappings.def names its encoder, which holds both
 * the check of a node and its encoding, so that what the target accepts is what can be written. */
#ifndef NETFOLD_FORMATS_ONNX_WRITE_ENCODER_H
#define NETFOLD_FORMATS_ONNX_WRITE_ENCODER_H

#include "formats/onnx/fields.h"
#include "formats/onnx/types.h"
#include "formats/onnx/write/target.h"
#include "formats/onnx/write/writer.h"
#include "rewrite/match.h"

enum { MAX_FIXED_OPERANDS = 7 }; /* Among the ops that are not variadic. */

/* A node that is being written as the operator `id`. */
typedef struct Encoding {
    Writer *w;
    ProtoWriter *out;
    const Node *node;
    const Attrs *attrs;
    OperatorId id;
    int opset;
    Value *in[MAX_FIXED_OPERANDS]; /* The operands to write. Starts as those of the node. */
} Encoding;

/* What an op needs beyond the operator, types and attributes in its row. Each field may be NULL. */
typedef struct OpEncoder {
    /* Returns why `node` cannot be written in the target's opset, or NULL if it can. */
    const char *(*check)(const Target *target, const Node *node);
    /* Writes further attributes, and edits the operands, of a node that passed the check. */
    void (*encode)(Encoding *e);
    /* Returns the operator that replaces the row's for `node`, or ONNX_NONE. */
    OperatorId (*select)(int opset, const Node *node);
} OpEncoder;

#define WRITE(op, operator, encoder, ...) extern const OpEncoder onnx_##encoder##_encoder;
#include "formats/onnx/op_mappings.def"

/* Checking. Each check returns why a node is unsupported, or NULL. */

/* Returns a reason if `condition` holds and the target's opset is older than `opset`. */
static inline const char *check_opset(const Target *target, bool condition, int opset)
{
    const OnnxTarget *onnx = target->state;
    return condition && target->opset < opset ? onnx->opset_reasons[opset] : NULL;
}

static inline const char *check_that(bool condition, const char *reason)
{
    return condition ? NULL : reason;
}

static inline const char *pick_reason(const char *reason, const char *other_reason)
{
    return reason ? reason : other_reason;
}

static inline bool is_one_of(ElemType elem, ElemSet set)
{
    return (ELEM_BIT(elem) & set) != 0;
}

extern const char onnx_unsupported_type_reason[];

/* Returns the types of data on which the target runs `op`. */
ElemSet onnx_get_kernel_types(const Target *target, OpId op);

/* Checks the type of the data of `node` against the target's opset and ONNX Runtime's kernels. */
const char *onnx_check_types(const Target *target, const Node *node);

/* Encoding */

/* Stores `axes` in `list`, which holds MAX_RANK entries, and returns them. */
Ints onnx_list_axes(AxisSet axes, int64_t *list);

/* Each returns a constant of type `elem`, for an operand that the node does not have. */
Value *onnx_make_filled_parameter(Encoding *e, ElemType elem, const Shape *shape, double number);
Value *onnx_make_vector_parameter(Encoding *e, ElemType elem, Ints numbers);

/* Writes `numbers` as the attribute `name`, or as operand `slot` from opset `operand_since` on. */
void onnx_put_list(Encoding *e, const char *name, Ints numbers, int slot, int operand_since);

/* Each replaces the constant operand `slot` by the attribute `name`. The float may be absent. */
void onnx_move_operand_to_ints(Encoding *e, int slot, const char *name);
void onnx_move_operand_to_float(Encoding *e, int slot, const char *name);

#endif
