#include "targets/registry.h"

const BuiltinTarget builtin_targets[] = {
#define TARGET(name, format, role, describe, summary) \
    {name, &(format), TARGET_##role, describe, summary},
#include "targets/registry.def"
};

const size_t builtin_target_count = COUNT_OF(builtin_targets);

const BuiltinTarget *find_default_target(const Format *format)
{
    for (size_t i = 0; i < builtin_target_count; i++)
        if (builtin_targets[i].format == format && builtin_targets[i].role == TARGET_DEFAULT)
            return &builtin_targets[i];
    return NULL;
}

void describe_builtin_target(const BuiltinTarget *builtin, Target *target, Model *model)
{
    target->name = builtin->name;
    if (builtin->role != TARGET_DEFAULT)
        find_default_target(builtin->format)->describe(target, model);
    builtin->describe(target, model);
}
