/* A loaded back end: a plug-in, a profile or a built-in target, each behind an NfBackend table. */
#ifndef NETFOLD_BACKEND_ENGINE_H
#define NETFOLD_BACKEND_ENGINE_H

#include "netfold/backend.h"
#include "rewrite/rule.h"

enum { MAX_STREAMS = 64 };

typedef struct Backends Backends;
typedef struct Engine Engine;

/* A back end's rule, adapted for the rewriter. */
typedef struct EngineRule {
    Rule rule;   /* Must be first: the current rule is cast to EngineRule. */
    RuleSet set; /* Contains only this rule. */
    NfRule plugin_rule;
    Engine *engine;
} EngineRule;

struct Engine {
    NfHost host; /* Must be first: host functions cast it to Engine. */
    NfBackend table;
    Arena *arena;
    Backends *backends;
    EngineRule *rules;
    bool initialized;

    Builder *hook;       /* Set while a hook that can rewrite runs. */
    Builder *rule;       /* Set while a rule runs. */
    NfStatus status;     /* The status of the first host function that failed. */
    const char *failure; /* The message of that failure. */
};

/* Returns whether `name` is a non-empty string of lowercase letters, digits, - and _. */
bool is_engine_name(const char *name);

/* Creates an engine from `table`. Fails with NF_INVALID if the table is invalid or incompatible. */
Engine *engine_new(Arena *arena, const NfBackend *table, void *state);

/* Returns an engine that supports the same nodes as `target`, which it borrows. */
Engine *engine_from_target(Arena *arena, const Target *target, const char *name);

/* Loads a plug-in, which stays loaded until the context is freed. Error messages name `path`. */
Engine *engine_load(Arena *arena, const char *path);

/* Returns whether `engine` defines the op of `node`. */
bool engine_owns_node(const Engine *engine, const Node *node);

/* Returns NULL if `engine` supports `node` and its bodies, or else the reason, which is valid until
 * the next call. */
const char *engine_check_node(Engine *engine, const Node *node);

/* Clears and rethrows the failure that a host function stored, if any. */
void engine_rethrow_failure(Engine *engine);

/* Returns the element type that `node` computes in. In a quantized group it is the integer type. */
ElemType get_compute_elem(const Node *node);

#endif
