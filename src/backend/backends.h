/* The back ends of one compilation. The CPU engine represents the output format
 * and runs the nodes that no accelerator supports. */
#ifndef NETFOLD_BACKEND_BACKENDS_H
#define NETFOLD_BACKEND_BACKENDS_H

#include "backend/engine.h"
#include "rewrite/phase.h"

typedef ARRAY(Engine *) Engines;

struct Backends {
    Model *model;
    Rewriter *rewriter;
    Engines all;          /* Cheapest first, without the CPU. */
    Engines accelerators; /* The subset that runs nodes. */
    Engine *cpu;
    Strs options;      /* KEY=VALUE */
    Strs queried_keys; /* The option keys that back ends have read. */
    /* Called before each hook. */
    void (*on_hook)(void *data, const char *hook, const char *backend);
    void *on_hook_data;
};

/* Adds `engine`. Fails with NF_USAGE if another back end has its name. */
void backends_add(Backends *backends, Engine *engine);

/* Returns the value of the last --target-option with `key`, or NULL. */
const char *backends_get_option(Backends *backends, Str key);

/* Returns the rules of `kind` from all back ends. */
RuleSet backends_get_rules(const Backends *backends, NfRuleKind kind);

/* Returns the back end that defines the op of `node`, or NULL. */
Engine *find_owning_engine(const Backends *backends, const Node *node);

/* Returns the cheapest accelerator that supports `node`, or else the CPU. */
Engine *select_engine(const Backends *backends, const Node *node);

/* Converts plug-in ops to the format's custom operators. Its data is the Backends. */
extern const Pass custom_operators_pass;

#endif
