/* Staging an ONNX model, and its data file if it has one.
 *
 * Two files cannot be replaced atomically, but a graph must never be paired with other weights. So
 * the commit has three steps: a graph that refers to a temporary alias of the new weights, then the
 * weights under their final name, then the final graph. */
#include "base/path.h"
#include "formats/onnx/write/writer.h"

/* Protobuf libraries read no larger message. */
static const uint64_t max_model_bytes = INT32_MAX;

typedef struct WriteRequest {
    Model *model;
    Arena *arena;
    int opset;
    Destination *destination;
} WriteRequest;

/* `data_path` is NULL to embed all weights. */
static Writer *encode_model(const WriteRequest *request, const char *data_path)
{
    Writer *w = NEW(request->arena, Writer);
    *w = (Writer){request->model,
                  request->arena,
                  request->opset,
                  proto_writer_new(request->arena),
                  data_path ? path_get_name(data_path) : (Str){0},
                  proto_writer_new(request->arena)};
    onnx_encode_model(w);
    FOR_EACH (property, request->destination->properties) {
        ProtoMark mark = proto_begin(&w->out, MODEL_METADATA_PROPS);
        proto_put_bytes(&w->out, ENTRY_KEY, property->key);
        proto_put_bytes(&w->out, ENTRY_VALUE, property->value);
        proto_end(&w->out, mark);
    }
    return w;
}

static void write_content(const WriteRequest *request, Output *output, const ProtoWriter *content)
{
    write_spliced(request->model->cx, output, buffer_get_str(&content->metadata),
                  content->splices.items, content->splices.count);
    output_finish(output);
}

/* Returns whether the old model at the destination stays readable through a link's other path. */
static bool has_other_path(const char *path)
{
    FileStatus status;
    return os_get_entry_status(path, &status) &&
           (status.type == FILE_SYMLINK || status.link_count > 1);
}

static bool is_in_place(const WriteRequest *request)
{
    const Mappings *sources = &request->model->sources;
    return sources->count && is_mapped_file(sources->items[0], request->destination->path);
}

/* Returns whether a model that outlives the commit may need the file at `data_path`. */
static bool is_data_file_in_use(const WriteRequest *request, const char *data_path)
{
    if (has_other_path(request->destination->path))
        return path_exists(data_path);
    return !is_in_place(request) && mappings_contain(&request->model->sources, data_path);
}

static const char *choose_data_path(const WriteRequest *request)
{
    const char *model_path = request->destination->path;
    const char *path = str_format(request->arena, "%s" DATA_SUFFIX, model_path).data;
    for (int number = 1; is_data_file_in_use(request, path); number++)
        path = str_format(request->arena, "%s.%d" DATA_SUFFIX, model_path, number).data;
    return path;
}

/* The weights become no more readable than the model that they replace. */
static Output *create_data_file(const WriteRequest *request, const char *data_path)
{
    Output *data =
        transaction_create_file(request->destination->transaction, data_path, SYMLINK_REPLACE);
    output_restrict_permissions(data, request->destination->path);
    if (is_in_place(request))
        FOR_EACH (source, request->model->sources)
            output_restrict_permissions(data, (*source)->path);
    return data;
}

static void write_with_data_file(const WriteRequest *request)
{
    Context *cx = request->model->cx;
    Destination *destination = request->destination;
    if (!destination->path)
        fail(cx, NF_UNSUPPORTED, "a model with external data must be written to a file");
    const char *data_path = choose_data_path(request);
    const Writer *w = encode_model(request, data_path);
    if (proto_get_size(&w->out) > max_model_bytes)
        fail(cx, NF_UNSUPPORTED,
             "the graph without its weights takes %llu bytes, but ONNX allows at most %llu",
             (unsigned long long)proto_get_size(&w->out), (unsigned long long)max_model_bytes);
    destination->bytes += proto_get_size(&w->out) + proto_get_size(&w->data);
    if (w->data.splices.count) {
        /* Runtimes look for the data beside the path that they open, not beside a link's target. */
        destination->symlink_policy = SYMLINK_REPLACE;
        Output *first_graph = destination_open(request->arena, destination);
        Output *data = create_data_file(request, data_path);
        write_content(request, first_graph,
                      &encode_model(request, output_reserve_alias(data))->out);
        write_content(request, data, &w->data);
    }
    write_content(request, destination_open(request->arena, destination), &w->out);
}

/* Returns false, and writes nothing, if the model is too large for one file. */
static bool write_single_file(const WriteRequest *request)
{
    Writer *w = encode_model(request, NULL);
    bool fits = proto_get_size(&w->out) <= max_model_bytes;
    if (fits) {
        request->destination->bytes += proto_get_size(&w->out);
        write_content(request, destination_open(request->arena, request->destination), &w->out);
    }
    buffer_release(&w->out.metadata);
    return fits;
}

void onnx_write(Model *model, const Target *target, Destination *destination)
{
    if (model->graphs.count > 1)
        fail(model->cx, NF_UNSUPPORTED,
             "an ONNX file holds one graph, but the model has %zu; choose one with --signature",
             model->graphs.count);
    WriteRequest request = {model, model->arena, target->opset, destination};
    assign_value_names(model);
    bool is_external = destination->external_data ||
                       (destination->path && annotation_find(model->annotations, KEY_EXTERNAL));
    if (is_external || !write_single_file(&request))
        write_with_data_file(&request);
}
