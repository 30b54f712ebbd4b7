/* TensorFlow's files: a GraphDef or a SavedModel, each in binary or as text. */
#include <ctype.h>

#include "base/path.h"
#include "formats/tf/import/import.h"
#include "formats/tf/read/reader.h"

/* Covers the name and operator of the first node, or the comments before it. */
enum { PROBE_BYTES = 4096 };

/* A SavedModel starts with its schema's version, which is 1, and goes on with a graph. */
static const char saved_model_start[] = "\x08\x01\x12";

/* Binary files have lengths and tags that are control characters. */
static bool is_text(Str bytes)
{
    for (size_t i = 0; i < MIN(bytes.size, PROBE_BYTES); i++)
        if (iscntrl((unsigned char)bytes.data[i]) && !isspace((unsigned char)bytes.data[i]))
            return false;
    return true;
}

/* Whether the first line that is no comment starts with this word. */
static bool text_starts_with(Str text, const char *word)
{
    while (text.size) {
        Str line = str_take_until(&text, '\n');
        while (line.size && !isgraph((unsigned char)*line.data))
            line = (Str){line.data + 1, line.size - 1};
        if (line.size && *line.data != '#')
            return str_starts_with(line, word);
    }
    return false;
}

static bool is_saved_model(Str bytes)
{
    if (!is_text(bytes))
        return str_starts_with(bytes, saved_model_start);
    return text_starts_with(bytes, "saved_model_schema_version") ||
           text_starts_with(bytes, "meta_graphs");
}

/* Returns the name of the SavedModel's main file in the directory `container`, or NULL. */
static const char *find_saved_model(const Container *container)
{
    static const char *const names[] = {"saved_model.pb", "saved_model.pbtxt"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (container_has_entry(container, names[i]))
            return names[i];
    return NULL;
}

/* A binary graph starts with a node field, whose first field is the node's name. */
static bool probe_tf(const Container *container)
{
    if (container->kind != CONTAINER_FILE)
        return find_saved_model(container) != NULL;
    Str bytes = container_get_bytes(container);
    if (is_saved_model(bytes))
        return true;
    if (is_text(bytes))
        return text_starts_with(bytes, "node");
    size_t at = 1;
    while (at < bytes.size && (bytes.data[at] & 0x80))
        at++;
    return bytes.data[0] == '\n' && at + 1 < bytes.size && bytes.data[at + 1] == '\n';
}

static Str get_source_directory(const Source *source)
{
    if (!source->container.path || !source->container.file)
        return source->container.path ? str_from(source->container.path) : (Str){0};
    const char *slash = strrchr(source->container.path, '/');
    return slash ? (Str){source->container.path, MAX((size_t)(slash - source->container.path), 1)}
                 : STR(".");
}

static void read_tf(Model *model, const Source *source)
{
    const Container *container = &source->container;
    const Mapping *file = container->file;
    if (!file) {
        const char *name = find_saved_model(container);
        REQUIRE(model->cx, name, "saved_model.pb was removed from the directory");
        file = map_source(model, path_join(model->arena, container->path, str_from(name)));
    }
    Str bytes = file->bytes;
    REQUIRE(model->cx, !str_starts_with(bytes, "\xff\xfe") && !str_starts_with(bytes, "\xfe\xff"),
            "the text is saved as UTF-16; save it as UTF-8");
    bool saved_model = !source->container.file || is_saved_model(bytes);
    if (is_text(bytes)) {
        bytes =
            (saved_model ? tf_parse_saved_model_text : tf_parse_graph_text)(model->arena, bytes);
        file = NULL;
    } else {
        file = proto_map_metadata(model->arena, file);
        bytes = file->bytes;
    }
    if (saved_model)
        tf_read_saved_model(model, source, bytes, file, get_source_directory(source));
    else
        tf_read_graph(model, source, bytes, file);
}

const Format tf_format = {
    .name = "tf",
    .title = "TensorFlow",
    .dialect = "tf",
    .kernel_family = "tensorflow",
    .has_signatures = true,
    .extensions = {".pb", ".pbtxt"},
    .probe = probe_tf,
    .read = read_tf,
    .canonicalize = &tf_canonicalize_rules,
};
