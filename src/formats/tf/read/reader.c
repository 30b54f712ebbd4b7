/* Reads definitions other than control flow, and connects values across scopes. */
#include "formats/tf/read/reader.h"

#include "formats/tf/import/import.h"

/* Inlining can expand a small file exponentially, so values are budgeted. A long name counts as
 * several values. */
enum { BASE_VALUE_BUDGET = 1 << 20, NAME_BYTES_PER_VALUE = 128 };

Reader *tf_reader_new(Model *model, Program *program, const Mapping *mapping)
{
    Arena *arena = model->arena;
    Reader *reader = NEW(arena, Reader);
    *reader = (Reader){model->cx, arena, model, program, mapping, NEW(arena, Scope)};
    reader->inputs = reader->cuts = reader->variables = reader->foreign = (Table){.arena = arena};
    reader->initializations = (Table){.arena = arena};
    reader->budget = BASE_VALUE_BUDGET + 2 * (int64_t)program->main.def_count;
    *reader->root = (Scope){graph_new(model), .results.arena = arena};
    table_reserve(&reader->root->results, program->main.def_count);
    PUSH(arena, model->graphs, reader->root->graph);
    model->dialect = STR("tf");
    return reader;
}

static void consume_budget(Reader *reader, int64_t values)
{
    reader->budget -= values;
    if (reader->budget < 0)
        fail(reader->cx, NF_UNSUPPORTED, "its function calls expand to more than %d tensors",
             BASE_VALUE_BUDGET);
}

Str tf_get_tensor_name(Reader *reader, const Scope *scope, Ref ref)
{
    Str name = ref.def->name;
    if (!scope->prefix.size && ref.index <= 0)
        return name;
    consume_budget(reader, (int64_t)(scope->prefix.size + name.size) / NAME_BYTES_PER_VALUE);
    name = str_format(reader->arena, STR_FMT STR_FMT, STR_ARG(scope->prefix), STR_ARG(name));
    return ref.index > 0 ? str_format(reader->arena, "%s:%d", name.data, ref.index) : name;
}

/* Inputs */

/* Returns the `shape` attribute of a placeholder, or the result shape recorded in
 * `_output_shapes`. */
static Shape get_recorded_shape(Context *cx, Ref ref)
{
    Str node = ref.def->message;
    ProtoField shape = tf_find_attr_field(cx, node, "shape", AttrValue_shape);
    if (shape.number)
        return tf_decode_shape(cx, shape.bytes);
    Str list = tf_find_attr_field(cx, node, "_output_shapes", AttrValue_list).bytes;
    for (int index = 0; proto_next_numbered(cx, &list, ListValue_shape, &shape); index++)
        if (index == ref.index)
            return tf_decode_shape(cx, shape.bytes);
    return (Shape){.rank = RANK_UNKNOWN};
}

void tf_add_input(Reader *reader, Ref tensor, Str name, ElemType elem, Shape shape)
{
    for (int axis = 0; axis < shape.rank; axis++)
        if (dim_is_unknown(shape.dims[axis]))
            shape.dims[axis] = dim_new_input_symbol(reader->model->dims, (Str){0});
    *map_get_slot(&reader->inputs, tf_get_tensor_name(reader, reader->root, tensor)) =
        graph_add_input(reader->root->graph, name, elem, &shape);
}

void tf_register_cuts(Reader *reader, Strs names)
{
    FOR_EACH (name, names) {
        size_t suffix = str_ends_with(*name, ":0") ? strlen(":0") : 0;
        *map_get_slot(&reader->cuts, (Str){name->data, name->size - suffix}) = name;
    }
}

/* The nodes before a cut are often unsupported, so inference would not type the cut value. */
static void set_type_if_cut(Reader *reader, Value *value, Ref ref)
{
    if (!value->producer || !map_get(&reader->cuts, value->name))
        return;
    Shape shape = get_recorded_shape(reader->cx, ref);
    value_set_type(reader->model, value, tf_get_result_elem(reader->arena, ref), &shape);
}

/* Nodes */

void tf_link_operand(Reader *reader, Node *node, int operand, Scope *scope, Ref source)
{
    consume_budget(reader, node ? 0 : 1);
    PUSH(reader->arena, reader->links, (Link){node, operand, scope, source});
}

static const Foreign *create_foreign(Reader *reader, Str op, Str payload)
{
    void **slot = map_get_slot(&reader->foreign, op);
    if (!*slot) {
        Foreign common = {str_format(reader->arena, TF_PREFIX STR_FMT, STR_ARG(op)),
                          .effect = tf_changes_variable(op) ? EFFECT_STATE : EFFECT_UNKNOWN};
        *slot = arena_copy(reader->arena, &common, 1, sizeof common);
    }
    Foreign *foreign = arena_copy(reader->arena, *slot, 1, sizeof *foreign);
    foreign->payload = payload;
    return foreign;
}

