/* The old plan is removed first and the new plan is published last, so a plan is never paired with
 * another plan's partitions. */
#include "commands/split.h"

#include "base/path.h"
#include "formats/registry.h"
#include "present/placement.h"
#include "present/tables.h"
#include "rewrite/speculate.h"

#define PLAN_NAME "plan.json"
#define PLAN_START "{\"format\": \"netfold-plan\""
#define PARTITION_PREFIX "partition-"

enum { PLAN_VERSION = 1 };

typedef struct Split {
    Compilation *compilation;
    Arena *arena;
    OutputTransaction *transaction;
    const char *directory, *result_path;
} Split;

static bool is_result_path(const Split *split, Str name)
{
    FileStatus directory, result_directory;
    return split->result_path && str_is_equal(name, path_get_name(split->result_path)) &&
           os_get_status(split->directory, &directory) &&
           os_get_status(path_join_sibling(split->arena, split->result_path, STR(".")),
                         &result_directory) &&
           file_id_is_equal(directory.id, result_directory.id);
}

/* Returns the path of `name` in the directory. Fails if the source or the result has that path. */
static const char *get_checked_path(const Split *split, Str name)
{
    const char *path = path_join(split->arena, split->directory, name);
    if (mappings_contain(&split->compilation->model->sources, path))
        fail(split->arena->cx, NF_IO,
             "--split would replace the source %s; choose another directory", path);
    if (is_result_path(split, name))
        fail(split->arena->cx, NF_USAGE,
             "--split writes a file to %s, which is also the output path; choose another name",
             split->result_path);
    return path;
}

/* Only the files that the old plan names, and their data files, are removed. */
static void remove_old_plan(const Split *split)
{
    const char *path = path_join(split->arena, split->directory, STR(PLAN_NAME));
    if (!path_exists(path))
        return;
    Str plan = map_file(split->arena, path)->bytes;
    if (!str_starts_with(plan, PLAN_START))
        fail(split->arena->cx, NF_IO, "%s is not a netfold plan; choose another directory", path);
    transaction_remove_file(split->transaction, path);
    Table strings = {.arena = split->arena};
    while (plan.size)
        *map_get_slot(&strings, str_take_until(&plan, '"')) = &strings;
    Strs names = list_directory(split->arena, split->directory);
    FOR_EACH (name, names)
        if (str_starts_with(*name, PARTITION_PREFIX) && map_get(&strings, strip_data_suffix(*name)))
            transaction_remove_file(split->transaction, get_checked_path(split, *name));
}

static Str get_partition_file_name(const Split *split, size_t index)
{
    return str_format(split->arena, PARTITION_PREFIX "%zu%s", index,
                      split->compilation->format->extensions[0]);
}

typedef struct PartitionWrite {
    const Split *split;
    const char *path;
} PartitionWrite;

static void write_partition(void *data)
{
    const PartitionWrite *writing = data;
    Compilation *compilation = writing->split->compilation;
    const Options *options = compilation->session->options;
    lower_partition(compilation);
    compilation->format->write(compilation->model, &compilation->target,
                               &(Destination){writing->path, writing->split->transaction,
                                              SYMLINK_REPLACE,
                                              .external_data = options->external_data,
                                              .elide_weights = options->elide_weights});
}

static void write_partitions(const Split *split)
{
    Compilation *compilation = split->compilation;
    Model *model = compilation->model;
    bool interface_changed = model->interface_changed;
    model->interface_changed = true;
    for (size_t i = 0; i < compilation->placement->partitions.count; i++) {
        PartitionWrite writing = {split,
                                  get_checked_path(split, get_partition_file_name(split, i))};
        if (call_with_isolated_graph(compilation->partition_graphs[i], write_partition, &writing) !=
            NF_OK)
            rethrow_with_context(model->cx, "%s", writing.path);
    }
    model->interface_changed = interface_changed;
}

static void json_put_tensor(Buffer *out, Str name, const Value *value)
{
    json_open(out, NULL, "{");
    json_put_string(out, "name", name);
    json_put_string(out, "type", str_from(elem_get_name(value->elem)));
    if (get_rank(value) != RANK_UNKNOWN) {
        json_open(out, "shape", "[");
        for (int axis = 0; axis < get_rank(value); axis++)
            json_put_int(out, NULL,
                         dim_is_const(get_dim(value, axis)) ? get_dim(value, axis).offset : -1);
        buffer_append(out, STR("]"));
    }
    buffer_append(out, STR("}"));
}

static void json_put_interface(Buffer *out, const Graph *graph)
{
    json_open(out, "inputs", "[");
    FOR_EACH (port, graph->inputs)
        json_put_tensor(out, port->name, port->value);
    buffer_append(out, STR("]"));
    json_open(out, "outputs", "[");
    for (size_t i = 0; i < graph->outputs.count; i++)
        json_put_tensor(out, graph->outputs.items[i].name, graph_get_output(graph, i));
    buffer_append(out, STR("]"));
}

static void write_plan(const Split *split)
{
    const Compilation *compilation = split->compilation;
    const Placement *placement = compilation->placement;
    Buffer out = {.cx = split->arena->cx};
    buffer_append(&out, STR(PLAN_START));
    json_put_int(&out, "version", PLAN_VERSION);
    json_put_interface(&out, compilation->model->graphs.items[0]);
    json_open(&out, "streams", "[");
    FOR_EACH (engine, placement->streams)
        json_put_string(&out, NULL, str_from((*engine)->table.name));
    buffer_append(&out, STR("]"));
    json_open(&out, "partitions", "[");
    for (size_t i = 0; i < placement->partitions.count; i++) {
        buffer_append(&out, i ? STR(",\n{") : STR("\n{"));
        json_put_partition(&out, placement, &placement->partitions.items[i]);
        json_put_string(&out, "file", get_partition_file_name(split, i));
        json_put_interface(&out, compilation->partition_graphs[i]);
        buffer_append(&out, STR("}"));
    }
    buffer_append(&out, STR("\n]}\n"));
    const char *path = get_checked_path(split, STR(PLAN_NAME));
    output_fill(transaction_create_file(split->transaction, path, SYMLINK_REPLACE),
                buffer_get_str(&out));
}

void split_write(Compilation *compilation, OutputTransaction *transaction, const char *directory,
                 const char *result_path)
{
    Split split = {compilation, &compilation->session->arena, transaction, directory, result_path};
    transaction_create_directory(transaction, directory);
    remove_old_plan(&split);
    write_partitions(&split);
    write_plan(&split);
}
