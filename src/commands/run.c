/* The run command: evaluates a model once. */
#include <math.h>

#include "codecs/npy.h"
#include "commands/commands.h"
#include "eval/sampler.h"
#include "pipeline/dataset.h"
#include "pipeline/evaluation.h"
#include "present/tables.h"

enum { MAX_LISTED_ELEMENTS = 4 };

typedef struct RunCommand {
    Session *session;
    bool returns_inputs; /* The outputs are not needed. */
    const Graph *graph;
    const Tensor *inputs;
    Tensor *outputs;
} RunCommand;

static void evaluate_model(void *data)
{
    RunCommand *run = data;
    Arena *arena = &run->session->arena;
    EvalOptions options = get_evaluation_options(run->session->options);
    run->outputs = NEW_ARRAY(arena, Tensor, run->graph->outputs.count);
    if (run->inputs)
        evaluate_graph(run->graph, run->inputs, run->outputs, &options);
    else
        run->inputs = sampler_next(sampler_new(arena, run->graph, NULL, options.seed), arena,
                                   run->returns_inputs ? NULL : run->outputs, options);
}

/* An element type that NumPy lacks is converted to one that represents all its values. */
static NamedTensors name_tensors(Arena *arena, const Ports *ports, const Tensor *tensors)
{
    NamedTensors named = {0};
    for (size_t i = 0; i < ports->count; i++) {
        Tensor tensor = tensors[i];
        if (elem_is_computable(tensor.elem) && !npy_has_type(tensor.elem))
            tensor =
                tensor_copy(arena, &tensor,
                            elem_is_float(tensor.elem) ? ELEM_F32 : elem_get_unpacked(tensor.elem));
        if (tensor.elem != ELEM_UNKNOWN)
            PUSH(arena, named, (NamedTensor){ports->items[i].name, tensor});
    }
    return named;
}

/* Names that map to the same file name get a numeric suffix. */
static const char *make_unique_path(Arena *arena, const char *directory, Str name,
                                    Table *used_names)
{
    const char *file = get_tensor_file_name(arena, name);
    for (int number = 2; map_get(used_names, str_from(file)); number++)
        file = get_tensor_file_name(arena, str_format(arena, STR_FMT ".%d", STR_ARG(name), number));
    *map_get_slot(used_names, str_from(file)) = used_names;
    return str_format(arena, "%s/%s", directory, file).data;
}

/* Returns the paths of the files, which are committed together. */
static const char **save_tensors(Session *session, const Model *model, const NamedTensors *tensors,
                                 const char *destination)
{
    Arena *arena = &session->arena;
    bool is_file = is_tensor_file(destination);
    if (is_file && tensors->count != 1)
        fail(session->cx, NF_USAGE, "--save %s: the model has %zu outputs, so give a directory",
             destination, tensors->count);
    FOR_EACH (entry, *tensors)
        if (!npy_has_type(entry->tensor.elem))
            fail(session->cx, NF_UNSUPPORTED,
                 "\"" STR_FMT "\" is %s, which a .npy file cannot store", STR_ARG(entry->name),
                 elem_get_name(entry->tensor.elem));
    OutputTransaction *transaction = transaction_new(arena, &model->sources);
    if (!is_file)
        transaction_create_directory(transaction, destination);

    const char **paths = NEW_ARRAY(arena, const char *, tensors->count);
    Table used_names = {.arena = arena};
    for (size_t i = 0; i < tensors->count; i++) {
        paths[i] = is_file
                       ? destination
                       : make_unique_path(arena, destination, tensors->items[i].name, &used_names);
        Output *output = transaction_create_file(transaction, paths[i], SYMLINK_FOLLOW);
        npy_write(session->cx, output, &tensors->items[i].tensor);
        output_finish(output);
    }
    transaction_commit(transaction);
    return paths;
}

typedef struct TensorSummary {
    double min, max, mean; /* NaN if empty; `mean` also if an element is NaN. */
    Str first;
} TensorSummary;

