/* Lays out a TFLite or Circle file. The tables come first. The weights follow in the order of their
 * use, and are never held in memory. */
#include "codecs/zip.h"
#include "formats/tflite/write/writer.h"

enum {
    TFLITE_SCHEMA_VERSION = 3,
    BUFFER_ALIGNMENT = 16,
    /* In a file too large for its offsets, buffers of this size and more follow the FlatBuffer. */
    MIN_APPENDED_BYTES = 1024,
    /* A generous upper bound for the table bytes per value. */
    BYTES_PER_VALUE = 1024,
};

typedef struct DataBuffer {
    Constant *constant;
    uint32_t index;
    bool is_appended;
    size_t bytes_after; /* If inline: the table bytes that follow its gap. */
} DataBuffer;

typedef struct BufferSet {
    ARRAY(DataBuffer *) items; /* Buffer i + 1; buffer 0 is the empty one. */
    Table known;
    uint64_t bytes;
} BufferSet;

static bool has_same_content(const void *item, const void *key)
{
    return constant_is_equal(((const DataBuffer *)item)->constant, (Constant *)key);
}

static uint32_t intern_buffer(Writer *writer, BufferSet *contents, Constant *constant)
{
    if (!constant_get_bytes(constant))
        return 0;
    uint64_t hash = constant_hash(constant);
    DataBuffer *stored = table_find(&contents->known, hash, has_same_content, constant);
    if (!stored) {
        stored = NEW(writer->arena, DataBuffer);
        *stored = (DataBuffer){constant, (uint32_t)contents->items.count + 1};
        PUSH(writer->arena, contents->items, stored);
        table_add(&contents->known, hash, stored);
        contents->bytes += constant_get_bytes(constant);
    }
    return stored->index;
}

static void collect_operands(Writer *writer, BufferSet *contents, const Node *node)
{
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i];
        if (operand && operand->constant && !writer->buffers[operand->id])
            writer->buffers[operand->id] = intern_buffer(writer, contents, operand->constant);
    }
}

static void collect_graphs(Writer *writer, BufferSet *contents)
{
    FOR_EACH (graph, writer->model->graphs)
        PUSH(writer->arena, writer->graphs, *graph);
    for (size_t i = 0; i < writer->graphs.count; i++) {
        const Graph *graph = writer->graphs.items[i];
        FOR_NODES (node, graph) {
            collect_operands(writer, contents, node);
            writer->first_body[node->id] = (int32_t)writer->graphs.count;
            for (int body = 0; body < node->body_count; body++)
                PUSH(writer->arena, writer->graphs, node->bodies[body]);
        }
        collect_operands(writer, contents, graph->sink);
    }
}

typedef struct Metadata {
    Str name;
    uint32_t buffer;
} Metadata;

typedef ARRAY(Metadata) MetadataList;

static Metadata store_metadata(Writer *writer, BufferSet *contents, Str name, Str content)
{
    Constant *bytes = constant_borrow(writer->arena, ELEM_U8, (int64_t)content.size, content.data);
    return (Metadata){name, intern_buffer(writer, contents, bytes)};
}

static MetadataList collect_metadata(Writer *writer, BufferSet *contents,
                                     const Properties *properties)
{
    MetadataList list = {0};
    for (const Annotation *entry = annotation_find(writer->model->annotations, METADATA_KEY); entry;
         entry = annotation_find(entry->next, METADATA_KEY)) {
        Str content = entry->bytes, name = str_take_until(&content, 0);
        PUSH(writer->arena, list, store_metadata(writer, contents, name, content));
    }
    FOR_EACH (property, *properties)
        PUSH(writer->arena, list, store_metadata(writer, contents, property->key, property->value));
    return list;
}

