/* The Format descriptors of TFLite and Circle. */
#include "formats/tflite/file.h"
#include "formats/tflite/operator.h"
#include "formats/tflite/tensor_metadata.h"
#include "formats/tflite/write/runtime_version.h"

static bool probe_tflite(const Container *container)
{
    return has_identifier(container_get_bytes(container), FLAVOR_TFLITE);
}

static bool probe_circle(const Container *container)
{
    return has_identifier(container_get_bytes(container), FLAVOR_CIRCLE);
}

static void write_tflite(Model *model, const Target *target, Destination *destination)
{
    (void)target;
    update_min_runtime_version(model);
    tflite_write(model, FLAVOR_TFLITE, destination);
}

static void write_circle(Model *model, const Target *target, Destination *destination)
{
    (void)target;
    tflite_write(model, FLAVOR_CIRCLE, destination);
}

static Str get_operator_name(const Target *target, const Node *node)
{
    (void)target;
    BuiltinId id = get_node_builtin(node);
    Str name = node_get_op_name(node);
    if (id != TFL_NONE)
        str_take_until(&name, '.');
    return id == TFL_VARIABLE ? (Str){0} : name;
}

static void list_operators(Flavor flavor, void (*add)(void *data, Str name), void *data)
{
    for (const Builtin *builtin = builtins; builtin < builtins + TFL_COUNT; builtin++) {
        bool lowered = builtin->kernels && strpbrk(builtin->kernels, "123456789");
        if (flavor == FLAVOR_CIRCLE ? lowered && onert_has_operator(builtin)
                                    : lowered && builtin->code >= 0)
            add(data, str_from(builtin_get_name(builtin)));
    }
}

static void list_tflite_operators(void (*add)(void *data, Str name), void *data)
{
    list_operators(FLAVOR_TFLITE, add, data);
}

static void list_circle_operators(void (*add)(void *data, Str name), void *data)
{
    list_operators(FLAVOR_CIRCLE, add, data);
}

static Str permute_default_shape(Arena *arena, Str sizes, Perm perm)
{
    if (sizes.size != sizeof(int32_t) * perm.rank)
        return sizes;
    int32_t *permuted = NEW_ARRAY(arena, int32_t, perm.rank);
    for (int axis = 0; axis < perm.rank; axis++)
        permuted[axis] = (int32_t)flat_get_item(sizes, perm.at[axis], sizeof(int32_t));
    return (Str){(const char *)permuted, sizes.size};
}

static Str permute_metadata(Arena *arena, Str metadata, Perm perm)
{
    Quantization quantization = quantization_decode(arena->cx, metadata);
    if (count_scales(&quantization) <= 1 || quantization.axis < 0 || quantization.axis >= perm.rank)
        return metadata;
    quantization.axis = perm_invert(perm).at[quantization.axis];
    return quantization_encode(arena, &quantization);
}

static void transpose_port(Model *model, Port *port, Perm perm)
{
    const Annotation *old = port->annotations;
    for (port->annotations = NULL; old; old = old->next) {
        Str bytes = old->bytes;
        if (str_is_equal(old->key, DEFAULT_SHAPE_KEY))
            bytes = permute_default_shape(model->arena, bytes, perm);
        else if (str_is_equal(old->key, TENSOR_METADATA_KEY))
            bytes = permute_metadata(model->arena, bytes, perm);
        annotation_add(model, &port->annotations, old->key, bytes);
    }
}

const Format tflite_format = {
    .name = "tflite",
    .title = "TFLite",
    .dialect = "tfl",
    .kernel_family = "tensorflow",
    .extensions = {".tflite"},
    .has_signatures = true,
    .probe = probe_tflite,
    .read = tflite_read,
    .canonicalize = &tflite_canonicalize,
    .transpose_port = transpose_port,
    .write = write_tflite,
    .get_properties = tflite_get_properties,
    .accepts_property = tflite_accepts_property,
    .operator_name = get_operator_name,
    .list_written = list_tflite_operators,
};

const Format circle_format = {
    .name = "circle",
    .title = "Circle",
    .dialect = "tfl",
    .kernel_family = "tensorflow",
    .extensions = {".circle"},
    .has_signatures = true,
    .probe = probe_circle,
    .read = tflite_read,
    .canonicalize = &tflite_canonicalize,
    .transpose_port = transpose_port,
    .write = write_circle,
    .get_properties = tflite_get_properties,
    .accepts_property = tflite_accepts_property,
    .operator_name = get_operator_name,
    .list_written = list_circle_operators,
};
