/* The graph: nodes that use values and define new ones.
 *
 * - Constants are values without a producer. They belong to the model, so any graph can use them.
 * - A nested graph (a body) has no implicit access to outer values. It captures each explicitly,
 *   as a trailing operand of its node and a trailing input of every body. So use lists are
 * complete.
 * - A graph's outputs are the operands of its `sink`, which is not in the node list.
 * - Edits need not keep the nodes in topological order; graph_sort() restores it.
 *
 * Read the fields freely, but change the structure only through the functions. Everything is
 * allocated in the model's arena. */
#ifndef NETFOLD_IR_GRAPH_H
#define NETFOLD_IR_GRAPH_H

#include "ir/constant.h"
#include "ir/op.h"
#include "ir/shape.h"

typedef struct Model Model;
typedef struct Graph Graph;
typedef struct Node Node;
typedef struct Value Value;

/* Graphs nest at most this deep, which bounds every recursion over them. */
enum { MAX_NESTING = 64 };

/* The maximum number of nodes in a file, with its calls inlined, and created by a conversion. */
enum { MAX_NODES_READ = 2000000, MAX_NODES_CREATED = 64000000 };

/* Integer and bool tensors up to this many elements are tracked symbolically. */
enum { MAX_SYMBOLIC_ELEMENTS = 64 };

/* Bytes that a format keeps for its own writer, under a key such as "onnx.doc_string". Keys may
 * repeat and keep their order. The text form stores them, so they hold no pointers. */
typedef struct Annotation {
    Str key, bytes;
    struct Annotation *next;
} Annotation;

typedef struct Use {
    Node *node;
    int index;
    struct Use *next, **link;
} Use;

struct Value {
    ElemType elem;
    uint32_t id;        /* Dense over the model: index side tables by it. */
    const Shape *shape; /* Interned: one pointer per shape. Never holds DIM_UNKNOWN. */
    Node *producer;     /* NULL for graph inputs and constants. */
    int index;          /* Among the producer's results or the graph's inputs. */
    int use_count;
    Use *uses;
    Constant *constant;
    /* The symbolic elements of a small integer or bool tensor, or NULL. Some may be DIM_UNKNOWN. */
    const Dim *symbolic_data;
    /* A symbolic constant: it has no producer, and its elements are expressions over the input
     * symbols. They become shape arithmetic before the model is written. */
    bool is_symbolic;
    bool is_omitted; /* An optional result that a foreign node does not request. */
    Str name;        /* May be empty or repeat until assign_value_names(). */
    Annotation *annotations;
};

/* An operator in its file format's own representation. */
typedef struct Foreign {
    Str name;    /* With a dialect prefix: "onnx.Conv", "tf.AddV2", "tfl.CONV_2D". */
    Str payload; /* Its attributes in the format's own encoding. */
    enum {
        EFFECT_NONE,    /* Equal nodes give equal results. */
        EFFECT_UNKNOWN, /* Never merged, but dropped if unused. */
        EFFECT_STATE    /* Never merged, dropped, or reordered against another such node. */
    } effect;
} Foreign;

/* How the source executes a node whose operands are dequantized. Unless it is QUANT_NONE, the node
 * and its adjacent quantize and dequantize nodes are a quantized group: one integer kernel, which
 * rules do not split. */
typedef enum { QUANT_NONE, QUANT_INTEGER, QUANT_HYBRID } QuantMode;

/* The node has not been inferred since its operands were last refined. */
enum { MARK_STALE = 1 << 0 };

/* The fields that every traversal reads come first, so that they share a cache line. */
struct Node {
    const Op *op;
    Node *prev, *next;
    Value **in; /* Absent operands are NULL. Every operand that the op names has a slot. */
    Value **out;
    int in_count, out_count;
    int cursor;            /* Private to graph_sort(). */
    uint8_t marks;         /* MARK_STALE and the rewriter's private bits. */
    bool is_left_unfolded; /* It depends only on constants, but was not folded. */
    Graph *graph;          /* NULL once erased. */
    const Attrs *attrs;    /* Interned: equal attributes have one pointer. */
    const Foreign *foreign;
    QuantMode quant_mode;
    uint32_t id; /* Dense over the model. */
    int body_count, capture_count;
    Graph **bodies;
    Use *uses; /* One per operand slot. */
    int in_capacity;
    const char *decline_reason; /* Why a required rule declined, for the error message. */
    Str name;
    Annotation *annotations;
};

