/* The back-end interface of netfold. docs/plugins.md explains an example.
 *
 * A plug-in is a shared library that exports netfold_backend(). It does not link to netfold: it
 * calls the functions of the NfHost that each of its callbacks receives. No host function unwinds
 * through the plug-in. A job calls a back end from one thread, but several jobs can run
 * concurrently, so keep all state in NfHost.state.
 *
 * Ops, attributes and element types use the syntax of the text form: "conv", "strides=[2,2]",
 * "f32". An op that a back end defines is prefixed with its name and a dot: "npu.AddRelu". */
#ifndef NETFOLD_BACKEND_H
#define NETFOLD_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Within one version, members are only appended to structures, and a zero member selects the
 * earlier behaviour. So a plug-in keeps working with later releases. */
#define NF_BACKEND_VERSION 1

/* Handles are valid until the hook or rule that obtained them returns. */
typedef struct NfNode NfNode;
typedef struct NfValue NfValue;

/* Borrowed bytes, not NUL-terminated. */
typedef struct NfText {
    const char *data;
    size_t size;
} NfText;

/* A snapshot of a graph or a partition at the start of the hook, in topological order. A node that
 * a rewrite has since removed has an empty op and no operands or results. */
typedef struct NfGraph {
    NfNode *const *nodes;
    NfValue *const *inputs, *const *outputs;
    size_t node_count, input_count, output_count;
} NfGraph;

/* The schedule of a partition. Partitions are numbered in topological order. */
typedef struct NfRun {
    int partition, partition_count;
    int stream, stream_count;
    const int *waits; /* The partitions on other streams whose events it waits for. */
    size_t wait_count;
    bool signals;          /* Some partition waits for its event. */
    uint64_t peak_bytes;   /* Peak activation memory; a dynamic size counts as 1. */
    uint64_t weight_bytes; /* The total size of its constants. */
} NfRun;

/* The result type of a back-end op: the type of `like`, overridden by the other members that are
 * set. */
typedef struct NfType {
    const NfValue *like;
    const char *elem;
    const int64_t *sizes;
    int rank;
} NfType;

enum { NF_UNKNOWN = -1 };

typedef struct NfHost NfHost;

struct NfHost {
    void *state; /* The back end's private state; initially NULL. */

    /* Returns the value of --target-option KEY=VALUE, or NULL. An option that no back end has read
     * by the end of `initialize` is an error. */
    const char *(*option)(NfHost *host, const char *key);

    /* Adds a line to the summary. */
    void (*note)(NfHost *host, const char *text);

    /* Nodes. These return NULL, zero or empty text for a NULL node or an index out of range. */

    NfText (*op)(const NfNode *node);
    bool (*is)(const NfNode *node, const char *op);
    NfText (*node_name)(const NfNode *node);
    int (*operand_count)(const NfNode *node);
    NfValue *(*operand)(const NfNode *node, int index); /* NULL if it is omitted. */
    int (*result_count)(const NfNode *node);
    NfValue *(*result)(const NfNode *node, int index);

    /* Copies at most `capacity` numbers of an attribute and returns its total count. */
    int (*attribute)(const NfNode *node, const char *name, double *numbers, int capacity);

    /* Returns an enumeration or text attribute, such as `layout`. For a back-end op, "options"
     * returns the bytes that were passed to `build_own`. */
    NfText (*attribute_text)(const NfNode *node, const char *name);

    /* Returns the element type that the node computes in. Inside a quantized group it is the
     * integer type, although the operands are the float results of `dequantize` nodes. */
    const char *(*kernel_elem)(const NfNode *node);

    /* Returns whether this back end is the cheapest that supports `node`. Do not call it in
     * `rejects`. */
    bool (*takes)(NfHost *host, const NfNode *node);

    /* Values. These also accept NULL. */

    NfText (*value_name)(const NfValue *value);
    const char *(*elem)(const NfValue *value);
    int (*rank)(const NfValue *value);               /* May be NF_UNKNOWN. */
    int64_t (*size)(const NfValue *value, int axis); /* NF_UNKNOWN if it is dynamic. */
    int64_t (*bytes)(const NfValue *value);          /* NF_UNKNOWN if any size is dynamic. */
    NfNode *(*producer)(const NfValue *value);       /* NULL for inputs and constants. */
    int (*use_count)(const NfValue *value);
    NfNode *(*user)(const NfValue *value, int index); /* NULL for a graph output. */
    bool (*is_constant)(const NfValue *value);

    /* Copies the elements of `constant`. Returns false unless their size is exactly `bytes`. */
    bool (*read)(NfHost *host, const NfValue *constant, void *to, size_t bytes);

    /* Building, only inside a rule. These infer the node's types and return its first result. After
     * one of them fails, all calls return NULL and the rule is declined with the cause, so a rule
     * does not need to check for errors. */

