/* A target: what rules may query about the runtime that will execute the model. */
#ifndef NETFOLD_REWRITE_TARGET_H
#define NETFOLD_REWRITE_TARGET_H

#include "ir/graph.h"

typedef struct Target Target;
typedef struct Pass Pass;

typedef enum IntegerKernel { NO_INTEGER_KERNEL, KERNEL_RESCALES, KERNEL_KEEPS_SCALE } IntegerKernel;

typedef enum QuantScheme {
    SCHEME_NONE,
    SCHEME_WEIGHTS, /* Weights are int8, with a scale per channel. */
    SCHEME_INT8,    /* Activations are int8 too, with a scale per tensor. */
} QuantScheme;

struct Target {
    const char *name;

    /* Returns NULL if the target supports the core node, else the reason. It examines the op,
     * attributes, types, ranks and which operands are constant, but never `layout` and `filter`,
     * which the fields below specify. A symbolic constant counts as non-constant. With
     * `keeps_foreign` it is also called for the source's foreign nodes. */
    const char *(*get_unsupported_reason)(const Target *target, const Node *node);

    /* The `layout` of every op that has one. */
    Layout layout;

    /* Returns the `filter` that a convolution must have. NULL means the identity. */
    Perm (*get_filter_order)(const Target *target, const Node *node);

    /* Returns whether a relu or clip after this node is fused at no cost. NULL means never. */
    bool (*can_fuse_activation)(const Target *target, const Node *node);

    /* Returns whether the kernel for this node is slower than its decomposition, or fails on
     * operands that the decomposition accepts. Fusions and layout changes do not create such a
     * node. NULL means never. */
    bool (*is_slow)(const Target *target, const Node *node);

    /* Returns how this float node would run on 8-bit operands. NULL means KERNEL_RESCALES. */
    IntegerKernel (*get_integer_kernel)(const Target *target, const Node *node);

    /* Returns the element type that an integer kernel requires for its data. NULL means any. */
    ElemType (*get_kernel_elem)(const Target *target, const Node *node);

    /* Set before optimizing: what the pipeline will quantize. */
    QuantScheme quant_scheme;

    /* Set before optimizing: the outputs will be quantized to i16. */
    bool has_int16_outputs;

    /* The maximum rank of a data movement op. */
    int max_rank;

    /* The element type of shape arithmetic. ELEM_UNKNOWN means i64. */
    ElemType dim_elem;

    /* The version of the operators to write, for formats that have one. */
    int opset;

    /* Selects among formats that share one writer. */
    int flavor;

    /* Whether the source's foreign nodes can be written. */
    bool keeps_foreign;

    /* The graph is only evaluated, so it may contain nodes that no rule expects. */
    bool only_evaluates;

    /* The rules, rule sets and passes whose default it overrides. `disabled` takes precedence. */
    Strs disabled, enabled;

    /* Optional NULL-terminated passes between optimizing and legalizing. They may build typed
     * foreign nodes whose names start with `fused_prefix`; the shared rules run again
     * afterwards. */
    const Pass *const *fusing;
    const char *fused_prefix;

    /* The final passes, NULL-terminated. They receive a fully supported graph, and no shared rule
     * runs after them, so they may fuse and lower into foreign nodes. */
    const Pass *const *lowering;

    /* Optional passes that run after the duplicate nodes from lowering have been merged. */
    const Pass *const *finishing;

    /* Whether operators are ordered to minimize peak memory. */
    bool orders_for_memory;

    /* Whether every dimension of the model must be static. */
    bool needs_static_shapes;

    /* Encodes a plug-in's op as a custom operator. NULL if the format has none. */
    Foreign (*make_custom_operator)(Model *model, Str domain, Str name, Str options);

    void *state;
};

static inline bool target_can_fuse_activation(const Target *target, const Node *node)
{
    return target->can_fuse_activation && target->can_fuse_activation(target, node);
}

static inline bool target_is_slow(const Target *target, const Node *node)
{
    return target->is_slow && target->is_slow(target, node);
}

static inline ElemType target_get_dim_elem(const Target *target)
{
    return target->dim_elem != ELEM_UNKNOWN ? target->dim_elem : ELEM_I64;
}

/* Returns whether a foreign node of the source can be written unchanged. */
static inline bool can_pass_through(const Target *target, const Node *node)
{
    return target->keeps_foreign && !target->get_unsupported_reason(target, node);
}

/* Each adds the rule, rule set or pass `name` to those that the target disables or enables. */
static inline void target_disable(Target *target, Arena *arena, const char *name)
{
    PUSH(arena, target->disabled, str_from(name));
}

static inline void target_enable(Target *target, Arena *arena, const char *name)
{
    PUSH(arena, target->enabled, str_from(name));
}

static inline IntegerKernel target_get_integer_kernel(const Target *target, const Node *node)
{
    return target->get_integer_kernel ? target->get_integer_kernel(target, node) : KERNEL_RESCALES;
}

#endif
