/* The reader's state, shared by its parts: the model, graphs, nodes and local functions. */
#ifndef NETFOLD_FORMATS_ONNX_READ_READER_H
#define NETFOLD_FORMATS_ONNX_READ_READER_H

#include "formats/format.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/read/tensors.h"

typedef struct Scope Scope;

/* The decoded fields of a NodeProto. */
typedef struct NodeFields {
    Strs inputs, outputs;
    Str name, op_type, domain, overload;
    ByteRun payload, others;
    Strs bodies, body_names; /* GraphProtos, and the attributes that hold them. */
} NodeFields;

/* A local function while it is being inlined. */
typedef struct InlinedCall {
    Str function, arguments; /* The FunctionProto, and the calling node's payload. */
    int depth;
} InlinedCall;

/* Nodes may be unsorted, so these are resolved after all names of the graph are defined. */
typedef struct PendingOperand {
    Scope *scope;
    Node *node;
    int index;
    Str name;
} PendingOperand;

typedef struct PendingBodies {
    Scope *scope;
    Node *node;
    Strs messages;
} PendingBodies;

typedef struct OpenGraph {
    Graph *graph;
    int depth;
    ARRAY(PendingOperand) operands;
    ARRAY(PendingBodies) bodies;
} OpenGraph;

/* The names of a graph, or of one call of a function. */
struct Scope {
    OpenGraph *open;
    Scope *outer; /* The scope of the enclosing graph. */
    const InlinedCall *call;
    Table values;
    Table aliases; /* Aliases of names in other scopes of the same graph. */
};

typedef struct Reader {
    Context *cx;
    Model *model;
    Arena *scratch;
    Storage storage;
    int64_t ir_version;
    Table imports;           /* OperatorSetIdProtos by domain. */
    ByteRun model_fields;    /* The fields that are written back, including other imports. */
    Table functions;         /* FunctionProtos by name. */
    Table operators;         /* OperatorKinds of the default domain, by op_type. */
    int64_t inlining_budget; /* The remainder, in bytes of nodes. */
    bool keeps_calls;        /* Some function could not be inlined. */
    bool has_value_info;
    NodeFields node; /* The current node. Its arrays are reused. */
} Reader;

/* Implements Format.read. */
void onnx_read(Model *model, const Source *source);

/* Decodes the NodeProto `message` into the graph of `scope`. */
void onnx_read_node(Reader *r, Scope *scope, Str message);

/* Names */

/* Creates an empty scope in the scratch arena. `outer` and `call` may be NULL. */
Scope *onnx_scope_new(Reader *r, OpenGraph *open, Scope *outer, const InlinedCall *call);

/* Binds `name` to `value`. Fails with NF_INVALID if it is already defined. */
void onnx_define_name(Reader *r, Scope *scope, Str name, Value *value);

/* Makes `name` an alias of `other_name`, which may be empty or not yet defined. */
void onnx_add_alias(Reader *r, Scope *scope, Str name, Scope *other_scope, Str other_name);

/* Returns the value of `name`, captured if an outer graph defines it. Returns NULL for an absent
 * operand. */
Value *onnx_resolve_name(Reader *r, Scope *scope, Str name);

/* Local functions */

/* These register an OperatorSetIdProto and a FunctionProto of the model. */
void onnx_add_import(Reader *r, const ProtoField *field);
void onnx_add_function(Reader *r, Str message);

/* Inlines the current node and returns true if it is a call that can be inlined. */
bool onnx_inline_call(Reader *r, Scope *scope);

/* Charges `bytes` to the inlining budget. Fails with NF_UNSUPPORTED if that is exhausted. */
void onnx_consume_budget(Reader *r, size_t bytes);

#endif
