/* Reading one signature of a SavedModel, with its variables as constants. */
#include <stdlib.h>

#include "base/path.h"
#include "formats/tf/import/import.h"
#include "formats/tf/read/bundle.h"
#include "formats/tf/read/reader.h"

/* Variables. TensorFlow 1 saves them by name and TensorFlow 2 by object path. Both write a restore
 * op, which maps checkpoint keys to variables. */

/* The graph is known to have no cycle. */
static const Value *skip_identities(const Value *value)
{
    while (tf_node_is(value->producer, "Identity") && value->producer->in_count == 1)
        value = value->producer->in[0];
    return value;
}

/* Returns the strings of a Const node, cached by node name. */
static const Strs *get_strings(Table *cache, const Value *value)
{
    Context *cx = cache->arena->cx;
    const Node *node = skip_identities(value)->producer;
    if (!tf_node_is(node, "Const"))
        return NULL;
    void **slot = map_get_slot(cache, node->name);
    if (!*slot) {
        Strs *strings = *slot = NEW(cache->arena, Strs);
        Str tensor =
            tf_find_attr_field(cx, node->foreign->payload, "value", AttrValue_tensor).bytes;
        for (ProtoField field; proto_next_numbered(cx, &tensor, TensorProto_string_val, &field);)
            PUSH(cache->arena, *strings, field.bytes);
    }
    return *slot;
}

/* The checkpoint's key for a result of RestoreV2(prefix, keys, slices); empty for other values. */
static Str get_restored_key(Table *cache, const Value *value)
{
    const Node *restore = value->producer;
    if (!tf_node_is(restore, "RestoreV2") || restore->in_count != 3)
        return (Str){0};
    const Strs *keys = get_strings(cache, restore->in[1]);
    return keys && (size_t)value->index < keys->count ? keys->items[value->index] : (Str){0};
}

/* Reads the node `name` and its dependencies into a separate graph. */
static Graph *read_auxiliary_graph(Reader *reader, Str name)
{
    Def *target = map_get(&reader->program->main.by_name, str_take_until(&name, ':'));
    Reader *auxiliary = tf_reader_new(model_new(reader->arena), reader->program, reader->mapping);
    if (target)
        tf_link_operand(auxiliary, NULL, 0, auxiliary->root, (Ref){target, CONTROL_EDGE});
    tf_resolve_links(auxiliary);
    graph_sort(auxiliary->root->graph);
    return auxiliary->root->graph;
}

static bool is_simple_assignment(const Node *node)
{
    return node->in_count == 2 &&
           (tf_node_is(node, "AssignVariableOp") || tf_node_is(node, "Assign"));
}

static void load_variables(Reader *reader, Str meta_graph, Str directory)
{
    Table strings = {.arena = reader->arena};
    Bundle *bundle = NULL;
    Str saver = proto_get_bytes(reader->cx, meta_graph, MetaGraphDef_saver_def);
    Str restore_op = proto_get_bytes(reader->cx, saver, SaverDef_restore_op_name);
    FOR_NODES (node, read_auxiliary_graph(reader, restore_op)) {
        if (!is_simple_assignment(node))
            continue;
        const Node *variable = skip_identities(node->in[0])->producer;
        Str key = get_restored_key(&strings, skip_identities(node->in[1]));
        if (!variable || !variable->foreign || !key.size)
            continue;
        if (!directory.size)
            fail(reader->cx, NF_USAGE,
                 "a SavedModel with variables must be read from its directory");
        if (!bundle)
            bundle = tf_bundle_open(
                reader->model,
                str_format(reader->arena, STR_FMT "/variables/variables", STR_ARG(directory)));
        *map_get_slot(&reader->variables,
                      tf_get_variable_name(reader->cx, variable->foreign->payload)) =
            tf_bundle_read_tensor(bundle, key);
    }
}

/* Signatures */

typedef struct Entry {
    Str key, value;
} Entry;

typedef ARRAY(Entry) Entries;

static int compare_keys(const void *a, const void *b)
{
    return str_compare(((const Entry *)a)->key, ((const Entry *)b)->key);
}

/* A map has no order, so its entries are sorted, as TensorFlow presents them. */
static Entries read_map(Arena *arena, Str message, uint32_t number)
{
    Context *cx = arena->cx;
    Entries entries = {0};
    for (ProtoField field; proto_next_numbered(cx, &message, number, &field);)
        PUSH(arena, entries,
             (Entry){proto_get_bytes(cx, field.bytes, InputsEntry_key),
                     proto_get_bytes(cx, field.bytes, InputsEntry_value)});
    if (entries.count)
        qsort(entries.items, entries.count, sizeof(Entry), compare_keys);
    return entries;
}