    NfValue *(*build)(NfHost *host, const char *op, const char *attributes,
                      NfValue *const *operands, int operand_count, int result_count);

    /* Builds a node with the op, attributes and operand count of `node`. */
    NfValue *(*build_like)(NfHost *host, const NfNode *node, NfValue *const *operands);

    /* Builds an op of this back end, which must have no side effects. `name` has no prefix. It is
     * written as a custom operator that stores `options`. */
    NfValue *(*build_own)(NfHost *host, const char *name, NfText options, NfValue *const *operands,
                          int operand_count, const NfType *results, int result_count);

    /* Builds a constant from a copy of `data`. */
    NfValue *(*constant)(NfHost *host, const char *elem, const int64_t *sizes, int rank,
                         const void *data);

    /* Also replaces `old`, such as a second result, if the rule succeeds. */
    void (*replace)(NfHost *host, NfValue *old, NfValue *replacement);

    /* Returns NULL. --trace prints `reason` as the reason that the rule did not apply. */
    NfValue *(*decline)(NfHost *host, const char *reason);

    /* Rewriting, inside any graph hook except `stream`: tries the back end's `rule` on `node` and
     * returns whether it applied. */
    bool (*apply)(NfHost *host, const char *rule, NfNode *node);
};

typedef enum NfRuleKind {
    /* Tried on every node after legalization, together with the built-in rules. */
    NF_RULE_OPTIMIZE,
    /* Tried on nodes that no accelerator supports; kept if all resulting nodes are supported. */
    NF_RULE_DECOMPOSE,
    /* Tried where a hook applies it. */
    NF_RULE_HOOK_OPTIONAL,
    /* Like the previous kind, but required for correctness: --stop-after and --only do not disable
     * it. */
    NF_RULE_HOOK_NEEDED
} NfRuleKind;

typedef struct NfRule {
    const char *name; /* For --trace, --disable and `netfold passes`. */
    const char *summary;
    NfRuleKind kind;
    const char *op; /* The only op to try it on, or NULL for any. */

    /* Builds and returns the replacement of the node's first result, or returns NULL. New nodes
     * keep their uses of that result. Unused new nodes are removed. */
    NfValue *(*apply)(NfHost *host, NfNode *node);
} NfRule;

typedef enum NfScope {
    NF_SCOPE_ENGINE, /* It runs the nodes that it supports. */
    NF_SCOPE_GRAPH   /* It only rewrites, and gets no partitions. */
} NfScope;

typedef enum NfLayout { NF_ANY_LAYOUT, NF_CHANNELS_FIRST, NF_CHANNELS_LAST } NfLayout;

/* Returns NULL, or an error message that fails the job. netfold copies the message immediately. */
typedef const char *NfGraphHook(NfHost *host, const NfGraph *graph);

/* Only the header and the name are required, and `rejects` for an engine. */
typedef struct NfBackend {
    uint32_t version, backend_size, rule_size, host_size; /* NF_BACKEND_HEADER */

    const char *name; /* Lowercase letters, digits, - and _. */
    const char *summary;
    NfScope scope;
    int cost;        /* Among the engines that support a node, the cheapest gets it. */
    int streams;     /* How many partitions it can run at once; 0 for the default. */
    int max_rank;    /* The maximum rank of any operand or result; 0 for no limit. */
    NfLayout layout; /* The layout of convolutions and pools. */
    const NfRule *rules;
    size_t rule_count;

    /* These return NULL or an error message. `finalize` is called if and only if `initialize`
     * succeeded, even after a failure. */
    const char *(*initialize)(NfHost *host);
    const char *(*finalize)(NfHost *host);

    /* Returns NULL if the engine supports `node`, or else the reason. It is also called for
     * candidate nodes that are not in the graph, so inspect only the node, its operands and its
     * results. */
    const char *(*rejects)(NfHost *host, const NfNode *node);

    /* In the order of their calls. */
    NfGraphHook *prepare;            /* The model is in core ops, and not yet optimized. */
    NfGraphHook *original;           /* It is optimized, and nothing is decomposed. */
    NfGraphHook *insert_conversions; /* It is legalized; `takes` shows the boundaries. */
    NfGraphHook *fused;              /* Once for each of this engine's partitions. */
    NfGraphHook *whole;              /* Once for the graph of all partitions. */

    /* Once for each of this engine's final partitions, which can no longer change. */
    const char *(*stream)(NfHost *host, const NfGraph *partition, const NfRun *run);
} NfBackend;

/* The first item of an NfBackend initializer. */
#define NF_BACKEND_HEADER                                                                          \
    .version = NF_BACKEND_VERSION, .backend_size = sizeof(NfBackend), .rule_size = sizeof(NfRule), \
    .host_size = sizeof(NfHost)

/* The entry point of a plug-in. The table must stay valid while the library is loaded. */
__attribute__((visibility("default"))) const NfBackend *netfold_backend(void);

#ifdef __cplusplus
}
#endif

#endif
