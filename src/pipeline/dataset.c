#include "pipeline/dataset.h"

#include <ctype.h>

#include "base/path.h"
#include "codecs/npy.h"
#include "eval/compare.h"
#include "pipeline/interface/interface.h"

/* An array that holds an input's tensor for one or more samples. */
typedef struct SampleArray {
    const char *label;
    const Mapping *file; /* NULL for an array in memory. */
    NpyArray npy;
    Tensor sample_type; /* The type of one sample. */
    size_t sample_count;
} SampleArray;

/* All data for one input. A single tensor is used for every sample. */
typedef struct InputData {
    ARRAY(SampleArray) arrays;
    size_t sample_count;
} InputData;

struct Dataset {
    Arena *arena;
    const Graph *graph;
    InputData *inputs; /* One per input. */
    size_t count;
};

const char *get_tensor_file_name(Arena *arena, Str name)
{
    char *text = (char *)str_format(arena, STR_FMT ".npy", STR_ARG(name)).data;
    for (unsigned char *at = (unsigned char *)text; *at; at++)
        if (iscntrl(*at) || strchr("/\\:*?\"<>|", *at) || (*at == '.' && (char *)at == text))
            *at = '_';
    return text;
}

bool is_tensor_file(const char *path)
{
    return has_extension(path, ".npy");
}

/* Adding arrays */

/* Sets the sample type and the sample count. The array can have one more leading axis than the
 * input, a multiple of its fixed batch size, or no batch axis. */
static void split_into_samples(SampleArray *array, const Value *input)
{
    Tensor *sample = &array->sample_type;
    *sample = array->npy.tensor;
    array->sample_count = 1;
    int rank = get_rank(input);
    if (rank != RANK_UNKNOWN && sample->rank == rank + 1) {
        array->sample_count = (size_t)sample->shape[0];
        memmove(sample->shape, sample->shape + 1, (size_t)--sample->rank * sizeof *sample->shape);
    } else if (rank > 1 && sample->rank == rank - 1) {
        memmove(sample->shape + 1, sample->shape, (size_t)sample->rank++ * sizeof *sample->shape);
        sample->shape[0] = 1;
    } else if (rank > 1 && sample->rank == rank && dim_is_const(get_dim(input, 0))) {
        int64_t batch = get_dim(input, 0).offset;
        if (batch > 0 && sample->shape[0] % batch == 0) {
            array->sample_count = (size_t)(sample->shape[0] / batch);
            sample->shape[0] = batch;
        }
    }
}

static bool is_compatible_input(const Tensor *tensor, const Value *input)
{
    for (int axis = 0; axis < MIN(get_rank(input), tensor->rank); axis++)
        if (dim_differs(get_dim(input, axis), dim_from_int(tensor->shape[axis])))
            return false;
    bool converts = elem_is_computable(tensor->elem) && elem_is_computable(input->elem);
    return (get_rank(input) == tensor->rank || get_rank(input) == RANK_UNKNOWN) &&
           (converts || input->elem == tensor->elem || input->elem == ELEM_UNKNOWN);
}

static void add_array(Dataset *set, const Port *port, SampleArray array)
{
    split_into_samples(&array, port->value);
    if (!array.sample_count || !is_compatible_input(&array.sample_type, port->value))
        fail(set->arena->cx, NF_INVALID, "%s is %s, but the input \"" STR_FMT "\" is %s%s",
             array.label, tensor_format_type(set->arena, &array.npy.tensor), STR_ARG(port->name),
             elem_get_name(port->value->elem), shape_format(set->arena, port->value->shape));
    InputData *input_data = &set->inputs[port - set->graph->inputs.items];
    PUSH(set->arena, input_data->arrays, array);
    input_data->sample_count += array.sample_count;
    set->count = MAX(set->count, input_data->sample_count);
}

typedef struct ArrayOpenCall {
    Context *cx;
    SampleArray array;
} ArrayOpenCall;

static void open_array(void *data)
{
    ArrayOpenCall *call = data;
    call->array.npy = npy_open(call->cx, call->array.file->bytes);
}

static void add_file(Dataset *set, const Port *port, const char *path)
{
    ArrayOpenCall call = {set->arena->cx, {path, map_file(set->arena, path)}};
    if (call_protected(call.cx, open_array, &call) != NF_OK)
        rethrow_with_context(call.cx, "%s", path);
    const Mapping *file = call.array.file;
    release_pages(file, file->bytes.data, file->bytes.size);
    add_array(set, port, call.array);
}

/* Finding files */

/* Adds the files that are named after inputs. Returns whether there were any. */
static bool add_named_files(Dataset *set, const char *directory, const Strs *names)
{
    bool found = false;
    FOR_EACH (port, set->graph->inputs) {
        const char *expected = get_tensor_file_name(set->arena, port->name);
        FOR_EACH (name, *names) {
            if (name->size != strlen(expected) || !is_tensor_file(name->data) ||
                strncmp(name->data, expected, name->size - strlen(".npy")) != 0)
                continue;
            add_file(set, port, path_join(set->arena, directory, *name));
            found = true;
        }
    }
    return found;
}

static bool add_all_files(Dataset *set, const Port *port, const char *directory, const Strs *names)
{
    bool found = false;
    FOR_EACH (name, *names) {
        if (!is_tensor_file(name->data))
            continue;
        add_file(set, port, path_join(set->arena, directory, *name));
        found = true;
    }
    return found;
}

static bool add_subdirectories(Dataset *set, const char *directory, const Strs *names)
{
    bool found = false;
    FOR_EACH (name, *names) {
        const char *path = path_join(set->arena, directory, *name);
        Strs inner = is_directory(path) ? list_directory(set->arena, path) : (Strs){0};
        found |= add_named_files(set, path, &inner);
    }
    return found;
}