static Node *add_node(Reader *reader, Graph *graph, const Foreign *foreign, int operand_count,
                      int result_count)
{
    consume_budget(reader, 1 + operand_count / 2 + result_count / 2);
    Node *node =
        node_new(graph, NULL, &core_ops[OP_FOREIGN], NULL,
                 NEW_ARRAY(reader->arena, Value *, operand_count), operand_count, result_count);
    node->foreign = foreign;
    return node;
}

Node *tf_add_node(Reader *reader, Graph *graph, Str op, Str payload, int operand_count)
{
    return add_node(reader, graph, create_foreign(reader, op, payload), operand_count, 1);
}

Value *tf_add_alias(Reader *reader, Graph *graph, Scope *scope, Ref source)
{
    Node *node = tf_add_node(reader, graph, STR("Identity"), (Str){0}, 1);
    tf_link_operand(reader, node, 0, scope, source);
    return node->out[0];
}

void tf_bind_results(Reader *reader, Scope *scope, const Def *def, Value *const *results, int count)
{
    Value **bound = NEW_ARRAY(reader->arena, Value *, MAX(def->result_count, count) + 1);
    for (int i = 0; i < count; i++) {
        bound[i] = results[i];
        if (bound[i]->name.size)
            continue;
        Ref ref = {(Def *)def, i};
        bound[i]->name = tf_get_tensor_name(reader, scope, ref);
        set_type_if_cut(reader, bound[i], ref);
    }
    *map_get_slot(&scope->results, def->name) = bound;
}

Str tf_get_variable_name(Context *cx, Str node)
{
    Str shared = tf_find_attr_field(cx, node, "shared_name", AttrValue_s).bytes;
    return shared.size ? shared : proto_get_bytes(cx, node, NodeDef_name);
}

static bool is_variable(const Def *def)
{
    return str_is(def->op, "VarHandleOp") || str_is(def->op, "VariableV2") ||
           str_is(def->op, "Variable");
}

typedef struct ConstantDecoding {
    Reader *reader;
    const Def *def;
    Value *constant;
} ConstantDecoding;

static void decode_constant(void *data)
{
    ConstantDecoding *decoding = data;
    Reader *reader = decoding->reader;
    ProtoField tensor =
        tf_find_attr_field(reader->cx, decoding->def->message, "value", AttrValue_tensor);
    REQUIRE(reader->cx, tensor.number, "attribute \"value\" is missing");
    decoding->constant = tf_decode_tensor(reader->model, reader->mapping, tensor.bytes);
}

/* Returns NULL unless `def` is a variable that has another value in `scope` than its saved one. */
static const Initialization *find_initialization(Reader *reader, const Scope *scope, const Def *def)
{
    if (!is_variable(def))
        return NULL;
    Str name = tf_get_variable_name(reader->cx, def->message);
    return str_is_equal(name, scope->initialized_variable)
               ? NULL
               : map_get(&reader->initializations, name);
}

/* Replaces the variable by the assigned tensor, which is read in a separate scope and later folds.
 * A value that reads another assigned variable depends on the assignment order, and is
 * unsupported. */
static Value *read_initialized_variable(Reader *reader, Scope *scope, const Def *def, Ref value)
{
    if (!value.def || scope != reader->root) {
        Node *node = tf_add_node(reader, scope->graph, def->op, def->message, 0);
        node->name = def->name;
        node->decline_reason =
            "the SavedModel's main op changes the variable by more than one plain "
            "assignment; load the model and save it again without a main op";
        return node->out[0];
    }
    Scope *inner = NEW(reader->arena, Scope);
    *inner = (Scope){scope->graph, .results.arena = reader->arena,
                     .prefix = str_format(reader->arena, STR_FMT "/main_op/", STR_ARG(def->name)),
                     .initialized_variable = tf_get_variable_name(reader->cx, def->message)};
    return tf_add_alias(reader, scope->graph, inner, value);
}

/* A variable becomes its saved value. Operators that modify it stay foreign, and are reported as
 * unsupported. */
static Value *read_constant(Reader *reader, Def *def)
{
    if (is_variable(def))
        return map_get(&reader->variables, tf_get_variable_name(reader->cx, def->message));
    if (!str_is(def->op, "Const") && !str_is(def->op, "HostConst"))
        return NULL;
    ConstantDecoding decoding = {reader, def};
    if (call_protected(reader->cx, decode_constant, &decoding) != NF_OK)
        rethrow_with_context(reader->cx, "the constant \"" STR_FMT "\"", STR_ARG(def->name));
    return decoding.constant;
}