static const Entry *find_entry(Entries entries, Str key)
{
    FOR_EACH (entry, entries)
        if (str_is_equal(entry->key, key))
            return entry;
    return NULL;
}

/* TensorFlow loads the graph whose tags are exactly the requested ones, which by default are
 * {serve}. Without that graph, the first that serves is chosen, and otherwise the first. */
static Str choose_meta_graph(Context *cx, Str saved_model)
{
    Str chosen = {0};
    int chosen_priority = 0, graph_count = 0;
    for (ProtoField graph; proto_next_numbered(cx, &saved_model, SavedModel_meta_graphs, &graph);) {
        Str info = proto_get_bytes(cx, graph.bytes, MetaGraphDef_meta_info_def);
        bool serves = false, has_other_tags = false;
        for (ProtoField tag; proto_next_numbered(cx, &info, MetaInfoDef_tags, &tag);)
            *(str_is(tag.bytes, "serve") ? &serves : &has_other_tags) = true;
        if (serves && !has_other_tags)
            return graph.bytes;
        if (1 + serves > chosen_priority) {
            chosen = graph.bytes;
            chosen_priority = 1 + serves;
        }
        graph_count++;
    }
    REQUIRE(cx, chosen.size, "the SavedModel holds no graph");
    if (graph_count > 1)
        add_note(cx, "none of the %d graphs has exactly the tag \"serve\"; read the first%s",
                 graph_count, chosen_priority > 1 ? " that has it among others" : "");
    return chosen;
}

/* Returns the requested signature, else the default one, else the only one. Returns NULL if there
 * are none. */
static const Entry *choose_signature(Arena *arena, Str meta_graph, Str requested)
{
    Entries all = read_map(arena, meta_graph, MetaGraphDef_signature_def), available = {0};
    Buffer names = {.cx = arena->cx};
    FOR_EACH (entry, all) {
        if (str_starts_with(entry->key, "__saved_model_"))
            continue;
        buffer_printf(&names, "%s" STR_FMT, available.count ? ", " : "", STR_ARG(entry->key));
        PUSH(arena, available, *entry);
    }
    const Entry *found = find_entry(available, requested.size ? requested : STR("serving_default"));
    if (!found && requested.size)
        fail(arena->cx, NF_USAGE, "there is no signature \"" STR_FMT "\"; it has %s",
             STR_ARG(requested), available.count ? names.data : "none");
    if (!found && available.count > 1)
        fail(arena->cx, NF_USAGE, "it has no default signature; choose one with --signature: %s",
             names.data);
    if (available.count > 1)
        add_note(arena->cx,
                 "converted only \"" STR_FMT "\" of the signatures %s; --signature "
                 "chooses another",
                 STR_ARG(found->key), names.data);
    buffer_release(&names);
    return found ? found : available.items;
}

static Ref get_port_tensor(Reader *reader, const Entry *port)
{
    Str name = proto_get_bytes(reader->cx, port->value, TensorInfo_name);
    if (!name.size)
        fail(reader->cx, NF_UNSUPPORTED, "\"" STR_FMT "\" of the signature is sparse or ragged",
             STR_ARG(port->key));
    Ref tensor = tf_find_tensor(reader->program, name);
    REQUIRE(reader->cx, tensor.def, "the signature names \"" STR_FMT "\", which no node produces",
            STR_ARG(name));
    return tensor;
}

static void add_inputs(Reader *reader, Str signature)
{
    Context *cx = reader->cx;
    Entries inputs = read_map(reader->arena, signature, SignatureDef_inputs);
    FOR_EACH (port, inputs) {
        Shape shape =
            tf_decode_shape(cx, proto_get_bytes(cx, port->value, TensorInfo_tensor_shape));
        ElemType elem = tf_decode_elem(proto_find(cx, port->value, TensorInfo_dtype).scalar);
        tf_add_input(reader, get_port_tensor(reader, port), port->key, elem, shape);
    }
}

static void add_outputs(Reader *reader, Str signature)
{
    Entries outputs = read_map(reader->arena, signature, SignatureDef_outputs);
    FOR_EACH (port, outputs) {
        Ref ref = get_port_tensor(reader, port);
        graph_add_output(reader->root->graph, port->key, tf_read_value(reader, reader->root, ref));
    }
}

