/* Splits a GraphDef into definitions and resolves their references. A function is parsed on its
 * first call. */
#include "formats/tf/read/program.h"

static size_t count_fields(Context *cx, Str message, uint32_t number)
{
    size_t count = 0;
    for (ProtoField field; proto_next_numbered(cx, &message, number, &field);)
        count++;
    return count;
}

static void add_def(Context *cx, Function *function, Def def)
{
    void **slot = map_get_slot(&function->by_name, def.name);
    REQUIRE(cx, !*slot, "two nodes are named \"" STR_FMT "\"", STR_ARG(def.name));
    function->defs[function->def_count] = def;
    *slot = &function->defs[function->def_count++];
}

static Def decode_node(Context *cx, Str message)
{
    Def def = {.message = message};
    for (ProtoField field; proto_next(cx, &message, &field);) {
        if (field.number == NodeDef_name)
            def.name = field.bytes;
        else if (field.number == NodeDef_op)
            def.op = field.bytes;
        else if (field.number == NodeDef_input)
            REQUIRE(cx, ++def.input_count < INT32_MAX, "a node has %d inputs or more", INT32_MAX);
    }
    REQUIRE(cx, def.name.size && def.op.size,
            "the file is damaged or not a TensorFlow graph: a node has no %s",
            def.name.size ? "operator" : "name");
    return def;
}

/* A graph uses `node` and `node:1`, and a function `argument` and `node:result:1`. In both, `^node`
 * is a control edge. */
static Ref resolve_ref(Program *program, const Function *function, Str text)
{
    if (str_starts_with(text, "^"))
        return (Ref){map_get(&function->by_name, (Str){text.data + 1, text.size - 1}),
                     CONTROL_EDGE};
    Def *def = map_get(&function->by_name, str_take_until(&text, ':'));
    if (!def)
        return (Ref){0};

    int64_t index = 0, offset = 0;
    if (text.size && function != &program->main)
        offset = tf_get_result_offset(program, def, str_take_until(&text, ':'));
    if ((text.size && !str_parse_int(text, &index)) || index < 0 || index >= MAX_RESULTS)
        return (Ref){0};
    index += offset;
    if (index >= def->result_count && map_get(&program->results_by_op, def->op))
        return (Ref){0};
    def->result_count = MAX(def->result_count, (int)index + 1);
    return (Ref){def, (int)index};
}

static Ref use_ref(Program *program, const Function *function, Str user, Str text)
{
    Ref ref = resolve_ref(program, function, text);
    REQUIRE(program->arena->cx, ref.def,
            "\"" STR_FMT "\" uses \"" STR_FMT "\", which no node produces", STR_ARG(user),
            STR_ARG(text));
    ref.def->used = true;
    return ref;
}

static void link_inputs(Program *program, const Function *function, Def *def)
{
    Context *cx = program->arena->cx;
    def->inputs = NEW_ARRAY(program->arena, Ref, def->input_count);
    Str message = def->message;
    ProtoField field;
    for (int i = 0;
         i < def->input_count && proto_next_numbered(cx, &message, NodeDef_input, &field); i++) {
        def->inputs[i] = use_ref(program, function, def->name, field.bytes);
        if (def->inputs[i].index != CONTROL_EDGE)
            REQUIRE(cx, def->operand_count++ == i,
                    "\"" STR_FMT "\" has an operand after a control input", STR_ARG(def->name));
    }
}

static void read_defs(Program *program, Function *function, Str signature, uint32_t node_field)
{
    Arena *arena = program->arena;
    Context *cx = arena->cx;
    Str message = function->message;
    size_t count =
        count_fields(cx, signature, OpDef_input_arg) + count_fields(cx, message, node_field);
    function->defs = NEW_ARRAY(arena, Def, count + 1);
    function->by_name.arena = arena;
    table_reserve(&function->by_name, count);

    ProtoField field;
    for (; proto_next_numbered(cx, &signature, OpDef_input_arg, &field); function->argument_count++)
        add_def(cx, function, (Def){proto_get_bytes(cx, field.bytes, ArgDef_name), STR("_Arg")});
    while (proto_next_numbered(cx, &message, node_field, &field))
        add_def(cx, function, decode_node(cx, field.bytes));

    for (size_t i = 0; i < count; i++)
        function->defs[i].result_count = tf_get_result_count(program, &function->defs[i]);
    for (size_t i = 0; i < count; i++)
        link_inputs(program, function, &function->defs[i]);
    tf_find_guards(arena, function);
}

static void read_results(Program *program, Function *function, Str signature)
{
    Arena *arena = program->arena;
    Context *cx = arena->cx;
    Table returned = {.arena = arena};
    Str message = function->message;
    for (ProtoField field; proto_next(cx, &message, &field);) {
        if (field.number != FunctionDef_ret && field.number != FunctionDef_control_ret)
            continue;
        Str text = proto_get_bytes(cx, field.bytes, RetEntry_value);
        if (field.number == FunctionDef_control_ret)
            text = str_format(arena, "^" STR_FMT, STR_ARG(text));
        Ref ref = use_ref(program, function, function->name, text);
        if (ref.index == CONTROL_EDGE)
            PUSH(arena, function->effects, ref);
        else
            *map_get_slot(&returned, proto_get_bytes(cx, field.bytes, RetEntry_key)) =
                arena_copy(arena, &ref, 1, sizeof ref);
    }
    for (ProtoField field; proto_next_numbered(cx, &signature, OpDef_output_arg, &field);) {
        const Ref *ref = map_get(&returned, proto_get_bytes(cx, field.bytes, ArgDef_name));
        REQUIRE(cx, ref, "the function \"" STR_FMT "\" does not return all its results",
                STR_ARG(function->name));
        PUSH(arena, function->results, *ref);
    }
}

const Function *tf_get_function(Program *program, Str name)
{
    Function *function = map_get(&program->library, name);
    if (function && !function->defs) {
        Str signature =
            proto_get_bytes(program->arena->cx, function->message, FunctionDef_signature);
        read_defs(program, function, signature, FunctionDef_node_def);
        read_results(program, function, signature);
    }
    return function;
}

static void index_library(Program *program, Str library)
{
    Context *cx = program->arena->cx;
    for (ProtoField field;
         proto_next_numbered(cx, &library, FunctionDefLibrary_function, &field);) {
        Function *function = NEW(program->arena, Function);
        function->message = field.bytes;
        function->name = proto_get_bytes(
            cx, proto_get_bytes(cx, field.bytes, FunctionDef_signature), OpDef_name);
        *map_get_slot(&program->library, function->name) = function;
    }
}

Program *tf_parse_program(Arena *arena, Str graph_def)
{
    Context *cx = arena->cx;
    Program *program = NEW(arena, Program);
    program->arena = program->library.arena = arena;
    program->main.message = graph_def;
    tf_index_operators(program);
    for (ProtoField field; proto_next(cx, &graph_def, &field);) {
        if (field.number == GraphDef_library)
            index_library(program, field.bytes);
        else if (field.number == GraphDef_versions)
            program->version = (int64_t)proto_find(cx, field.bytes, VersionDef_producer).scalar;
    }
    read_defs(program, &program->main, (Str){0}, GraphDef_node);
    REQUIRE(cx, program->main.def_count,
            "it contains no TensorFlow graph, or a graph without nodes");
    return program;
}

Ref tf_find_tensor(Program *program, Str name)
{
    Ref ref = resolve_ref(program, &program->main, name);
    return ref.index == CONTROL_EDGE ? (Ref){0} : ref;
}