static TensorSummary summarize_tensor(Arena *arena, const Tensor *tensor)
{
    TensorSummary summary = {NAN, NAN, NAN, STR("")};
    if (!elem_is_computable(tensor->elem))
        return summary;
    const double *numbers = tensor_copy(arena, tensor, ELEM_F64).data;
    int64_t count = tensor_get_count(tensor);
    for (int64_t i = 0; i < count; i++) {
        summary.min = fmin(summary.min, numbers[i]);
        summary.max = fmax(summary.max, numbers[i]);
        summary.mean = (i ? summary.mean : 0) + numbers[i] / (double)count;
        if (i < MAX_LISTED_ELEMENTS)
            summary.first =
                str_format(arena, "%s%s%g%s", summary.first.data, i ? " " : "", numbers[i],
                           i == MAX_LISTED_ELEMENTS - 1 && count > i + 1 ? " ..." : "");
    }
    return summary;
}

static void print_outputs_json(Session *session, const NamedTensors *tensors, const char **paths)
{
    Buffer *out = session->output;
    json_open(out, NULL, "{");
    json_open(out, "outputs", "[");
    FOR_EACH (entry, *tensors) {
        TensorSummary summary = summarize_tensor(&session->arena, &entry->tensor);
        json_open(out, NULL, "{");
        json_put_string(out, "name", entry->name);
        json_put_string(out, "type", str_from(elem_get_name(entry->tensor.elem)));
        json_open(out, "shape", "[");
        for (int axis = 0; axis < entry->tensor.rank; axis++)
            json_put_int(out, NULL, entry->tensor.shape[axis]);
        buffer_append(out, STR("]"));
        json_put_float(out, "min", summary.min);
        json_put_float(out, "max", summary.max);
        json_put_float(out, "mean", summary.mean);
        if (paths)
            json_put_string(out, "file", str_from(paths[entry - tensors->items]));
        buffer_append(out, STR("}"));
    }
    buffer_append(out, STR("]"));
    print_notes(session);
    buffer_append(out, STR("}\n"));
}

static void print_outputs_text(Session *session, const NamedTensors *tensors, const char **paths)
{
    Arena *arena = &session->arena;
    TextTable table = {arena, "llrrrl"};
    ADD_ROW(&table, STR("output"), STR("type"), STR("min"), STR("max"), STR("mean"),
            str_from(paths ? "file" : "values"));
    FOR_EACH (entry, *tensors) {
        TensorSummary summary = summarize_tensor(arena, &entry->tensor);
        ADD_ROW(&table, entry->name, str_from(tensor_format_type(arena, &entry->tensor)),
                str_format(arena, "%g", summary.min), str_format(arena, "%g", summary.max),
                str_format(arena, "%g", summary.mean),
                paths ? str_from(paths[entry - tensors->items]) : summary.first);
    }
    text_table_print(session->output, &table);
    print_notes(session);
}

static void load_and_evaluate(RunCommand *run, ModelLocation location)
{
    Session *session = run->session;
    const Options *options = session->options;
    report_unused_options(options, session->cx, RUNNING);
    LoadedModel loaded = load_for_evaluation(session, location, get_interface_options(options));
    run->graph = loaded.model->graphs.items[0];
    const Dataset *dataset =
        run->returns_inputs ? NULL : dataset_open(session, run->graph, &options->data, "--data");
    if (dataset && dataset_get_count(dataset) > 1)
        fail(session->cx, NF_USAGE, "run takes one sample, but the data has %zu",
             dataset_get_count(dataset));
    if (dataset)
        run->inputs = dataset_load(dataset, 0, &session->arena);
    else if (run->graph->inputs.count)
        add_note(session->cx, "the inputs are random; give your own with --data");
    if (call_protected(session->cx, evaluate_model, run) != NF_OK)
        rethrow_with_context(session->cx, "%s", loaded.label);
}

NamedTensors run_model(Session *session, ModelLocation model)
{
    const Options *options = session->options;
    RunCommand run = {session};
    load_and_evaluate(&run, model);
    NamedTensors outputs = name_tensors(&session->arena, &run.graph->outputs, run.outputs);
    const char **paths =
        options->save ? save_tensors(session, run.graph->model, &outputs, options->save) : NULL;
    if (!options->quiet)
        (options->json ? print_outputs_json : print_outputs_text)(session, &outputs, paths);
    return outputs;
}

NamedTensors generate_random_inputs(Session *session, ModelLocation model)
{
    RunCommand run = {session, .returns_inputs = true};
    load_and_evaluate(&run, model);
    return name_tensors(&session->arena, &run.graph->inputs, run.inputs);
}
