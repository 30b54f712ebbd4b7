/* Reads calls, conditionals and loops. Calls are inlined. The control flow of TensorFlow 1 and 2
 * becomes core `if` and `loop`. A `loop` tests its condition before the first iteration and at the
 * end of each, so the condition is read twice. */
#include "formats/tf/read/reader.h"
#include "ir/loop.h"

enum { MAX_CALL_DEPTH = 100 };

static Node *add_nested(Reader *reader, Graph *graph, OpId op, int operand_count, int result_count)
{
    int depth = 0;
    for (const Graph *outer = graph; outer->owner; outer = outer->owner->graph)
        depth++;
    if (depth + 1 >= MAX_NESTING)
        fail(reader->cx, NF_UNSUPPORTED, "its control flow nests more than %d deep", MAX_NESTING);
    Node *node =
        node_new(graph, NULL, &core_ops[op], NULL, NEW_ARRAY(reader->arena, Value *, operand_count),
                 operand_count, result_count);
    Graph *bodies[] = {graph_new(reader->model), op == OP_IF ? graph_new(reader->model) : NULL};
    node_set_bodies(node, bodies, op == OP_IF ? 2 : 1, 0);
    return node;
}

/* Adds a loop with untyped variables. The caller completes them in order with close_variable(). */
static Node *add_loop(Reader *reader, Graph *graph, int variable_count)
{
    static const Shape scalar;
    Node *loop = add_nested(reader, graph, OP_LOOP, LOOP_CARRIED + variable_count, variable_count);
    Graph *body = loop->bodies[0];
    graph_add_input(body, STR("iteration"), ELEM_I64, &scalar);
    graph_add_output(body, (Str){0}, graph_add_input(body, STR("condition"), ELEM_BOOL, &scalar));
    for (int i = 0; i < variable_count; i++)
        graph_add_input(body, (Str){0}, ELEM_UNKNOWN, NULL);
    return loop;
}

/* Connects the next loop variable. `shape` is a loop-invariant TensorShapeProto, or is empty. */
static void close_variable(Reader *reader, Node *loop, Value *initial, Value *next, Str shape)
{
    Graph *body = loop->bodies[0];
    int index = (int)body->outputs.count - 1;
    Node *end = tf_add_node(reader, body, STR("NextIteration"), shape, 2);
    end->name = next->name;
    node_set_operand(end, 0, next);
    node_set_operand(end, 1, get_carried_input(loop, index));
    node_set_operand(loop, LOOP_CARRIED + index, initial);
    graph_add_output(body, (Str){0}, end->out[0]);
}

static void close_loop(Node *loop, Value *initial_condition, Value *next_condition)
{
    node_set_operand(loop, LOOP_CONDITION, initial_condition);
    node_set_operand(loop->bodies[0]->sink, 0, next_condition);
}

static Value **add_aliases(Reader *reader, Graph *graph, Scope *scope, const Ref *sources,
                           int count)
{
    Value **values = NEW_ARRAY(reader->arena, Value *, count);
    for (int i = 0; i < count; i++)
        values[i] = tf_add_alias(reader, graph, scope, sources[i]);
    return values;
}

/* Functions */

/* The location and the arguments of a call. */
typedef struct CallSite {
    const Scope *caller;
    const Def *def;
    Graph *graph;
    Value *const *arguments;
    int argument_count, result_count;
} CallSite;

static const Function *get_callee_by_name(Reader *reader, const Def *def, Str name)
{
    const Function *function = tf_get_function(reader->program, name);
    REQUIRE(reader->cx, function,
            "\"" STR_FMT "\" calls the function \"" STR_FMT "\", which the file lacks",
            STR_ARG(def->name), STR_ARG(name));
    return function;
}

static const Function *get_callee(Reader *reader, const Def *def, const char *attribute)
{
    Str reference = tf_find_attr_field(reader->cx, def->message, attribute, AttrValue_func).bytes;
    return get_callee_by_name(reader, def,
                              proto_get_bytes(reader->cx, reference, NameAttrList_name));
}

