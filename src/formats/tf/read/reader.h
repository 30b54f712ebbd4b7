/* Converts the definitions of a program to nodes, on demand.
 *
 * Requesting a tensor creates its node immediately and queues its operands. So only the
 * dependencies of the outputs are read, without recursion along the graph. A definition becomes one
 * node in each scope that requests it. */
#ifndef NETFOLD_FORMATS_TF_READ_READER_H
#define NETFOLD_FORMATS_TF_READ_READER_H

#include "formats/format.h"
#include "formats/tf/read/program.h"

/* One instantiation of a function's definitions: the main graph, a call, a branch, or a part of a
 * loop. */
typedef struct Scope {
    Graph *graph;        /* Receives its nodes. */
    const Guard *guard;  /* The guard of its definitions. */
    struct Scope *outer; /* Holds the definitions with shallower guards. */
    Str prefix;          /* The prefix of its node names. */
    int call_depth;      /* The number of enclosing calls. */
    Table results;       /* The values of each definition so far, by its name. */
    /* Set in the scope that computes this variable's initial value from its saved one. */
    Str initialized_variable;
} Scope;

/* What a SavedModel's main op does to a variable after it has been restored. */
typedef struct Initialization {
    Ref value; /* The tensor of the graph that it assigns. Its `def` is NULL for anything else. */
} Initialization;

/* An operand that is still to be connected. Without a node, the source only has to be read. */
typedef struct Link {
    Node *node;
    int operand;
    Scope *scope;
    Ref source;
} Link;

typedef struct Reader {
    Context *cx;
    Arena *arena;
    Model *model;
    Program *program;
    const Mapping *mapping; /* The mapping that holds the program, or NULL. */
    Scope *root;
    ARRAY(Link) links;
    Table inputs;          /* Graph inputs, by the name of the tensor that each replaces. */
    Table cuts;            /* The names of the tensors that the user will make inputs. */
    Table variables;       /* Constants by tf_get_variable_name(). */
    Table initializations; /* Indexed by tf_get_variable_name(). */
    Table foreign;         /* A Foreign template by operator name. */
    int64_t budget;        /* The number of values that inlining may still create. */
} Reader;

/* Adds an empty main graph to the model. */
Reader *tf_reader_new(Model *model, Program *program, const Mapping *mapping);

/* Returns the value of `ref`, captured into the graph of `scope`. */
Value *tf_read_value(Reader *reader, Scope *scope, Ref ref);

/* Queues `source` to be read and connected as operand `operand` of `node`, which may be NULL. */
void tf_link_operand(Reader *reader, Node *node, int operand, Scope *scope, Ref source);

/* Reads until every operand is connected. */
void tf_resolve_links(Reader *reader);

/* Adds a foreign node with one result and unconnected operands. */
Node *tf_add_node(Reader *reader, Graph *graph, Str op, Str payload, int operand_count);

/* Returns a value in `graph` that forwards `source`, which is read later. */
Value *tf_add_alias(Reader *reader, Graph *graph, Scope *scope, Ref source);

/* Sets the values of a definition's results in a scope, and names them. */
void tf_bind_results(Reader *reader, Scope *scope, const Def *def, Value *const *results,
                     int count);

/* Makes a tensor of the graph an input, whatever produces it. */
void tf_add_input(Reader *reader, Ref tensor, Str name, ElemType elem, Shape shape);

/* Registers the tensors that the user makes inputs, so that they get their recorded types when they
 * are read. */
void tf_register_cuts(Reader *reader, Strs names);

/* Returns `name` for result 0, and otherwise `name:index`. */
Str tf_get_tensor_name(Reader *reader, const Scope *scope, Ref ref);

/* Reads a call, a conditional or a loop, and binds its results. False if it is none of them. */
bool tf_read_control(Reader *reader, Scope *scope, Def *def);

/* Returns the name that identifies the variable of the NodeDef `node`. */
Str tf_get_variable_name(Context *cx, Str node);

/* These read a binary GraphDef and a binary SavedModel into `model`. */

void tf_read_graph(Model *model, const Source *source, Str graph_def, const Mapping *mapping);
void tf_read_saved_model(Model *model, const Source *source, Str saved_model,
                         const Mapping *mapping, Str directory);

#endif
