/* A GraphDef declares no interface. Its placeholders become the inputs, and its unused results the
 * outputs. */
#include "formats/tf/read/reader.h"

/* Up to this version, a placeholder whose shape was not fully known was given an empty one. */
enum { LAST_VERSION_WITHOUT_PARTIAL_SHAPES = 21 };

static bool is_placeholder(const Def *def)
{
    return str_is(def->op, "Placeholder") || str_is(def->op, "PlaceholderV2");
}

static Shape get_placeholder_shape(Context *cx, const Def *def)
{
    ProtoField shape = tf_find_attr_field(cx, def->message, "shape", AttrValue_shape);
    return shape.number ? tf_decode_shape(cx, shape.bytes) : (Shape){.rank = RANK_UNKNOWN};
}

/* Freezing often drops the version. A partial shape then shows that the graph is new enough. */
static bool is_empty_shape_scalar(const Reader *reader)
{
    const Function *main = &reader->program->main;
    if (reader->program->version > LAST_VERSION_WITHOUT_PARTIAL_SHAPES)
        return true;
    for (const Def *def = main->defs; def < main->defs + main->def_count; def++) {
        Shape shape = is_placeholder(def) ? get_placeholder_shape(reader->cx, def) : (Shape){0};
        if (!shape_is_static(&shape))
            return true;
    }
    return false;
}

static void add_placeholders(Reader *reader)
{
    const Function *main = &reader->program->main;
    bool has_scalars = is_empty_shape_scalar(reader);
    for (Def *def = main->defs; def < main->defs + main->def_count; def++) {
        if (!is_placeholder(def))
            continue;
        Shape shape = get_placeholder_shape(reader->cx, def);
        if (shape.rank == 0 && !has_scalars)
            shape.rank = RANK_UNKNOWN;
        Ref tensor = {def, 0};
        tf_add_input(reader, tensor, def->name, tf_get_result_elem(reader->arena, tensor), shape);
    }
}

/* Excludes unused nodes that are not intended as outputs, such as savers and assertions. */
static bool is_default_output(const Def *def)
{
    static const char *const excluded_ops[] = {"Assert",        "Const",
                                               "Exit",          "MergeV2Checkpoints",
                                               "NoOp",          "Placeholder",
                                               "PlaceholderV2", "PlaceholderWithDefault",
                                               "PrintV2",       "Save",
                                               "SaveV2",        "Switch",
                                               "VarHandleOp",   "VarIsInitializedOp",
                                               "Variable",      "VariableV2"};
    if (def->used || def->guard || tf_changes_variable(def->op) ||
        str_ends_with(def->op, "Summary"))
        return false;
    for (size_t i = 0; i < COUNT_OF(excluded_ops); i++)
        if (tf_def_is(def, excluded_ops[i]))
            return false;
    return true;
}

static void add_output(Reader *reader, Ref ref)
{
    Scope *root = reader->root;
    graph_add_output(root->graph, tf_get_tensor_name(reader, root, ref),
                     tf_read_value(reader, root, ref));
}

static void add_default_outputs(Reader *reader)
{
    const Function *main = &reader->program->main;
    for (Def *def = main->defs; def < main->defs + main->def_count; def++) {
        if (!is_default_output(def))
            continue;
        int count = str_starts_with(def->op, "FusedBatchNorm") ? 1 : def->result_count;
        for (int index = 0; index < count; index++)
            add_output(reader, (Ref){def, index});
    }
}

/* Returns false if a name is not in the main graph. It may be in a function, or be misspelled. */
static bool add_named_outputs(Reader *reader, Strs names)
{
    Refs found = {0};
    FOR_EACH (name, names) {
        Ref ref = tf_find_tensor(reader->program, *name);
        if (ref.def)
            PUSH(reader->arena, found, ref);
    }
    FOR_EACH (ref, found)
        add_output(reader, *ref);
    return found.count == names.count;
}

void tf_read_graph(Model *model, const Source *source, Str graph_def, const Mapping *mapping)
{
    if (source->signature.size)
        fail(model->cx, NF_USAGE,
             "a GraphDef has no signatures; choose with --inputs and --outputs");
    Reader *reader = tf_reader_new(model, tf_parse_program(model->arena, graph_def), mapping);
    Graph *graph = reader->root->graph;
    add_placeholders(reader);
    tf_register_cuts(reader, source->inputs);
    if (!source->outputs.count || !add_named_outputs(reader, source->outputs))
        add_default_outputs(reader);
    REQUIRE(
        model->cx, graph->outputs.count || source->outputs.count,
        "no node's result is left unused, so the outputs are unknown; name them with --outputs");
    tf_resolve_links(reader);
}
