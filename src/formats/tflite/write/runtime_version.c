#include "formats/tflite/write/runtime_version.h"

#include <stdio.h>

#include "formats/tflite/file.h"

#define METADATA_NAME_TEXT "min_runtime_version"

/* The converter reserves CONTENT_SIZE bytes. A release is major, minor and patch as the digits of
 * one number in base RADIX, so that releases compare as integers. */
enum { CONTENT_SIZE = 16, RADIX = 1000 };

/* An upper bound for the operator versions that runtime_versions.def does not list. */
#define NEWEST_RELEASE STR("2.22")

static const char *const releases[TFL_COUNT] = {
#define RELEASES(name, list) [TFL_##name] = (list),
#include "formats/tflite/write/runtime_versions.def"
#undef RELEASES
};

static int parse_release(Str text)
{
    int release = 0;
    for (int part = 0; part < 3; part++) {
        Str digits = str_take_until(&text, '.');
        int number = 0;
        for (size_t i = 0; i < digits.size && digits.data[i] >= '0' && digits.data[i] <= '9'; i++)
            number = MIN(10 * number + (digits.data[i] - '0'), RADIX - 1);
        release = release * RADIX + number;
    }
    return release;
}

static int get_operator_release(const Operator *op)
{
    const char *list = releases[op->builtin->id];
    Str remaining = str_from(list ? list : ""), release = {0};
    for (int version = 1; version <= op->version; version++)
        release = str_take_until(&remaining, ' ');
    return list ? parse_release(release.size ? release : NEWEST_RELEASE) : 0;
}

/* The source's own entry covers the operators that are passed through. */
static int get_graph_release(Arena *scratch, const Graph *graph)
{
    int release = 0;
    FOR_NODES (node, graph) {
        Operator op = operator_unpack(scratch, node);
        int required = op.is_lowered ? get_operator_release(&op) : 0;
        release = MAX(release, required);
        for (int i = 0; i < node->body_count; i++) {
            required = get_graph_release(scratch, node->bodies[i]);
            release = MAX(release, required);
        }
    }
    return release;
}

static Str update_entry(Model *model, Str entry)
{
    Str content = entry;
    if (!str_is(str_take_until(&content, 0), METADATA_NAME_TEXT))
        return entry;
    Arena scratch = {.cx = model->cx};
    int release = 0;
    FOR_EACH (graph, model->graphs) {
        int required = get_graph_release(&scratch, *graph);
        release = MAX(release, required);
    }
    arena_release(&scratch);
    if (release <= parse_release(content))
        return entry;
    char *bytes = NEW_ARRAY(model->arena, char, sizeof METADATA_NAME_TEXT + CONTENT_SIZE);
    memcpy(bytes, METADATA_NAME_TEXT, sizeof METADATA_NAME_TEXT);
    snprintf(bytes + sizeof METADATA_NAME_TEXT, CONTENT_SIZE, "%d.%d.%d",
             release / RADIX / RADIX % RADIX, release / RADIX % RADIX, release % RADIX);
    return (Str){bytes, sizeof METADATA_NAME_TEXT + CONTENT_SIZE};
}

void update_min_runtime_version(Model *model)
{
    const Annotation *old = model->annotations;
    for (model->annotations = NULL; old; old = old->next)
        annotation_add(model, &model->annotations, old->key,
                       str_is_equal(old->key, METADATA_KEY) ? update_entry(model, old->bytes)
                                                            : old->bytes);
}
