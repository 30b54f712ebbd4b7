#include "formats/registry.h"

#include "base/path.h"

const Format *const all_formats[] = {
    &onnx_format, &tflite_format, &circle_format, &tf_format, &text_format, &dot_format, NULL};

/* Files that are often mistaken for models. */
static const struct {
    const char *start, *explanation;
} unsupported_signatures[] = {
    {"version https://git-lfs", "this is a Git LFS pointer, not the model; run `git lfs pull`"},
    {"<!DOCTYPE", "this is a web page, not a model; download the file itself"},
    {"<!doctype", "this is a web page, not a model; download the file itself"},
    {"<html", "this is a web page, not a model; download the file itself"},
    {"\x89HDF", "this is an HDF5 file, as Keras saves; export the model as a SavedModel"},
    {"\x1f\x8b", "this file is compressed with gzip; unpack it first"},
    {"\xfd"
     "7zXZ",
     "this file is compressed with xz; unpack it first"},
    {"GGUF", "this is a GGUF file, which has weights but no graph"},
};

static const Format *find_format_by_extension(const char *path)
{
    for (const Format *const *format = all_formats; path && *format; format++)
        for (size_t i = 0; i < COUNT_OF((*format)->extensions) && (*format)->extensions[i]; i++)
            if (has_extension(path, (*format)->extensions[i]))
                return *format;
    return NULL;
}

static const char *list_writable_formats(Arena *arena, bool as_extensions)
{
    Buffer list = {.cx = arena->cx};
    for (const Format *const *format = all_formats; *format; format++)
        if ((*format)->write)
            buffer_printf(&list, "%s%s", list.size ? ", " : "",
                          as_extensions ? (*format)->extensions[0] : (*format)->name);
    return buffer_get_str(&list).data;
}

const Format *select_output_format(Arena *arena, const char *path)
{
    const Format *format = find_format_by_extension(path);
    if (!format || !format->write)
        fail(arena->cx, NF_USAGE, "%s: the output's name must end in one of %s", path,
             list_writable_formats(arena, true));
    return format;
}

const Format *find_writable_format(Arena *arena, const char *name)
{
    for (const Format *const *format = all_formats; *format; format++)
        if ((*format)->write &&
            str_is_equal_ignoring_case(str_from(name), str_from((*format)->name)))
            return *format;
    fail(arena->cx, NF_USAGE, "the output format \"%s\" is not one of %s", name,
         list_writable_formats(arena, false));
}

const Format *get_source_format(const Model *model)
{
    for (const Format *const *format = all_formats; *format; format++)
        if ((*format)->dialect && str_is(model->dialect, (*format)->dialect))
            return *format;
    return NULL;
}

bool has_same_kernel_family(const Model *model, const Format *format)
{
    const Format *source = get_source_format(model);
    return source && source->kernel_family && format->kernel_family &&
           strcmp(source->kernel_family, format->kernel_family) == 0;
}

Properties transfer_properties(const Model *model, const Format *format)
{
    const Format *source = get_source_format(model);
    Properties accepted = {0};
    if (!source || !source->get_properties || !format->dialect ||
        str_is(model->dialect, format->dialect))
        return accepted;
    Properties properties = source->get_properties(model);
    Table keys = {.arena = model->arena};
    FOR_EACH (property, properties) {
        void **slot = map_get_slot(&keys, property->key);
        if (!*slot && !property->is_opaque && format->accepts_property &&
            format->accepts_property(property))
            PUSH(model->arena, accepted, *property);
        else
            add_note(model->cx, "dropped the metadata \"" STR_FMT "\", which %s cannot hold",
                     STR_ARG(property->key), format->title);
        *slot = property;
    }
    return accepted;
}

Str strip_data_suffix(Str name)
{
    for (const Format *const *format = all_formats; *format; format++)
        if ((*format)->data_suffix && str_ends_with(name, (*format)->data_suffix))
            return (Str){name.data, name.size - strlen((*format)->data_suffix)};
    return name;
}

static bool probe_format(const Format *format, const Container *container)
{
    return format && format->probe && format->probe(container);
}

const Format *detect_input_format(Context *cx, const Container *container)
{
    Str bytes = container_get_bytes(container);
    REQUIRE(cx, bytes.size || container->kind != CONTAINER_FILE, "the file is empty");
    for (size_t i = 0; i < COUNT_OF(unsupported_signatures); i++)
        REQUIRE(cx, !str_starts_with(bytes, unsupported_signatures[i].start), "%s",
                unsupported_signatures[i].explanation);
    const Format *named = find_format_by_extension(container->path);
    if (probe_format(named, container))
        return named;
    for (const Format *const *format = all_formats; *format; format++)
        if (probe_format(*format, container))
            return *format;
    REQUIRE(cx, container->kind != CONTAINER_DIRECTORY,
            "the directory is not a SavedModel: it has no saved_model.pb");
    REQUIRE(cx, container->kind != CONTAINER_ZIP,
            "this is a zip archive, as PyTorch and Keras save; export the model to ONNX or as a "
            "SavedModel");
    REQUIRE(cx, named && named->read, "this is not an ONNX, TensorFlow, TFLite or Circle model");
    return named;
}
