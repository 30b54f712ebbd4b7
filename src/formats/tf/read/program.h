/* A parsed GraphDef: functions that consist of definitions that refer to each other. The main graph
 * is a function without arguments. */
#ifndef NETFOLD_FORMATS_TF_READ_PROGRAM_H
#define NETFOLD_FORMATS_TF_READ_PROGRAM_H

#include "formats/tf/read/schema.h"

typedef struct Def Def;
typedef ARRAY(Def *) Defs;

/* Limits the memory that one node can require. */
enum { MAX_RESULTS = 1 << 20 };

/* The result index of a control dependency. */
enum { CONTROL_EDGE = -1 };

typedef struct Ref {
    Def *def;
    int index;
} Ref;

typedef ARRAY(Ref) Refs;

/* A conditional or a loop of TensorFlow 1, found among its Switch and Merge nodes. */
typedef struct ControlRegion {
    Ref predicate;
    Defs merges; /* A conditional's results, or a loop's variables. */
    Defs exits;
} ControlRegion;

/* The condition under which a tensor is computed: one branch of a predicate, or a loop. NULL means
 * always. */
typedef struct Guard {
    const struct Guard *outer;
    int depth;
    ControlRegion *loop;
    Ref predicate;
    bool branch;
} Guard;

/* A NodeDef, or an argument of a function. */
struct Def {
    Str name, op, message;
    Ref *inputs; /* The operands, then the control edges. */
    int operand_count, input_count, result_count;
    bool used; /* Some node refers to it. */

    /* Only where a function has Switch nodes or tensor arrays. */
    const Guard *guard;
    Guard *branch_guards;  /* The guards of the results of a conditional's Switch. */
    Ref origin;            /* The tensor that it forwards, if any. */
    ControlRegion *region; /* The region that it is a result of. */
    int position;          /* The index of a Merge in its region. */
};

typedef struct Function {
    Str name, message;
    Def *defs; /* The arguments come first. */
    size_t def_count;
    int argument_count;
    Refs results;
    Refs effects; /* Nodes that run whether or not a result needs them. */
    Table by_name;
} Function;

typedef struct Program {
    Arena *arena;
    Function main;
    Table library;
    Table results_by_op; /* For each known operator, ImportRow.results or "" for one result. */
    int64_t version;     /* The version of the TensorFlow that wrote the file, or 0. */
} Program;

/* Parses the main graph of a binary GraphDef, and indexes its function library. */
Program *tf_parse_program(Arena *arena, Str graph_def);

/* Returns the library function `name`, or NULL. */
const Function *tf_get_function(Program *program, Str name);

/* Returns the tensor `name` or `name:1` of the main graph. Its `def` is NULL if there is none. */
Ref tf_find_tensor(Program *program, Str name);

/* Operators */

/* Fills in `results_by_op`. */
void tf_index_operators(Program *program);

/* Returns the number of results. An unknown operator may have more. */
int tf_get_result_count(const Program *program, const Def *def);

/* Returns the index of the first result in the output argument `name`. */
int tf_get_result_offset(const Program *program, const Def *def, Str name);

/* Returns the element type of `result`, or ELEM_UNKNOWN if the node does not specify it. */
ElemType tf_get_result_elem(Arena *arena, Ref result);

/* Returns whether the operator `op` modifies a variable. */
bool tf_changes_variable(Str op);

/* Guards */

/* Assigns each definition its guard, and groups the Merge and Exit nodes into regions. */
void tf_find_guards(Arena *arena, Function *function);

/* Returns the source of `ref`, skipping Identity, Enter and Switch nodes. */
Ref tf_get_origin(Ref ref);

/* Returns the guard under which `ref` is computed. */
const Guard *tf_get_guard(Ref ref);

/* Returns whether both guards are the same loop, or the same branch of one predicate. */
bool tf_is_same_guard(const Guard *a, const Guard *b);

static inline int get_guard_depth(const Guard *guard)
{
    return guard ? guard->depth : 0;
}

/* Returns whether `def` is `op` or its reference variant, such as RefSwitch. */
bool tf_def_is(const Def *def, const char *op);

#endif
