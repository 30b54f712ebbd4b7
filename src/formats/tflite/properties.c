/* A model's metadata entries and associated files, as properties for other formats. */
#include "base/escape.h"
#include "codecs/zip.h"
#include "formats/tflite/file.h"

typedef enum {
    KEY_OPAQUE,      /* The entry means something only in this format. */
    KEY_ENCODING,    /* It describes the file, and says nothing about the model. */
    KEY_INDEX_BASED, /* It refers to tensors or operators by index. */
} ReservedKeyKind;

/* Entries that runtimes and converters interpret. */
typedef struct ReservedKey {
    const char *key;
    ReservedKeyKind kind;
} ReservedKey;

static const ReservedKey reserved_keys[] = {
    {"min_runtime_version", KEY_ENCODING},
    {"CONVERSION_METADATA", KEY_ENCODING},
    {"keep_stablehlo_constant", KEY_ENCODING},
    {"buffer_location", KEY_ENCODING},
    {"TFLITE_METADATA", KEY_OPAQUE},
    {"reduced_precision_support", KEY_OPAQUE},
    {"COMPRESSION_METADATA", KEY_OPAQUE},
    {"OfflineMemoryAllocation", KEY_INDEX_BASED},
    {"model_control_dependencies", KEY_INDEX_BASED},
    {"debug_metadata", KEY_INDEX_BASED},
    {"ONE_op_table", KEY_INDEX_BASED},
    {"ONE_source_table", KEY_INDEX_BASED},
    {"ONE_execution_plan_table", KEY_INDEX_BASED},
};

static const ReservedKey *find_reserved_key(Str key)
{
    for (size_t i = 0; i < COUNT_OF(reserved_keys); i++)
        if (str_is(key, reserved_keys[i].key))
            return &reserved_keys[i];
    return NULL;
}

bool is_index_based_metadata(Str key)
{
    const ReservedKey *reserved = find_reserved_key(key);
    return reserved && reserved->kind == KEY_INDEX_BASED;
}

Properties tflite_get_properties(const Model *model)
{
    Properties properties = {0};
    for (const Annotation *entry = annotation_find(model->annotations, METADATA_KEY); entry;
         entry = annotation_find(entry->next, METADATA_KEY)) {
        Str value = entry->bytes, key = str_take_until(&value, 0);
        const ReservedKey *reserved = find_reserved_key(key);
        if (!reserved || reserved->kind != KEY_ENCODING)
            PUSH(model->arena, properties, (Property){key, value, .is_opaque = reserved != NULL});
    }
    const Annotation *archive = annotation_find(model->annotations, ARCHIVE_KEY);
    ZipEntries files = zip_list_entries(model->arena, archive ? archive->bytes : (Str){0});
    FOR_EACH (file, files)
        PUSH(model->arena, properties,
             (Property){file->name, file->content, .is_opaque = !file->content.data});
    return properties;
}

bool tflite_accepts_property(const Property *property)
{
    return !find_reserved_key(property->key) && is_utf8_text(property->key);
}