static Value **inline_call(Reader *reader, const Function *function, CallSite call)
{
    REQUIRE(reader->cx,
            function->argument_count == call.argument_count &&
                function->results.count == (size_t)call.result_count,
            "\"" STR_FMT "\" has %d arguments and %d results, but the function \"" STR_FMT
            "\" has %d and %zu",
            STR_ARG(call.def->name), call.argument_count, call.result_count,
            STR_ARG(function->name), function->argument_count, function->results.count);
    if (call.caller->call_depth >= MAX_CALL_DEPTH)
        fail(reader->cx, NF_UNSUPPORTED,
             "the function \"" STR_FMT "\" is recursive, or is more than %d calls deep",
             STR_ARG(function->name), MAX_CALL_DEPTH);
    Scope *scope = NEW(reader->arena, Scope);
    *scope = (Scope){call.graph, .call_depth = call.caller->call_depth + 1,
                     .results.arena = reader->arena};
    scope->prefix = str_format(reader->arena, STR_FMT STR_FMT "/", STR_ARG(call.caller->prefix),
                               STR_ARG(call.def->name));
    for (int i = 0; i < call.argument_count; i++)
        tf_bind_results(reader, scope, &function->defs[i], &call.arguments[i], 1);
    FOR_EACH (effect, function->effects)
        tf_link_operand(reader, NULL, 0, scope, *effect);
    return add_aliases(reader, call.graph, scope, function->results.items, call.result_count);
}

/* Calls a function with the node's operands from `first` on. */
static Value **call_with_operands(Reader *reader, Scope *scope, const Def *def, Graph *graph,
                                  const Function *function, int first, int result_count)
{
    int count = def->operand_count - first;
    Value **arguments = add_aliases(reader, graph, scope, def->inputs + first, count);
    return inline_call(reader, function,
                       (CallSite){scope, def, graph, arguments, count, result_count});
}

static void read_call(Reader *reader, Scope *scope, const Def *def, const Function *function)
{
    int count = (int)function->results.count;
    tf_bind_results(reader, scope, def,
                    call_with_operands(reader, scope, def, scope->graph, function, 0, count),
                    count);
}

/* Control flow of TensorFlow 2 */

static Value *add_to_bool(Reader *reader, Graph *graph, Value *value)
{
    Node *node = tf_add_node(reader, graph, STR("ToBool"), (Str){0}, 1);
    node_set_operand(node, 0, value);
    return node->out[0];
}

static void add_body_outputs(Graph *body, Value *const *values, int count)
{
    for (int i = 0; i < count; i++)
        graph_add_output(body, (Str){0}, values[i]);
}

static void read_branch(Reader *reader, Scope *scope, const Def *def, Graph *body,
                        const Function *function)
{
    int count = def->result_count;
    add_body_outputs(body, call_with_operands(reader, scope, def, body, function, 1, count), count);
}

static void read_if(Reader *reader, Scope *scope, const Def *def)
{
    Graph *graph = scope->graph;
    Node *node = add_nested(reader, graph, OP_IF, 1, def->result_count);
    node_set_operand(
        node, 0, add_to_bool(reader, graph, tf_add_alias(reader, graph, scope, def->inputs[0])));
    read_branch(reader, scope, def, node->bodies[0], get_callee(reader, def, "then_branch"));
    read_branch(reader, scope, def, node->bodies[1], get_callee(reader, def, "else_branch"));
    tf_bind_results(reader, scope, def, node->out, node->out_count);
}

static Value *add_case_test(Reader *reader, Scope *scope, const Def *def, Graph *graph, int number)
{
    Builder b = builder_new(graph);
    Node *test = tf_add_node(reader, graph, STR("Equal"), (Str){0}, 2);
    tf_link_operand(reader, test, 0, scope, def->inputs[0]);
    node_set_operand(test, 1, build_int(&b, ELEM_I32, number));
    return test->out[0];
}

