/* Decodes a TFLite or Circle model: its top-level graphs, signatures and metadata. */
#include "codecs/zip.h"
#include "formats/tflite/read/reader.h"

static _Noreturn void fail_for_signature(Context *cx, const FlatList *signatures, Str requested)
{
    Buffer keys = {.cx = cx};
    for (size_t i = 0; i < signatures->count; i++) {
        FlatTable signature = flat_list_get_table(signatures, i);
        buffer_printf(&keys, "%s" STR_FMT, i ? ", " : "; it has ",
                      STR_ARG(flat_get_vector(&signature, SIGNATURE_KEY, 1)));
    }
    fail(cx, NF_USAGE, "it has no signature \"" STR_FMT "\"" STR_FMT, STR_ARG(requested),
         STR_ARG(buffer_get_str(&keys)));
}

/* Adds the subgraphs that Flex operators call by name to the top-level graphs. The options of such
 * an operator hold a NodeDef, in which a function's name is a protobuf field with number 1. */
static void read_flex_functions(Reader *reader, Graph **graphs)
{
    enum { NAME_TAG = 1 << 3 | 2, CONTINUATION_BIT = 0x80 };
    Table slots = {.arena = reader->arena};
    for (size_t i = 0; reader->flex_options.count && i < reader->subgraphs.count; i++) {
        FlatTable table = flat_list_get_table(&reader->subgraphs, i);
        Str name = flat_get_vector(&table, SUBGRAPH_NAME, 1);
        tfl_consume_budget(reader, name.size);
        if (name.size)
            *map_get_slot(&slots, name) = &graphs[i];
    }
    /* As in a body, the inputs have whatever sizes the caller passes. */
    reader->depth++;
    while (reader->flex_options.count) {
        Str options = POP(reader->flex_options);
        const uint8_t *bytes = (const uint8_t *)options.data;
        for (size_t i = 0; i + 2 < options.size; i++) {
            size_t start = i + 2, size = bytes[i + 1];
            if (size >= CONTINUATION_BIT)
                size += ((size_t)bytes[start++] - 1) * CONTINUATION_BIT;
            if (bytes[i] != NAME_TAG || size > options.size - start)
                continue;
            tfl_consume_budget(reader, size);
            Graph **slot = map_get(&slots, (Str){options.data + start, size});
            if (slot && !*slot) {
                *slot = tfl_read_graph(reader, slot - graphs);
                PUSH(reader->arena, reader->model->graphs, *slot);
            }
        }
    }
    reader->depth--;
}

/* The first subgraph and those of the signatures, in the file's order. With a signature chosen,
 * only its subgraph is read. */
static void read_entry_points(Reader *reader, const FlatList *signatures, Str requested)
{
    Graph **graphs = NEW_ARRAY(reader->arena, Graph *, reader->subgraphs.count);
    if (!requested.size)
        graphs[0] = tfl_read_graph(reader, 0);
    for (size_t i = 0; i < signatures->count; i++) {
        FlatTable signature = flat_list_get_table(signatures, i);
        Str key = flat_get_vector(&signature, SIGNATURE_KEY, 1);
        if (requested.size && !str_is_equal(requested, key)) {
            add_note(reader->cx, "dropped the signature \"" STR_FMT "\"", STR_ARG(key));
            continue;
        }
        int64_t index = (int64_t)flat_get_uint(&signature, SIGNATURE_SUBGRAPH, 4);
        FlatTable table = tfl_get_item(&reader->subgraphs, index, "subgraph");
        if (!graphs[index])
            graphs[index] = tfl_read_graph(reader, index);
        Str inputs = flat_get_vector(&table, SUBGRAPH_INPUTS, 4);
        Str outputs = flat_get_vector(&table, SUBGRAPH_OUTPUTS, 4);
        tfl_consume_budget(reader, WORK_PER_ITEM * (inputs.size + outputs.size));
        signature_annotate_graph(graphs[index], &signature, inputs, outputs,
                                 tfl_find_conversions(reader, &table));
    }
    for (size_t i = 0; i < reader->subgraphs.count; i++)
        if (graphs[i])
            PUSH(reader->arena, reader->model->graphs, graphs[i]);
    if (!reader->model->graphs.count)
        fail_for_signature(reader->cx, signatures, requested);
    read_flex_functions(reader, graphs);
}

static void read_metadata(Reader *reader, const FlatList *entries)
{
    Model *model = reader->model;
    for (size_t i = 0; i < entries->count; i++) {
        FlatTable entry = flat_list_get_table(entries, i);
        Str name = flat_get_vector(&entry, METADATA_NAME, 1);
        Str content = tfl_get_buffer(reader, flat_get_uint(&entry, METADATA_BUFFER, 4));
        tfl_consume_budget(reader, WORK_PER_ITEM * (i + 1) + name.size + content.size);
        if (str_is(name, "COMPRESSION_METADATA"))
            fail(reader->cx, NF_UNSUPPORTED, "compressed tensors are not supported");
        if (is_index_based_metadata(name)) {
            add_note(reader->cx,
                     "dropped the metadata \"" STR_FMT "\", which describes the old graph",
                     STR_ARG(name));
            continue;
        }
        char *bytes = arena_alloc(reader->arena, name.size + 1 + content.size, 1);
        memcpy(bytes, name.size ? name.data : "", name.size);
        memcpy(bytes + name.size + 1, content.size ? content.data : "", content.size);
        annotation_add(model, &model->annotations, METADATA_KEY,
                       (Str){bytes, name.size + 1 + content.size});
    }
}

void tflite_read(Model *model, const Source *source)
{
    Context *cx = model->cx;
    const Mapping *file = map_metadata(model->arena, source->container.file);
    Str bytes = file->bytes;
    Flavor flavor = has_identifier(bytes, FLAVOR_CIRCLE) ? FLAVOR_CIRCLE : FLAVOR_TFLITE;
    REQUIRE(cx, has_identifier(bytes, flavor), "it is neither a TFLite nor a Circle file");
    FlatTable root = flat_get_root(cx, bytes);
    Reader reader = {.cx = cx,
                     .model = model,
                     .arena = model->arena,
                     .file = file,
                     .flavor = flavor,
                     .codes = flat_get_list(&root, MODEL_CODES),
                     .subgraphs = flat_get_list(&root, MODEL_SUBGRAPHS),
                     .buffers = flat_get_list(&root, MODEL_BUFFERS),
                     .work_left = BASE_WORK_BUDGET + WORK_PER_BYTE * (uint64_t)bytes.size};
    REQUIRE(cx, reader.subgraphs.count, "it has no subgraph");
    flat_retain_metadata(file, &reader.buffers, BUFFER_DATA);
    model->dialect = STR("tfl");
    annotation_add(model, &model->annotations, FLAVOR_KEY, str_from(get_file_identifier(flavor)));

    FlatList metadata = flat_get_list(&root, MODEL_METADATA);
    FlatList signatures = flat_get_list(&root, MODEL_SIGNATURES);
    read_metadata(&reader, &metadata);
    read_entry_points(&reader, &signatures, source->signature);
    Str description = flat_get_vector(&root, MODEL_DESCRIPTION, 1);
    if (description.size)
        annotation_add(model, &model->annotations, DESCRIPTION_KEY, description);
    Str archive = zip_extract_trailing(model->arena, bytes);
    if (archive.size)
        annotation_add(model, &model->annotations, ARCHIVE_KEY, archive);
}
