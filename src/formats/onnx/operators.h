/* Properties of every standard operator, whether or not it has a core op. */
#ifndef NETFOLD_FORMATS_ONNX_OPERATORS_H
#define NETFOLD_FORMATS_ONNX_OPERATORS_H

#include "formats/onnx/schema.h"

/* HammingWindow's coefficients before opset 29, which made them attributes with other defaults. */
#define OLD_HAMMING_ALPHA (25.0F / 46)
#define OLD_HAMMING_BETA (21.0F / 46)

typedef enum OperatorId {
    ONNX_NONE,
#define OPERATOR(name, since, breaks, grows, results) ONNX_##name,
#include "formats/onnx/operators.def"
#undef OPERATOR
    ONNX_COUNT
} OperatorId;

/* operators.def explains the fields. */
typedef struct Operator {
    Str name;
    int since;
    uint64_t breaking_opsets, extending_opsets;
    const char *results;
} Operator;

extern const Operator onnx_operators[ONNX_COUNT];

/* Returns the standard operator `name`, or ONNX_NONE if `opset` has none. */
OperatorId onnx_find_operator(Str name, int opset);

/* Returns the standard operator of the foreign `node` in its model's opset, or ONNX_NONE. */
OperatorId onnx_get_foreign_operator(const Node *node);

/* Returns whether operator `id` may draw random numbers. */
bool onnx_operator_is_random(OperatorId id);

/* Returns whether every node of operator `id` in opset `from` is valid and equivalent in opset
 * `to`. */
bool onnx_operator_is_compatible(OperatorId id, int from, int to);

/* Returns whether ONNX Runtime's CPU provider runs operator `id` in opset `from` but not in opset
 * `to`, although it loads that opset. `from` is 0 for a source of another format. */
bool onnx_operator_loses_kernel(OperatorId id, int from, int to);

/* Returns whether operator `id` takes integers in opset `from` but no longer in opset `to`. */
bool onnx_operator_loses_integers(OperatorId id, int from, int to);

static inline bool onnx_is_default_domain(Str domain)
{
    return !domain.size || str_is(domain, "ai.onnx");
}

#endif
