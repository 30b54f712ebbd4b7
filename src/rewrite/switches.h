/* Rule switches: which rules and passes are enabled for one job. */
#ifndef NETFOLD_REWRITE_SWITCHES_H
#define NETFOLD_REWRITE_SWITCHES_H

#include "rewrite/rule.h"

/* The source of a setting. A later enumerator overrides an earlier one. For the same origin, the
 * setting of a rule overrides that of its set. */
typedef enum { SWITCH_DEFAULT, SWITCH_TARGET, SWITCH_ENVIRONMENT, SWITCH_CALLER } SwitchOrigin;

typedef struct RuleSwitch {
    SwitchOrigin origin;
    bool is_enabled;
} RuleSwitch;

typedef struct RuleSwitches {
    Table settings;
    bool is_exclusive; /* Optimizations are disabled unless the caller enabled them. */
} RuleSwitches;

/* Returns the default switches of `target`. */
RuleSwitches switches_from_target(Arena *arena, const Target *target);

/* Sets the switch `name`, unless it was set from an origin of higher priority. */
void switches_set(RuleSwitches *switches, Str name, RuleSwitch setting);

bool is_pass_enabled(const RuleSwitches *switches, const Pass *pass);

typedef struct RuleChoice {
    const Rule *rule;
    const RuleSet *set;
    bool is_enabled;
} RuleChoice;

typedef ARRAY(RuleChoice) RuleChoices;

/* Returns every rule of `set` and of its parts, in order, with whether it is enabled. */
RuleChoices list_rule_choices(Arena *arena, const RuleSwitches *switches, const RuleSet *set);

#endif
