/* Rules and passes: the two ways to change a graph.
 *
 * A rule matches at one node, its root, builds the replacement and returns it. It changes nothing
 * itself. The rewriter replaces the values, erases dead nodes, infers types again and revisits the
 * neighbours. If the rule declines or the builder fails, the new nodes are erased. */
#ifndef NETFOLD_REWRITE_RULE_H
#define NETFOLD_REWRITE_RULE_H

#include "ops/build.h"
#include "rewrite/target.h"

typedef enum RuleKind {
    /* Optional, and counted by --stop-after. It must reduce a measurable cost. The rewriter rolls
     * back a result with a node that the target does not support, unless that node will fold or
     * replaces an unsupported root of the same op. So a fusion need not query the target. */
    RULE_OPTIMIZE,
    /* Converts a foreign node to core ops. If the target can write the foreign node, the rewriter
     * rolls back a result with an unsupported node. The root may have untyped operands only if the
     * rule has ANY_OPERANDS. */
    RULE_CANONICALIZE,
    /* Converts a core op to simpler ones. Applied only to nodes that the target does not
     * support. */
    RULE_DECOMPOSE,
    /* Required, and applied wherever it matches. */
    RULE_LOWER
} RuleKind;

enum {
    /* Also applied to nodes in a quantized group. The rule must preserve their integer results. */
    KEEPS_QUANTIZED = 1 << 0,
    /* Also applied to nodes with an operand of unknown rank or element type. */
    ANY_OPERANDS = 1 << 1,
    OFF_BY_DEFAULT = 1 << 2,
    /* Its foreign root is synthesized by a reader, and is not an operator of the format. */
    UNLISTED = 1 << 3,
};

typedef struct Rule {
    const char *name; /* The name of its switch, in kebab-case. Rows may share one. */
    const char *summary;
    /* Returns the value that replaces the node's first result, or NULL. */
    Value *(*apply)(Builder *b, Node *node);
    /* The roots: these ops, ops with one of these traits, or this foreign operator. A rule without
     * roots is applied to every core node, and one with OP_FOREIGN to every foreign node. */
    OpId ops[6];
    unsigned traits;
    const char *foreign;
    unsigned flags;
    int argument;     /* For rows that share a function: see get_current_rule(). */
    const void *data; /* Likewise, for rows that need more than a number. */
} Rule;

/* At each node, rules are tried in the order of their sets and rows. */
typedef struct RuleSet {
    const char *name; /* The name of a switch for all its rules. */
    RuleKind kind;
    const Rule *rules;
    size_t count;
    const struct RuleSet *const *parts; /* Optional nested sets, NULL-terminated. */
} RuleSet;

#define RULES(array) .rules = (array), .count = COUNT_OF(array)

/* One step of a phase: either a set of rules, which one worklist applies, or a function. */
struct Pass {
    const char *name, *summary;
    const RuleSet *rules;
    /* Called for each graph, sorted, outer graphs first. It makes each change through
     * rewrite_with_function() or after begin_in_place_rewrite(). */
    void (*run)(Builder *b, Graph *graph);
    RuleKind kind; /* The kind of the rewrites that `run` makes. */
    void *data;    /* User data for `run`: see get_pass_data(). */
    /* For a search that may improve slightly on every run: the maximum number of runs that change
     * the model in one phase. 0 means no limit. */
    int search_budget;
    bool is_required; /* No output can be written without it, so it cannot be disabled. */
};

/* Return the target, the rule being applied, and Pass.data of the running pass. Every function in
 * this header takes the builder that the rewriter passed to the rule or pass. */

const Target *get_target(const Builder *b);
const Rule *get_current_rule(const Builder *b);
void *get_pass_data(const Builder *b);

/* Returns an arena that is released when the pass ends. */
Arena *get_scratch(Builder *b);

/* Returns whether the target supports `node`. */
bool target_supports_node(const Builder *b, const Node *node);

/* Returns whether the target would support a node with this op, attributes and operands. */
bool target_supports_op(Builder *b, OpId op, const Attrs *attrs, Value *const *operands, int count);

/* Records why the rule does not apply, for --trace and error messages, and returns NULL. `reason`
 * must outlive the job. */
Value *decline(Builder *b, const char *reason);

/* Replaces `old` too if the rule succeeds: another result of the root, or a result of a sibling.
 * New nodes keep their uses of `old`. */
void add_replacement(Builder *b, Value *old, Value *replacement);

/* Replaces each result of `node` by the same result of `replacement`, and returns what the rule
 * must return. `node` may have more results if they are unused. */
Value *replace_results(Builder *b, Node *node, Node *replacement);

/* Returns the value by which a rule reports success without a replacement for its first result:
 * after add_replacement() or an in-place rewrite. */
Value *signal_rewritten(Builder *b);

/* Begins an in-place edit, such as to a node's bodies or to a whole region, and counts and reports
 * it as one rewrite. If it returns true, the caller makes its change, which cannot be rolled back;
 * a rule then returns signal_rewritten(). The rewriter erases the nodes that become dead. */
bool begin_in_place_rewrite(Builder *b, Node *node);

/* Refines the type of `value`, such as a foreign node's result, and queues its users for inference.
 * This is not a rewrite, and remains even if the rule then declines. */
void refine_type(Builder *b, Value *value, ElemType elem, const Shape *shape);

/* Calls `apply` at `node` in a transaction, like a rule. For function passes. Returns whether the
 * graph changed. */
bool rewrite_with_function(Builder *b, Node *node,
                           Value *(*apply)(Builder *b, Node *node, void *data), void *data);

/* Applies the first enabled rule of `set` that fires at `node`, ignoring roots and flags. For
 * function passes. Returns whether the graph changed. */
bool rewrite_with_rules(Builder *b, Node *node, const RuleSet *set);

/* Returns whether the model's constants may grow by `bytes` within its budget. */
bool fits_constant_budget(const Builder *b, int64_t bytes);

/* Returns whether one user of `constant` may replace it by a changed copy: it has no other user, or
 * both copies fit the budget. */
bool can_change_constant(const Builder *b, const Value *constant);

#endif
