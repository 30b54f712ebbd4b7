/* The entry points of the reader and the writer, and the annotations that they exchange. */
#ifndef NETFOLD_FORMATS_TFLITE_FILE_H
#define NETFOLD_FORMATS_TFLITE_FILE_H

#include "formats/format.h"
#include "formats/tflite/operator.h"

/* Model annotations */
#define FLAVOR_KEY STR("tfl.flavor") /* The source's file identifier. */
#define DESCRIPTION_KEY STR("tfl.description")
#define METADATA_KEY STR("tfl.metadata") /* A name, a zero byte, the content. */
#define ARCHIVE_KEY STR("tfl.archive")   /* The ZIP of associated files, with relative offsets. */

/* Graph annotation: the key of a signature that runs the graph. */
#define SIGNATURE_KEY_KEY STR("tfl.signature")

/* Port annotation: its 32-bit index in a signature, that signature's key, a zero byte, its name. */
#define ALIAS_KEY STR("tfl.alias")

/* Input annotation: its shape until it is resized, in 32 bits per dim. */
#define DEFAULT_SHAPE_KEY STR("tfl.shape")

static inline bool has_identifier(Str file, Flavor flavor)
{
    return file.size >= 8 && memcmp(file.data + 4, get_file_identifier(flavor), 4) == 0;
}

static inline Flavor get_source_flavor(const Model *model)
{
    const Annotation *found = annotation_find(model->annotations, FLAVOR_KEY);
    return found && str_is(found->bytes, get_file_identifier(FLAVOR_CIRCLE)) ? FLAVOR_CIRCLE
                                                                             : FLAVOR_TFLITE;
}

void tflite_read(Model *model, const Source *source);
void tflite_write(Model *model, Flavor flavor, Destination *destination);

/* See Format.get_properties and Format.accepts_property. */
Properties tflite_get_properties(const Model *model);
bool tflite_accepts_property(const Property *property);

/* Returns whether the metadata entry `key` refers to tensors or operators by index. A conversion
 * changes those indices. */
bool is_index_based_metadata(Str key);

/* Adds the signatures of the model's top-level graphs. `tensors` holds, per graph, the tensor
 * indices of its inputs and then of its outputs. */
FlatRef signatures_add(FlatBuilder *out, Arena *arena, const Model *model, int32_t *const *tensors);

extern const RuleSet tflite_canonicalize;

#endif