static FlatRef add_metadata(Writer *writer, const MetadataList *list)
{
    FlatRef *items = NEW_ARRAY(writer->arena, FlatRef, list->count);
    for (size_t i = 0; i < list->count; i++) {
        FlatRef name = flat_add_string(&writer->out, list->items[i].name);
        items[i] = FLAT_TABLE(&writer->out, flat_reference(name),
                              flat_nonzero_scalar(4, list->items[i].buffer));
    }
    return list->count ? flat_add_list(&writer->out, items, list->count) : 0;
}

static FlatRef add_buffers(Writer *writer, const BufferSet *contents)
{
    FlatBuilder *out = &writer->out;
    size_t count = contents->items.count + 1;
    bool large = contents->bytes + (uint64_t)writer->model->value_ids * BYTES_PER_VALUE > INT32_MAX;
    FlatRef *items = NEW_ARRAY(writer->arena, FlatRef, count);
    for (size_t i = count; --i;) {
        DataBuffer *stored = contents->items.items[i - 1];
        size_t size = constant_get_bytes(stored->constant);
        stored->is_appended = large && size >= MIN_APPENDED_BYTES;
        if (!stored->is_appended)
            items[i] = flat_add_gap(out, size, BUFFER_ALIGNMENT, &stored->bytes_after);
    }
    for (size_t i = count; --i;) {
        int64_t size = (int64_t)constant_get_bytes(contents->items.items[i - 1]->constant);
        items[i] = items[i] ? FLAT_TABLE(out, flat_reference(items[i]))
                            : FLAT_TABLE(out, [BUFFER_OFFSET] = flat_scalar(8, 0),
                                         [BUFFER_SIZE] = flat_scalar(8, size));
    }
    items[0] = flat_add_table(out, NULL, 0);
    return flat_add_list(out, items, count);
}

/* Circle's readers use CODE_BYTE unless it is CODE_IS_WIDE. TFLite's use the larger of the two
 * fields. */
static FlatRef add_codes(Writer *writer)
{
    FlatBuilder *out = &writer->out;
    FlatRef *items = NEW_ARRAY(writer->arena, FlatRef, writer->codes.count);
    for (size_t i = 0; i < writer->codes.count; i++) {
        const OperatorCode *code = writer->codes.items[i];
        int number = code->builtin->code;
        FlatRef name = code->custom_name.data ? flat_add_string(out, code->custom_name) : 0;
        items[i] =
            FLAT_TABLE(out, [CODE_BYTE] = flat_nonzero_scalar(1, MIN(number, CODE_IS_WIDE)),
                       [CODE_CUSTOM_NAME] = flat_reference(name),
                       [CODE_VERSION] = flat_scalar(code->version == 1 ? 0 : 4, code->version),
                       [CODE_WIDE] = flat_nonzero_scalar(4, number));
    }
    return flat_add_list(out, items, writer->codes.count);
}

static FlatRef add_model(Writer *writer, BufferSet *contents, const Properties *properties)
{
    FlatBuilder *out = &writer->out;
    collect_graphs(writer, contents);
    MetadataList entries = collect_metadata(writer, contents, properties);
    FlatRef buffers = add_buffers(writer, contents);

    FlatRef *items = NEW_ARRAY(writer->arena, FlatRef, writer->graphs.count);
    int32_t **ports = NEW_ARRAY(writer->arena, int32_t *, writer->graphs.count);
    for (size_t i = 0; i < writer->graphs.count; i++)
        items[i] = add_subgraph(writer, writer->graphs.items[i], &ports[i]);
    FlatRef subgraphs = flat_add_list(out, items, writer->graphs.count);
    FlatRef codes = add_codes(writer);
    FlatRef signatures = signatures_add(out, writer->arena, writer->model, ports);
    FlatRef metadata = add_metadata(writer, &entries);
    const Annotation *annotation = annotation_find(writer->model->annotations, DESCRIPTION_KEY);
    FlatRef description = flat_add_string(out, annotation ? annotation->bytes : STR("netfold"));
    int version = writer->flavor == FLAVOR_TFLITE ? TFLITE_SCHEMA_VERSION : 0;
    return FLAT_TABLE(
        out, [MODEL_VERSION] = flat_nonzero_scalar(4, version),
        [MODEL_CODES] = flat_reference(codes), [MODEL_SUBGRAPHS] = flat_reference(subgraphs),
        [MODEL_DESCRIPTION] = flat_reference(description),
        [MODEL_BUFFERS] = flat_reference(buffers), [MODEL_METADATA] = flat_reference(metadata),
        [MODEL_SIGNATURES] = flat_reference(signatures));
}

