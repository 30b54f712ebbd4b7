/* The state of compiling one model for one target. */
#ifndef NETFOLD_PIPELINE_COMPILATION_H
#define NETFOLD_PIPELINE_COMPILATION_H

#include "backend/placement.h"
#include "pipeline/load.h"

typedef struct Compilation {
    Session *session;
    Model *model;
    const Format *format; /* The output format; NULL if nothing is written. */
    Target target;
    bool has_target;   /* If false, `target` supports all ops and layouts. */
    RuleSet canonical; /* The source's import rules and the folding rules. */
    RuleSwitches switches;
    RewriteSettings settings;
    Rewriter *rewriter;
    Backends backends;
    const Placement *placement; /* Before lowering; NULL without accelerators or --split. */
    Graph **partition_graphs;   /* With --split, a copy of each partition, not yet lowered. */
    Str separate_outputs;       /* See QuantizeSettings. */
} Compilation;

/* Creates a compilation and selects its target and rule switches. The caller can then add listeners
 * to its rewriter. */
Compilation *compilation_new(Session *session, Model *model, const Format *format);

/* Runs the NULL-terminated `passes` as the phase `name`. Returns whether the model changed. */
bool run_passes(Compilation *compilation, const char *name, Strategy strategy,
                const Pass *const *passes);

/* Limits how much folding may increase the size of the constants from now on. */
void set_constant_budget(Model *model);

/* Calls `stages` and prefixes the message of any failure with `label`. */
void run_stages_with_label(Compilation *compilation, void (*stages)(Compilation *),
                           const char *label);

#endif