/* A chain of `if`. The last branch also takes any index that is out of range. */
static void read_case(Reader *reader, Scope *scope, const Def *def)
{
    Context *cx = reader->cx;
    Str branches = tf_find_attr_field(cx, def->message, "branches", AttrValue_list).bytes;
    ProtoField branch;
    REQUIRE(cx, proto_next_numbered(cx, &branches, ListValue_func, &branch),
            "\"" STR_FMT "\" has no branches", STR_ARG(def->name));
    Graph *graph = scope->graph;
    int count = def->result_count;
    for (int number = 0; graph; number++) {
        const Function *function =
            get_callee_by_name(reader, def, proto_get_bytes(cx, branch.bytes, NameAttrList_name));
        Node *choice = NULL;
        if (proto_next_numbered(cx, &branches, ListValue_func, &branch)) {
            choice = add_nested(reader, graph, OP_IF, 1, count);
            node_set_operand(choice, 0, add_case_test(reader, scope, def, graph, number));
            read_branch(reader, scope, def, choice->bodies[0], function);
        }
        Value **results = choice
                              ? choice->out
                              : call_with_operands(reader, scope, def, graph, function, 1, count);
        if (number)
            add_body_outputs(graph, results, count);
        else
            tf_bind_results(reader, scope, def, results, count);
        graph = choice ? choice->bodies[1] : NULL;
    }
}

/* While passes every value that its functions use as a variable, so most variables are
 * invariant. */
static bool is_loop_invariant(const Function *step, int index)
{
    if (index >= step->argument_count || (size_t)index >= step->results.count)
        return false;
    const Def *source = step->results.items[index].def;
    for (int hops = 0;
         hops < MAX_CALL_DEPTH && tf_def_is(source, "Identity") && source->operand_count; hops++)
        source = source->inputs[0].def;
    return source == &step->defs[index];
}

static void read_while(Reader *reader, Scope *scope, const Def *def)
{
    const Function *test = get_callee(reader, def, "cond"), *step = get_callee(reader, def, "body");
    int count = def->operand_count, variable_count = 0;
    for (int i = 0; i < count; i++)
        variable_count += !is_loop_invariant(step, i);
    Node *loop = add_loop(reader, scope->graph, variable_count);
    Graph *graph = scope->graph, *body = loop->bodies[0];
    Value **initial = add_aliases(reader, graph, scope, def->inputs, count);
    Value **current = NEW_ARRAY(reader->arena, Value *, count);
    Value **results = NEW_ARRAY(reader->arena, Value *, count);
    for (int i = 0, variable = 0; i < count; i++) {
        bool is_invariant = is_loop_invariant(step, i);
        current[i] = is_invariant ? tf_add_alias(reader, body, scope, def->inputs[i])
                                  : get_carried_input(loop, variable);
        results[i] = is_invariant ? initial[i] : loop->out[variable++];
    }

    Value *initial_condition =
        *inline_call(reader, test, (CallSite){scope, def, graph, initial, count, 1});
    Value **next = inline_call(reader, step, (CallSite){scope, def, body, current, count, count});
    Value *next_condition =
        *inline_call(reader, test, (CallSite){scope, def, body, next, count, 1});
    Str shapes =
        tf_find_attr_field(reader->cx, def->message, "output_shapes", AttrValue_list).bytes;
    for (int i = 0; i < count; i++) {
        ProtoField shape;
        bool recorded = proto_next_numbered(reader->cx, &shapes, ListValue_shape, &shape);
        if (!is_loop_invariant(step, i))
            close_variable(reader, loop, initial[i], next[i], recorded ? shape.bytes : (Str){0});
    }
    initial_condition = add_to_bool(reader, graph, initial_condition);
    close_loop(loop, initial_condition, add_to_bool(reader, body, next_condition));
    tf_bind_results(reader, scope, def, results, count);
}

/* Control flow of TensorFlow 1 */

static Scope *create_guarded_scope(Reader *reader, Scope *outer, Graph *graph, const Guard *guard)
{
    Scope *scope = NEW(reader->arena, Scope);
    *scope =
        (Scope){graph, guard, outer, outer->prefix, outer->call_depth, {.arena = reader->arena}};
    return scope;
}

static Ref get_branch_operand(const Def *merge, bool side)
{
    return merge->inputs[tf_get_guard(merge->inputs[0])->branch != side];
}

