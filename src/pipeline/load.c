#include "pipeline/load.h"

#include "formats/registry.h"
#include "ir/loop.h"

static void check_node_bodies(void *node)
{
    check_bodies(node);
}

static void finalize_graph(Graph *graph, void *data)
{
    (void)data;
    Context *cx = graph->model->cx;
    graph_sort(graph);
    if (!graph->model->has_bodies)
        return;
    FOR_NODES (node, graph)
        if ((is_op(node, OP_IF) || is_op(node, OP_LOOP)) &&
            call_protected(cx, check_node_bodies, node) != NF_OK)
            rethrow_with_context(cx, "%s", node_get_label(node));
}

typedef struct LoadState {
    Source source;
    LoadedModel loaded;
} LoadState;

static void read_source(void *data)
{
    LoadState *loading = data;
    Model *model = loading->loaded.model;
    loading->loaded.format = detect_input_format(model->cx, &loading->source.container);
    if (loading->source.signature.size && !loading->loaded.format->has_signatures)
        fail(model->cx, NF_USAGE, "--signature: %s has no signatures",
             loading->loaded.format->title);
    model->node_limit = MAX_NODES_READ;
    loading->loaded.format->read(model, &loading->source);
    model->node_limit = MAX_NODES_CREATED;
    visit_graphs(model, finalize_graph, NULL);
}

static uint64_t sum_source_bytes(const Model *model)
{
    uint64_t bytes = 0;
    Table counted = {.arena = model->arena};
    FOR_EACH (source, model->sources) {
        void **slot = map_get_slot(&counted, (Str){(const char *)source, sizeof *source});
        bytes += *slot ? 0 : (*source)->bytes.size;
        *slot = source;
    }
    return bytes;
}

static Container open_location(Arena *arena, ModelLocation location)
{
    if (location.staged_file)
        return container_from_mapping(location.path, location.staged_file);
    if (!location.path)
        return container_from_mapping(NULL, map_memory(arena, location.bytes));
    return container_open(arena, location.path);
}

LoadedModel load_model(Session *session, ModelLocation location)
{
    const Options *options = session->options;
    Model *model = model_new(&session->arena);
    LoadState loading = {
        .source = {open_location(&session->arena, location), options->inputs, options->outputs,
                   options->signature ? str_from(options->signature) : STR("")},
        .loaded = {model, .label = location.path ? location.path : "the model"},
    };
    if (loading.source.container.file)
        PUSH(&session->arena, model->sources, loading.source.container.file);

    if (call_protected(session->cx, read_source, &loading) != NF_OK)
        rethrow_with_context(session->cx, "%s", loading.loaded.label);
    loading.loaded.bytes = sum_source_bytes(model);
    return loading.loaded;
}
