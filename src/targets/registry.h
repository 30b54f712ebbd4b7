/* The targets that need no profile or plug-in. registry.def has a row for each. */
#ifndef NETFOLD_TARGETS_REGISTRY_H
#define NETFOLD_TARGETS_REGISTRY_H

#include "formats/format.h"

typedef enum TargetRole {
    TARGET_DEFAULT,    /* Used for its format unless --target names a runtime. */
    TARGET_RUNTIME,    /* Replaces the default target. Unsupported nodes are errors. */
    TARGET_ACCELERATOR /* Runs beside the CPU's target, to which unsupported nodes fall back. */
} TargetRole;

/* Fills in `target` for `model`. The options, such as `opset` and `keeps_foreign`, are set already.
 * A runtime receives its format's default target, and an accelerator a copy of the CPU's, so they
 * change only what differs. */
typedef void DescribeTarget(Target *target, Model *model);

#define TARGET(name, format, role, describe, summary) DescribeTarget describe;
#include "targets/registry.def"

typedef struct BuiltinTarget {
    const char *name;
    const Format *format;
    TargetRole role;
    DescribeTarget *describe;
    const char *summary;
} BuiltinTarget;

extern const BuiltinTarget builtin_targets[];
extern const size_t builtin_target_count;

/* Returns the default target of `format`, or NULL if it stores any graph as it is. */
const BuiltinTarget *find_default_target(const Format *format);

/* Fills in `target` as the default target of the format of `builtin`, and then as `builtin`. */
void describe_builtin_target(const BuiltinTarget *builtin, Target *target, Model *model);

#endif