static void read_conditional(Reader *reader, Scope *scope, const ControlRegion *conditional)
{
    Defs merges = conditional->merges;
    Node *node = add_nested(reader, scope->graph, OP_IF, 1, (int)merges.count);
    tf_link_operand(reader, node, 0, scope, conditional->predicate);
    for (int i = 0; i < node->body_count; i++) {
        Graph *body = node->bodies[i];
        const Guard *guard = tf_get_guard(get_branch_operand(merges.items[0], i == 0));
        Scope *branch = create_guarded_scope(reader, scope, body, guard);
        FOR_EACH (merge, merges)
            graph_add_output(
                body, (Str){0},
                tf_add_alias(reader, body, branch, get_branch_operand(*merge, i == 0)));
    }
    FOR_EACH (merge, merges)
        tf_bind_results(reader, scope, *merge, &node->out[(*merge)->position], 1);
}

/* Reads the frame in three scopes, in which the variables have their initial, current and next
 * values. */
static void read_frame(Reader *reader, Scope *scope, const ControlRegion *frame)
{
    int count = (int)frame->merges.count;
    Node *loop = add_loop(reader, scope->graph, count);
    Graph *graph = scope->graph, *body = loop->bodies[0];
    const Guard *guard = frame->merges.items[0]->guard;
    Scope *before = create_guarded_scope(reader, scope, graph, guard);
    Scope *during = create_guarded_scope(reader, scope, body, guard);
    Scope *after = create_guarded_scope(reader, scope, body, guard);

    for (int i = 0; i < count; i++) {
        const Def *variable = frame->merges.items[i];
        int back = tf_def_is(variable->inputs[1].def, "NextIteration");
        Value *initial = tf_add_alias(reader, graph, before, variable->inputs[!back]);
        Value *current = get_carried_input(loop, i);
        Value *next = tf_add_alias(reader, body, during, variable->inputs[back]);
        tf_bind_results(reader, before, variable, &initial, 1);
        tf_bind_results(reader, during, variable, &current, 1);
        tf_bind_results(reader, after, variable, &next, 1);
        close_variable(reader, loop, initial, next, (Str){0});
    }
    Value *initial_condition = tf_add_alias(reader, graph, before, frame->predicate);
    close_loop(loop, initial_condition, tf_add_alias(reader, body, after, frame->predicate));
    FOR_EACH (exit, frame->exits)
        tf_bind_results(reader, scope, *exit, &loop->out[(*exit)->position], 1);
}

/* Inside its region, a Switch, Enter, NextIteration or LoopCond forwards its operand. */
static bool is_routing_node(const Scope *scope, const Def *def)
{
    const Guard *guard = def->branch_guards ? def->branch_guards : def->guard;
    return guard && guard->depth == get_guard_depth(scope->guard) && def->operand_count &&
           (tf_def_is(def, "Switch") || tf_def_is(def, "Enter") ||
            tf_def_is(def, "NextIteration") || tf_def_is(def, "LoopCond"));
}

static bool is_either(const Def *def, const char *op, const char *other)
{
    return str_is(def->op, op) || str_is(def->op, other);
}

bool tf_read_control(Reader *reader, Scope *scope, Def *def)
{
    bool is_defining_scope = get_guard_depth(def->guard) == get_guard_depth(scope->guard);
    if (def->region && is_defining_scope) {
        (def->region->exits.count ? read_frame : read_conditional)(reader, scope, def->region);
    } else if (is_routing_node(scope, def)) {
        Value *operand = tf_add_alias(reader, scope->graph, scope, def->inputs[0]);
        tf_bind_results(reader, scope, def, (Value *[]){operand, operand},
                        MIN(def->result_count, 2));
    } else if (is_either(def, "PartitionedCall", "StatefulPartitionedCall")) {
        read_call(reader, scope, def, get_callee(reader, def, "f"));
    } else if (is_either(def, "If", "StatelessIf") && def->operand_count) {
        read_if(reader, scope, def);
    } else if (is_either(def, "Case", "StatelessCase") && def->operand_count) {
        read_case(reader, scope, def);
    } else if (is_either(def, "While", "StatelessWhile")) {
        read_while(reader, scope, def);
    } else if (map_get(&reader->program->library, def->op)) {
        read_call(reader, scope, def, get_callee_by_name(reader, def, def->op));
    } else {
        return false;
    }
    return true;
}
