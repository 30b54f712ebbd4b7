/* The interface of a file format. A format does not depend on other formats or on the shared
 * passes. */
#ifndef NETFOLD_FORMATS_FORMAT_H
#define NETFOLD_FORMATS_FORMAT_H

#include "formats/container.h"
#include "rewrite/rule.h"

typedef struct Source {
    Container container; /* A plain file is not empty. */
    /* The names from --inputs and --outputs. The pipeline applies them. A reader can use them to
     * skip unreachable nodes, and to define the interface if its format has none. */
    Strs inputs, outputs;
    Str signature; /* The entry point to read; empty for the default. */
} Source;

/* Maps an additional file of `model` and appends it to the model's sources. */
const Mapping *map_source(Model *model, const char *path);

/* An item of a model's metadata, such as its class names or an attached label file. */
typedef struct Property {
    Str key, value;
    bool is_opaque; /* The value is missing, or means something only in the source's format. */
} Property;

typedef ARRAY(Property) Properties;

typedef struct Destination {
    const char *path; /* NULL to write into memory from `allocator`. */
    OutputTransaction *transaction;
    SymlinkPolicy symlink_policy;
    OutputAllocator allocator;
    bool external_data, elide_weights;
    Properties properties; /* From a source of another format. */
    uint64_t bytes;        /* The writer adds the size of all that it writes. */
    Output *model_file;    /* Set by the writer. Reading it back gives the complete model. */
} Destination;

/* Stages a file at the destination's path, or an output in memory. The first is `model_file`. */
Output *destination_open(Arena *arena, Destination *destination);

typedef struct Format {
    const char *name;    /* "onnx" */
    const char *title;   /* "ONNX" */
    const char *dialect; /* The prefix of its foreign nodes, or NULL. */
    const char *extensions[3];
    bool has_optional_inputs; /* It can store Port.default_value. */
    bool has_strict_runtime;  /* See infer_dim_constraints_pass. */
    /* Whether it supports Source.signature, Target.opset and Destination.elide_weights. */
    bool has_signatures, has_opsets, can_elide_weights;
    const char *data_suffix;   /* Appended to a model's path for its external data. Optional. */
    const char *kernel_family; /* Optional. Formats of one family share their kernels. */

    /* Returns whether the first bytes or the entries of `container` identify this format. read()
     * gets a directory or a ZIP archive only if this accepted it. Optional. */
    bool (*probe)(const Container *container);

    /* Decodes `source` into an empty model and sets its dialect. Graphs can be unsorted. Must
     * validate every length, index and depth. The pipeline prefixes error messages with the
     * path. */
    void (*read)(Model *model, const Source *source);
    const RuleSet *canonicalize;

    /* Updates the annotations of a port whose axes are being permuted. Optional. */
    void (*transpose_port)(Model *model, Port *port, Perm perm);

    /* Encodes a sorted graph that the target accepts and has lowered, and stages the files. Every
     * output has a producer of its own, or is a constant or the input of the same name. */
    void (*write)(Model *model, const Target *target, Destination *destination);

    /* Lists the metadata of a model of this dialect. Optional. */
    Properties (*get_properties)(const Model *model);

    /* Returns whether write() can store the property. Optional. */
    bool (*accepts_property)(const Property *property);

    /* Returns the operator name of `node` in this format, for summaries, or "" if the format stores
     * it as a constant. `target` is NULL for a model that was just read. Optional: the default is
     * the foreign name without its dialect. */
    Str (*operator_name)(const Target *target, const Node *node);

    /* Calls add() with the name of every operator that the writer can produce. */
    void (*list_written)(void (*add)(void *data, Str name), void *data);
} Format;

extern const Format onnx_format, tf_format, tflite_format, circle_format, text_format, dot_format;

#endif