static const char *get_unsupported_reason(const Def *def)
{
    if (is_variable(def))
        return "the variable has no saved value; freeze the graph, or convert its SavedModel";
    if (tf_changes_variable(def->op))
        return "it changes a variable, and the converted model cannot hold state";
    return str_is(def->op, "Const") ? "its element type is not a boolean, integer or float type"
                                    : NULL;
}

/* The TensorArrayV3 whose handle is the first operand, or NULL. */
static const Def *get_tensor_array(const Def *def)
{
    if (!str_starts_with(def->op, "TensorArray") || def->operand_count < 2)
        return NULL;
    Ref handle = tf_get_origin(def->inputs[0]);
    return handle.index == 0 && str_is(handle.def->op, "TensorArrayV3") ? handle.def : NULL;
}

/* The flow value represents the contents of an array. Its operators receive its attributes instead
 * of its handle. */
static Node *read_operator(Reader *reader, Scope *scope, Def *def)
{
    const Def *array = get_tensor_array(def);
    int first = array ? 1 : 0;
    Node *node = add_node(reader, scope->graph,
                          create_foreign(reader, def->op, (array ? array : def)->message),
                          def->operand_count - first, def->result_count);
    node->decline_reason = get_unsupported_reason(def);
    for (int i = first; i < def->operand_count; i++)
        tf_link_operand(reader, node, i - first, scope, def->inputs[i]);
    return node;
}

static void read_def(Reader *reader, Scope *scope, Def *def)
{
    for (int i = def->operand_count; i < def->input_count; i++)
        tf_link_operand(reader, NULL, 0, scope, def->inputs[i]);
    const Initialization *initialization = find_initialization(reader, scope, def);
    Value *constant = initialization
                          ? read_initialized_variable(reader, scope, def, initialization->value)
                          : read_constant(reader, def);
    if (constant) {
        tf_bind_results(reader, scope, def, &constant, 1);
        return;
    }
    if (tf_read_control(reader, scope, def))
        return;
    Node *node = read_operator(reader, scope, def);
    tf_bind_results(reader, scope, def, node->out, node->out_count);
    node->name = node->out_count ? node->out[0]->name : def->name;
}

/* Scopes */

static Value *capture_value(Reader *reader, Graph *graph, const Graph *definer, Value *value)
{
    if (graph == definer || value->constant)
        return value;
    REQUIRE(reader->cx, graph->owner, "\"" STR_FMT "\" is used outside its branch or loop",
            STR_ARG(value->name));
    return graph_capture(graph, capture_value(reader, graph->owner->graph, definer, value));
}

static Scope *get_defining_scope(Reader *reader, Scope *scope, Ref ref)
{
    const Guard *guard = tf_get_guard(ref);
    while (get_guard_depth(scope->guard) > get_guard_depth(guard))
        scope = scope->outer;
    if (get_guard_depth(scope->guard) == get_guard_depth(guard) &&
        !tf_is_same_guard(scope->guard, guard))
        fail(reader->cx, NF_UNSUPPORTED,
             "the Switch and Merge nodes around \"" STR_FMT "\" do not nest",
             STR_ARG(ref.def->name));
    return scope;
}

static Value *read_in_defining_scope(Reader *reader, Scope *definer, Ref ref)
{
    Value *input = definer == reader->root
                       ? map_get(&reader->inputs, tf_get_tensor_name(reader, definer, ref))
                       : NULL;
    if (input)
        return input;
    void **results = map_get_slot(&definer->results, ref.def->name);
    if (!*results)
        read_def(reader, definer, ref.def);
    if (ref.index == CONTROL_EDGE)
        return NULL;
    Value *value = ((Value **)*results)[ref.index];
    if (!value)
        fail(reader->cx, NF_UNSUPPORTED, "result %d of \"" STR_FMT "\" cannot be read", ref.index,
             STR_ARG(ref.def->name));
    return value;
}

Value *tf_read_value(Reader *reader, Scope *scope, Ref ref)
{
    Scope *definer = get_defining_scope(reader, scope, ref);
    return capture_value(reader, scope->graph, definer->graph,
                         read_in_defining_scope(reader, definer, ref));
}

void tf_resolve_links(Reader *reader)
{
    while (reader->links.count) {
        Link link = POP(reader->links);
        Scope *definer = get_defining_scope(reader, link.scope, link.source);
        Value *value = read_in_defining_scope(reader, definer, link.source);
        if (link.node)
            node_set_operand(link.node, link.operand,
                             capture_value(reader, link.node->graph, definer->graph, value));
    }
}