/* If `port` is NULL, `directory` is one sample or has one subdirectory per sample. */
static void add_directory(Dataset *set, const Port *port, const char *directory)
{
    Strs names = list_directory(set->arena, directory);
    if (!port &&
        (add_named_files(set, directory, &names) || add_subdirectories(set, directory, &names)))
        return;
    port = port ? port : get_single_input(set->graph);
    REQUIRE(set->arena->cx, port,
            "the directory %s has no NAME.npy for any input; the inputs are %s", directory,
            format_input_names(set->graph));
    REQUIRE(set->arena->cx, add_all_files(set, port, directory, &names),
            "the directory %s has no .npy file", directory);
}

/* Parses NAME=PATH or PATH. Both parts can contain `=`, so the separator is the first one that
 * follows an input's name. */
static void add_path_argument(Dataset *set, Str text, const char *option)
{
    const Port *port = NULL;
    const char *path = text.data, *equals = strchr(path, '=');
    for (const char *at = equals; at && !port; at = strchr(at + 1, '='))
        if ((port = find_port(&set->graph->inputs, (Str){text.data, (size_t)(at - text.data)})))
            path = at + 1;

    if (equals && !port && !path_exists(path))
        fail(set->arena->cx, NF_USAGE, "%s: there is no input \"%.*s\"; the inputs are %s", option,
             (int)(equals - path), path, format_input_names(set->graph));

    const Port *single_input = get_single_input(set->graph);
    if (is_directory(path))
        add_directory(set, port, path);
    else if (port || single_input)
        add_file(set, port ? port : single_input, path);
    else
        fail(set->arena->cx, NF_USAGE, "%s needs NAME= before %s; the inputs are %s", option, path,
             format_input_names(set->graph));
}

static void add_sample_tensor(Dataset *set, const NamedTensor *sample)
{
    const Port *port = sample->name.size ? find_port(&set->graph->inputs, sample->name)
                                         : get_single_input(set->graph);
    if (!port)
        fail(set->arena->cx, NF_USAGE, "there is no input \"" STR_FMT "\"; the inputs are %s",
             STR_ARG(sample->name), format_input_names(set->graph));
    add_array(set, port, (SampleArray){"the tensor", .npy = {sample->tensor}});
}

const Dataset *dataset_open(Session *session, const Graph *graph, const Strs *paths,
                            const char *option)
{
    const Options *options = session->options;
    if (!paths->count && !options->samples.count)
        return NULL;
    Dataset *set = NEW(&session->arena, Dataset);
    *set = (Dataset){&session->arena, graph,
                     NEW_ARRAY(&session->arena, InputData, graph->inputs.count)};
    FOR_EACH (path, *paths)
        add_path_argument(set, *path, option);
    FOR_EACH (sample, options->samples)
        add_sample_tensor(set, sample);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Port *port = &graph->inputs.items[i];
        size_t sample_count = set->inputs[i].sample_count;
        if (!sample_count && !port->default_value)
            fail(session->cx, NF_USAGE, "there is no data for the input \"" STR_FMT "\"",
                 STR_ARG(port->name));
        if (sample_count > 1 && sample_count != set->count)
            fail(session->cx, NF_USAGE,
                 "the input \"" STR_FMT "\" has %zu samples, but another has %zu",
                 STR_ARG(port->name), sample_count, set->count);
    }
    return set;
}

size_t dataset_get_count(const Dataset *dataset)
{
    return dataset->count;
}

/* Loading */

/* Floats can be rounded; other types must represent the values exactly. */
static Tensor convert_to_input_type(Arena *arena, const Port *port, const SampleArray *array,
                                    const Tensor *source)
{
    ElemType elem = port->value->elem;
    if (elem == source->elem || elem == ELEM_UNKNOWN)
        return *source;
    Tensor tensor = tensor_copy(arena, source, elem);
    if (elem_is_float(elem))
        return tensor;
    Tensor before = tensor_copy(arena, source, ELEM_F64),
           after = tensor_copy(arena, &tensor, ELEM_F64);
    Difference change = compare_tensors(&before, &after);
    REQUIRE(arena->cx, !change.unequal_count,
            "%s has the value %g, but the input \"" STR_FMT "\" is %s", array->label,
            change.expected, STR_ARG(port->name), elem_get_name(elem));
    return tensor;
}

static Tensor load_tensor(const InputData *input_data, const Port *port, size_t index, Arena *arena)
{
    const SampleArray *array = input_data->arrays.items;
    if (input_data->sample_count == input_data->arrays.count) {
        array += index;
        index = 0;
    }
    while (index >= array->sample_count)
        index -= array++->sample_count;
    Tensor tensor = array->sample_type;
    int64_t count = tensor_get_count(&tensor);
    tensor.data = arena_alloc(arena, tensor_count_bytes(&tensor), 1);
    npy_read(&array->npy, (int64_t)index * count, count, tensor.data);
    if (array->file)
        release_pages(array->file, array->file->bytes.data, array->file->bytes.size);
    return convert_to_input_type(arena, port, array, &tensor);
}

Tensor *dataset_load(const Dataset *dataset, size_t index, Arena *arena)
{
    const Ports *ports = &dataset->graph->inputs;
    Tensor *tensors = NEW_ARRAY(arena, Tensor, ports->count);
    for (size_t i = 0; i < ports->count; i++) {
        const InputData *input_data = &dataset->inputs[i];
        if (input_data->sample_count)
            tensors[i] =
                load_tensor(input_data, &ports->items[i], index % input_data->sample_count, arena);
    }
    return tensors;
}