/* An input or output of a graph. It keeps its name when its value is replaced. */
typedef struct Port {
    Str name;
    Value *value;         /* Inputs only. For an output, use graph_get_output(). */
    Value *default_value; /* The constant that an optional input has if it is not fed. */
    Annotation *annotations;
} Port;

typedef ARRAY(Port) Ports;
typedef ARRAY(Node *) Nodes;
typedef ARRAY(Value *) Values;

struct Graph {
    Model *model;
    Node *owner; /* The node that this is a body of, or NULL. */
    Ports inputs, outputs;
    Node *first, *last, *sink;
    size_t node_count;
    bool is_sorted; /* No edit since graph_sort(). */
    Str name;
    Annotation *annotations;
};

struct Model {
    Context *cx;
    Arena *arena;
    ARRAY(Graph *) graphs; /* The main graph, then any other top-level graphs. */
    Str dialect;           /* The format of annotations and foreign nodes: "onnx", "tf", "tfl". */
    int opset;             /* The version of that dialect's operators, if it has one. */
    /* An option changed the interface, so the shapes that the file records no longer hold. */
    bool interface_changed;
    bool has_bodies;
    Annotation *annotations;
    Mappings sources; /* Every file that it was read from. */
    DimTable *dims;
    Table shapes, attrs;
    const Shape *unranked;
    uint32_t node_ids, value_ids; /* One more than the highest so far. */
    uint32_t node_limit;          /* The maximum of `node_ids`. */
    int sort_count;               /* The number of sorts performed. */
    int64_t constant_bytes;       /* The total size of the constants that have uses. */
    int64_t constant_budget;      /* The maximum of `constant_bytes` after folding. */
    Table folded;                 /* Folded constants, for deduplication. */
    double folding_work;          /* The work spent so far on constant folding. */
};

#define FOR_NODES(node, graph) for (Node *node = (graph)->first; node; node = node->next)
#define FOR_NODES_REVERSED(node, graph) for (Node *node = (graph)->last; node; node = node->prev)

/* The use list must not change during the loop. Its order is deterministic, but is not the node
 * order. */
#define FOR_USES(use, value) for (const Use *use = (value)->uses; use; use = use->next)

/* Models and graphs */

/* Returns an empty model in `arena`. */
Model *model_new(Arena *arena);

/* Returns an empty graph. Append it to `model->graphs`, or pass it to node_set_bodies(). */
Graph *graph_new(Model *model);

/* Append an input or an output to `graph`. A returned port is valid until the next output is
 * added. */
Value *graph_add_input(Graph *graph, Str name, ElemType elem, const Shape *shape);
Port *graph_add_output(Graph *graph, Str name, Value *value);

/* Gives input `index` a new value, which it returns, and removes its default. The old value keeps
 * its uses. */
Value *graph_replace_input(Graph *graph, size_t index, ElemType elem, const Shape *shape);

/* Remove the port at `index`. An input must have no uses. */
void graph_remove_input(Graph *graph, size_t index);
void graph_remove_output(Graph *graph, size_t index);

static inline Value *graph_get_output(const Graph *graph, size_t index)
{
    return graph->sink->in[index];
}

/* Sorts the nodes topologically, otherwise keeping their order. Fails with NF_INVALID on a
 * cycle. */
void graph_sort(Graph *graph);

/* Calls `visit` for every graph of the model, and then for the bodies that the graph has
 * afterwards. */
void visit_graphs(Model *model, void (*visit)(Graph *graph, void *data), void *data);

/* Nodes */

/* Fails with NF_UNSUPPORTED if `count` more nodes would exceed the model's limit. A reader that
 * knows the count calls it before it decodes the nodes. */
void require_node_capacity(const Model *model, size_t count);

/* Creates a node with untyped results before `next`, or at the end if that is NULL. If `operands`
 * is NULL, all are absent. Readers and the builder call this; rules use the builder. */
Node *node_new(Graph *graph, Node *next, const Op *op, const Attrs *attrs, Value *const *operands,
               int operand_count, int result_count);

/* Edit the operands of `node` and update the use lists. `value` may be NULL for an absent
 * operand. */
void node_set_operand(Node *node, int index, Value *value);
void node_append_operand(Node *node, Value *value);
void node_remove_operand(Node *node, int index);

/* Takes ownership of `bodies`. The last `capture_count` operands and body inputs are the
 * captures. */
void node_set_bodies(Node *node, Graph *const *bodies, int count, int capture_count);

/* Makes a value of the enclosing graph visible in a body, and returns the body's input for it. */
Value *graph_capture(Graph *body, Value *outer);

