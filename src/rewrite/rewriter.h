/* The rewriter's state. Only the files of this directory include this header. */
#ifndef NETFOLD_REWRITE_REWRITER_H
#define NETFOLD_REWRITE_REWRITER_H

#include "rewrite/phase.h"

/* Bits of Node.marks, in addition to MARK_STALE. */
enum {
    MARK_QUEUED = 1 << 1,
    MARK_BODIES_PENDING = 1 << 2, /* The current sweep has not visited its bodies yet. */
    MARK_LIVE = 1 << 3            /* It produces a replacement of the current rewrite. */
};

/* The high bits of Node.marks count the decompositions that produced the node. Within the search
 * budget, optimizations and decompositions may alternate on an unsupported node to find a supported
 * form. Spending it is not an error: the node is then decomposed or reported as unsupported. */
enum { DEPTH_SHIFT = 4, DECOMPOSITION_SEARCH_BUDGET = 15 };

typedef struct Replacement {
    Value *old, *replacement;
} Replacement;

/* The current rewrite. */
typedef struct RewriteTransaction {
    const char *name;
    const Rule *rule; /* NULL in a function pass. */
    RuleKind kind;
    Node *root;
    uint32_t first_node_id, first_value_id; /* This id and all higher ones are new. */
    bool is_in_place;
    Node *root_prev; /* The root's `prev` when the in-place edit began. */
} RewriteTransaction;

typedef struct Subscriber {
    Listener *listener;
    void *data;
} Subscriber;

/* The state of convergence.c for one phase. */
typedef struct CycleDetector {
    int64_t work, budget;
    int64_t next_sample;   /* The `work` at which the next fingerprint is due. */
    uint64_t sample_count; /* At each power of two, the sample becomes the saved state. */
    uint64_t saved_hash;
    ARRAY(const char *) rule_names; /* The distinct rules applied since the saved state. */
} CycleDetector;

struct Rewriter {
    Builder builder; /* Passed to every rule and pass. */
    RewriteSettings settings;
    ARRAY(Subscriber) subscribers;
    Arena scratch;

    const Pass *pass;
    RewriteTransaction transaction;
    ARRAY(Replacement) replacements;
    Nodes worklist, dead_worklist;
    bool has_worklist;        /* A worklist is running. */
    bool is_probing;          /* The worklist stops at the first change. */
    bool may_have_dead_nodes; /* An in-place rewrite may have left dead nodes. */
    int64_t optimization_count;
    int64_t change_count; /* Counts rewrites and type refinements. */
    int64_t sorted_at;    /* `change_count` when the graphs were last sorted. */
    Value success_marker; /* Its address is the result of signal_rewritten(). */

    CycleDetector detector;
    uint64_t search_run_count; /* The runs that passes have charged to their search budgets. */
    bool has_diverged; /* The rules failed to converge once, so optimizations are disabled. */
};

/* Returns whether a failure only means that the rule does not apply. */
static inline bool is_recoverable_status(NfStatus status)
{
    return status == NF_INVALID || status == NF_UNSUPPORTED;
}

/* The enabled rules of a set, indexed by root op. */
typedef struct RuleIndex RuleIndex;

RuleIndex *rule_index_new(Arena *arena, const RuleSwitches *switches, const RuleSet *set);

/* Returns the enabled rules whose root matches `node`, in order. */
const RuleChoices *rule_index_find(RuleIndex *index, const Node *node);

/* Runs one sweep of the worklist over `graph` and its bodies. */
void apply_rules(Rewriter *rewriter, RuleIndex *index, Graph *graph);

void emit_event(const Rewriter *rewriter, Event event);

/* Gives the cycle detector a full work budget, which is linear in the size of the model. */
void reset_cycle_detector(Rewriter *rewriter);

/* Charge the work budget for one rewrite by the rule or pass `name`, or for one run of a pass. If
 * the budget is exhausted, they report it as run_phase() describes. */
void charge_rewrite(Rewriter *rewriter, const char *name);
void charge_pass_run(Rewriter *rewriter);

/* Reports it in the same way if the model has returned to an earlier state. Call it only between
 * rewrites. */
void detect_cycle(Rewriter *rewriter);

/* Returns why the target does not support a core node, or NULL if it does. */
const char *query_unsupported_reason(const Builder *b, const Node *node);

/* Erases the nodes that `b` has built, except the first `keep_count`. */
void erase_built_nodes(Builder *b, size_t keep_count);

/* Returns false after --stop-after's count is reached or the rules have failed to converge. */
bool can_optimize(const Rewriter *rewriter);
void enqueue_node(Rewriter *rewriter, Node *node);

/* Marks the users of the node's results as stale and queues them. */
void enqueue_users(Rewriter *rewriter, const Node *node);

/* Erases `node` if it is dead, and then every producer that becomes dead. */
void erase_if_dead(Rewriter *rewriter, Node *node);

/* Start, finish or abandon a rewrite. finish_rewrite() takes the rule's result and returns whether
 * the graph changed. abandon_rewrite() handles the failure that ended the rule. */
void begin_rewrite(Rewriter *rewriter, Node *root, const char *name, RuleKind kind,
                   const Rule *rule);
bool finish_rewrite(Rewriter *rewriter, Value *result);
void abandon_rewrite(Rewriter *rewriter, NfStatus status);

#endif