/* These subdirectories contain vocabularies and label files. */
static void report_dropped_assets(Arena *arena, Str directory)
{
    static const char *const subdirectories[] = {"assets", "assets.extra"};
    for (size_t i = 0; directory.size && i < COUNT_OF(subdirectories); i++) {
        const char *path =
            str_format(arena, STR_FMT "/%s", STR_ARG(directory), subdirectories[i]).data;
        Strs files = is_directory(path) ? list_directory(arena, path) : (Strs){0};
        Buffer names = {.cx = arena->cx};
        FOR_EACH (file, files)
            buffer_printf(&names, "%s" STR_FMT, names.size ? ", " : "", STR_ARG(*file));
        if (files.count)
            add_note(arena->cx, "dropped the files in %s/: %s", subdirectories[i], names.data);
        buffer_release(&names);
    }
}

/* The main op, which TensorFlow runs once after it has restored the variables */

/* TensorFlow 2 names it in a signature, and TensorFlow 1 in one of two collections. */
static Str find_main_op(Arena *arena, Str meta_graph)
{
    Context *cx = arena->cx;
    Str key = STR("__saved_model_init_op");
    const Entry *entry = find_entry(read_map(arena, meta_graph, MetaGraphDef_signature_def), key);
    entry = entry ? find_entry(read_map(arena, entry->value, SignatureDef_outputs), key) : NULL;
    if (entry)
        return proto_get_bytes(cx, entry->value, TensorInfo_name);
    Entries collections = read_map(arena, meta_graph, MetaGraphDef_collection_def);
    entry = find_entry(collections, STR("saved_model_main_op"));
    entry = entry ? entry : find_entry(collections, STR("legacy_init_op"));
    Str nodes = entry ? proto_get_bytes(cx, entry->value, CollectionDef_node_list) : (Str){0};
    return proto_get_bytes(cx, nodes, NodeList_value);
}

static bool changes_variable(const Node *node)
{
    return node && node->foreign && node->foreign->effect == EFFECT_STATE && node->in_count > 0;
}

/* Returns whether `graph` computes the same values on every run, and executes all its
 * assignments. */
static bool is_deterministic(const Graph *graph)
{
    FOR_NODES (node, graph) {
        Str op = node_get_op_name(node);
        if (node->body_count || str_starts_with(op, TF_PREFIX "Random") ||
            tf_node_is(node, "TruncatedNormal") || tf_node_is(node, "Multinomial"))
            return false;
    }
    return true;
}

/* An assignment to a reference variable returns the variable, so `target` may be such a result. */
static void record_initialization(Reader *reader, const Value *target, Ref value)
{
    const Node *variable = target ? skip_identities(target)->producer : NULL;
    while (changes_variable(variable))
        variable = skip_identities(variable->in[0])->producer;
    if (!variable || !variable->foreign)
        return;
    void **slot = map_get_slot(&reader->initializations,
                               tf_get_variable_name(reader->cx, variable->foreign->payload));
    Initialization initialization = {*slot ? (Ref){0} : value};
    *slot = arena_copy(reader->arena, &initialization, 1, sizeof initialization);
}

static void read_main_op(Reader *reader, Str name)
{
    const Graph *graph = read_auxiliary_graph(reader, name);
    bool can_evaluate = is_deterministic(graph);
    FOR_NODES (node, graph) {
        for (int i = 0; node->body_count && i < node->in_count; i++)
            record_initialization(reader, node->in[i], (Ref){0});
        if (!changes_variable(node))
            continue;
        const Def *def = map_get(&reader->program->main.by_name, node->name);
        bool is_evaluated = can_evaluate && is_simple_assignment(node) && def &&
                            def->message.data == node->foreign->payload.data;
        record_initialization(reader, node->in[0], is_evaluated ? def->inputs[1] : (Ref){0});
    }
}

void tf_read_saved_model(Model *model, const Source *source, Str saved_model,
                         const Mapping *mapping, Str directory)
{
    Context *cx = model->cx;
    Str meta_graph = choose_meta_graph(cx, saved_model);
    const Entry *signature = choose_signature(model->arena, meta_graph, source->signature);
    if (!signature)
        fail(cx, NF_UNSUPPORTED,
             "the SavedModel has no signature; save it with `signatures=`, or with Keras's "
             "export()");
    Program *program =
        tf_parse_program(model->arena, proto_get_bytes(cx, meta_graph, MetaGraphDef_graph_def));
    Reader *reader = tf_reader_new(model, program, mapping);
    load_variables(reader, meta_graph, directory);
    Str main_op = find_main_op(model->arena, meta_graph);
    if (main_op.size)
        read_main_op(reader, main_op);
    tf_register_cuts(reader, source->inputs);
    add_inputs(reader, signature->value);
    add_outputs(reader, signature->value);
    tf_resolve_links(reader);
    report_dropped_assets(model->arena, directory);
}
