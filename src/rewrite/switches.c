#include "rewrite/switches.h"

void switches_set(RuleSwitches *switches, Str name, RuleSwitch setting)
{
    void **slot = map_get_slot(&switches->settings, name);
    const RuleSwitch *earlier = *slot;
    if (!earlier || earlier->origin <= setting.origin)
        *slot = arena_copy(switches->settings.arena, &setting, 1, sizeof setting);
}

RuleSwitches switches_from_target(Arena *arena, const Target *target)
{
    RuleSwitches switches = {.settings.arena = arena};
    FOR_EACH (name, target->enabled)
        switches_set(&switches, *name, (RuleSwitch){SWITCH_TARGET, true});
    FOR_EACH (name, target->disabled)
        switches_set(&switches, *name, (RuleSwitch){SWITCH_TARGET, false});
    return switches;
}

static RuleSwitch resolve_switch(const RuleSwitches *switches, RuleSwitch inherited,
                                 const char *name)
{
    const RuleSwitch *named =
        name && switches->settings.count ? map_get(&switches->settings, str_from(name)) : NULL;
    return named && named->origin >= inherited.origin ? *named : inherited;
}

static bool is_switch_enabled(const RuleSwitches *switches, RuleSwitch setting, RuleKind kind)
{
    return setting.is_enabled &&
           !(switches->is_exclusive && kind == RULE_OPTIMIZE && setting.origin != SWITCH_CALLER);
}

bool is_pass_enabled(const RuleSwitches *switches, const Pass *pass)
{
    RuleSwitch setting = resolve_switch(switches, (RuleSwitch){SWITCH_DEFAULT, true}, pass->name);
    /* A rule pass is enabled unless it is disabled by name. Each of its rules has its own
     * switch. */
    return pass->rules ? setting.is_enabled : is_switch_enabled(switches, setting, pass->kind);
}

static void append_choices(Arena *arena, RuleChoices *choices, const RuleSwitches *switches,
                           const RuleSet *set, RuleSwitch inherited)
{
    RuleSwitch shared = resolve_switch(switches, inherited, set->name);
    for (size_t i = 0; i < set->count; i++) {
        const Rule *rule = &set->rules[i];
        RuleSwitch setting = resolve_switch(switches, shared, rule->name);
        if (setting.origin == SWITCH_DEFAULT && (rule->flags & OFF_BY_DEFAULT))
            setting.is_enabled = false;
        PUSH(arena, *choices,
             (RuleChoice){rule, set, is_switch_enabled(switches, setting, set->kind)});
    }
    for (const RuleSet *const *part = set->parts; part && *part; part++)
        append_choices(arena, choices, switches, *part, shared);
}

RuleChoices list_rule_choices(Arena *arena, const RuleSwitches *switches, const RuleSet *set)
{
    RuleChoices choices = {0};
    append_choices(arena, &choices, switches, set, (RuleSwitch){SWITCH_DEFAULT, true});
    return choices;
}
