/* Phases: running a list of passes over a model, and reporting events to listeners. */
#ifndef NETFOLD_REWRITE_PHASE_H
#define NETFOLD_REWRITE_PHASE_H

#include "rewrite/switches.h"

typedef enum Strategy {
    SATURATE, /* Repeat the list of passes until none changes the model. */
    RESTART,  /* Restart at the first pass after each change, so the order is a priority. */
    ONCE,     /* Run each pass once. */
    PROBE     /* Like ONCE, but rules stop at their first change. Tests whether any applies. */
} Strategy;

typedef struct Phase {
    const char *name;
    Strategy strategy;
    const Pass *const *passes; /* NULL-terminated. */
} Phase;

typedef enum EventKind {
    EVENT_PHASE_BEGIN,
    EVENT_PHASE_END,
    EVENT_PASS_BEGIN,
    EVENT_PASS_END,
    EVENT_REWRITE, /* Sent before the node is replaced. */
    EVENT_DECLINE
} EventKind;

typedef struct Event {
    EventKind kind;
    const char *name;   /* The name of the phase, pass or rule. */
    const Node *node;   /* The root of the rule. */
    int64_t number;     /* The 1-based index of an optimization; 0 for other rewrites. */
    bool changed;       /* At the end of a phase or pass. */
    const char *reason; /* Why a rule declined. */
} Event;

typedef void Listener(void *data, const Event *event);

typedef struct RewriteSettings {
    const Target *target;
    const RuleSwitches *switches;
    int64_t stop_after; /* The maximum number of optimizations; negative for no limit. */
    bool check;         /* Run the checker after each pass, and fail if rules do not converge. */
    const RuleSet *canonicalize_rules; /* The rules that convert foreign nodes to core ops. */
} RewriteSettings;

/* The state of rewriting one model, shared by all its phases. */
typedef struct Rewriter Rewriter;

/* Returns a rewriter that lives in the model's arena. */
Rewriter *rewriter_new(Model *model, RewriteSettings settings);

/* Registers `listener`, which is then called with `data` for every event. */
void rewriter_add_listener(Rewriter *rewriter, Listener *listener, void *data);

/* Sets the target for the following phases. */
void rewriter_set_target(Rewriter *rewriter, const Target *target);

/* Runs `phase`, leaves every graph sorted, and returns whether the model changed. If the rules do
 * not converge, it names them in a note and disables optimizations. It fails with NF_INTERNAL
 * instead if that happens again or RewriteSettings.check is set. Fails with NF_USAGE if a required
 * pass is disabled. */
bool run_phase(Rewriter *rewriter, const Phase *phase);

/* Removes the nodes that no output depends on. */
extern const Pass dead_code_pass;

#endif