/* The bytes of the file without its weights, and the positions of the weights. */
typedef struct FileLayout {
    Buffer bytes;
    ARRAY(Splice) splices;
    uint64_t size; /* With the weights. */
} FileLayout;

/* The tables precede all gaps, so they can be parsed in place to find the offset field. */
static void append_buffer(Writer *writer, FileLayout *layout, const DataBuffer *stored)
{
    size_t padding = -layout->size % BUFFER_ALIGNMENT;
    memset(buffer_extend(&layout->bytes, padding), 0, padding);
    layout->size += padding;
    FlatTable root = flat_get_root(writer->cx, buffer_get_str(&layout->bytes));
    FlatList buffers = flat_get_list(&root, MODEL_BUFFERS);
    FlatTable buffer = flat_list_get_table(&buffers, stored->index);
    memcpy(layout->bytes.data + flat_locate_field(&buffer, BUFFER_OFFSET), &layout->size, 8);
    PUSH(writer->arena, layout->splices, (Splice){layout->bytes.size, stored->constant});
    layout->size += constant_get_bytes(stored->constant);
}

static FileLayout assemble_file(Writer *writer, const BufferSet *contents, FlatRef root)
{
    FileLayout layout = {.bytes.cx = writer->cx};
    buffer_append(&layout.bytes,
                  flat_finish(&writer->out, root, get_file_identifier(writer->flavor)));
    layout.size = writer->out.size;
    if (layout.size > INT32_MAX)
        fail(writer->cx, NF_UNSUPPORTED,
             "the graph without its large weights takes %llu bytes, but a FlatBuffer holds at most "
             "%d",
             (unsigned long long)layout.size, INT32_MAX);
    FOR_EACH (stored, contents->items)
        if (!(*stored)->is_appended)
            PUSH(writer->arena, layout.splices,
                 (Splice){writer->out.stored - (*stored)->bytes_after, (*stored)->constant});
    FOR_EACH (stored, contents->items)
        if ((*stored)->is_appended)
            append_buffer(writer, &layout, *stored);
    const Annotation *archive = annotation_find(writer->model->annotations, ARCHIVE_KEY);
    if (archive) {
        zip_append_archive(&layout.bytes, archive->bytes, layout.size);
        layout.size += archive->bytes.size;
    }
    return layout;
}

void tflite_write(Model *model, Flavor flavor, Destination *destination)
{
    Arena *arena = model->arena;
    Arena tables = {.cx = model->cx}; /* Sized by the whole model, even for a partition. */
    Table vtables = {.arena = arena};
    assign_value_names(model);
    Writer writer = {.cx = model->cx,
                     .arena = arena,
                     .model = model,
                     .flavor = flavor,
                     .out = {model->cx, &vtables},
                     .first_body = NEW_ARRAY(&tables, int32_t, model->node_ids),
                     .buffers = NEW_ARRAY(&tables, uint32_t, model->value_ids),
                     .tensors = NEW_ARRAY(&tables, int32_t, model->value_ids),
                     .known_codes.arena = arena,
                     .metadata_refs.arena = arena};
    BufferSet contents = {.known.arena = arena};
    FlatRef root = add_model(&writer, &contents, &destination->properties);
    FileLayout layout = assemble_file(&writer, &contents, root);
    arena_release(&tables);

    Output *output = destination_open(arena, destination);
    write_spliced(model->cx, output, buffer_get_str(&layout.bytes), layout.splices.items,
                  layout.splices.count);
    destination->bytes += layout.size;
    output_finish(output);
}