/* Returns the outer value that `input` of `body` captures, or NULL if it is not a capture. */
Value *get_captured_value(const Graph *body, size_t input);

/* Moves `node` before `next` in `graph`, which may be its own graph. NULL means the end. */
void node_move(Node *node, Graph *graph, Node *next);

/* Removes a node whose results have no uses, with its bodies. Its `next` stays readable. */
void node_erase(Node *node);

/* Returns whether `node`, or a node in its bodies, has EFFECT_STATE. */
bool node_changes_state(const Node *node);

/* Returns whether `node` is a foreign node of `dialect`. */
bool node_has_dialect(const Node *node, Str dialect);

/* Returns whether `node` has no used result and no side effect. */
bool node_is_dead(const Node *node);

static inline bool is_op(const Node *node, OpId id)
{
    return node->op->id == id;
}

/* Returns whether the node's op has any of `traits`. */
static inline bool has_trait(const Node *node, unsigned traits)
{
    return (node->op->traits & traits) != 0;
}

/* Returns the name of `node`, or else that of its first named result. */
Str node_get_name(const Node *node);

/* Identifies the node in a message: `"stem/conv1"`, or `#12 before "logits"` if it has no name. */
const char *node_describe(const Node *node);

/* Returns the op's name followed by node_describe(). */
const char *node_get_label(const Node *node);

/* Returns the name of the foreign operator, or else that of the core op. */
Str node_get_op_name(const Node *node);

/* Values */

/* Returns a value of unknown type without a producer. */
Value *value_new(Model *model);

/* Returns a value for `constant`. `shape` must be static and match its element count. */
Value *value_from_constant(Model *model, Constant *constant, const Shape *shape);

/* Returns the elements of a constant as for Value.symbolic_data, or NULL if they are not
 * tracked. */
const Dim *value_read_symbolic_data(Arena *arena, const Value *value);

/* Returns a constant if all `elements` are constant, else a symbolic constant. Each element must
 * satisfy dim_is_global(). */
Value *value_from_dims(Model *model, ElemType elem, const Shape *shape, const Dim *elements);

/* Replaces the type. Each DIM_UNKNOWN becomes a new local symbol; NULL is an unknown rank. */
void value_set_type(Model *model, Value *value, ElemType elem, const Shape *shape);

/* Merges `elem` and `shape` into the type of `value`, and returns whether it changed. A dimension
 * is replaced only by a more specific one: a constant, then a global expression, then a local
 * one. */
bool value_refine(Model *model, Value *value, ElemType elem, const Shape *shape);

/* Merges `elements`, which may be NULL, into Value.symbolic_data in the same way. Refine the type
 * first. */
bool value_refine_symbolic_data(Model *model, Value *value, const Dim *elements);

/* Returns whether the type of `value` provably differs from `elem` and `shape`. */
bool value_contradicts(const Value *value, ElemType elem, const Shape *shape);

/* Makes every use of `old` a use of `replacement`. */
void value_replace_uses(Value *old, Value *replacement);

static inline int get_rank(const Value *value)
{
    return value->shape->rank;
}

static inline Dim get_dim(const Value *value, int axis)
{
    return value->shape->dims[axis];
}

static inline bool value_is_typed(const Value *value)
{
    return value->elem != ELEM_UNKNOWN && get_rank(value) != RANK_UNKNOWN;
}

/* Returns whether `value` is a constant or a symbolic constant, which any graph can use. */
static inline bool is_model_constant(const Value *value)
{
    return value->constant || value->is_symbolic;
}

/* Returns whether `value` is an output of a graph. */
bool value_is_output(const Value *value);

/* Copies the elements of a constant integer tensor and returns their count. Returns -1 if `value`
 * is NULL, is not such a constant, or has more than `capacity` elements. */
int value_get_ints(const Value *value, int64_t *numbers, int capacity);

/* Returns whether `value` is a constant whose elements are all equal, and stores that `number`. */
bool value_get_uniform(const Value *value, double *number);

/* Annotations */

/* Appends an annotation that borrows `key` and `bytes` to `list`. */
void annotation_add(Model *model, Annotation **list, Str key, Str bytes);

/* Returns the first annotation with `key`, or NULL. Pass its `next` to find more. */
const Annotation *annotation_find(const Annotation *list, Str key);

/* Gives every value a name that is unique across all graphs, for formats that link by name. Inputs
 * and outputs of top-level graphs get their ports' names, and captures get their outer values'
 * names. */
void assign_value_names(Model *model);

#endif
