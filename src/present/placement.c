#include "present/placement.h"

#include "present/tables.h"

enum { MAX_LISTED_FALLBACKS = 12 };

typedef struct EngineLoad {
    int64_t nodes, partitions, streams;
} EngineLoad;

static EngineLoad get_engine_load(const Placement *placement, const Engine *engine)
{
    EngineLoad load = {0};
    FOR_EACH (partition, placement->partitions)
        if (partition->engine == engine) {
            load.nodes += (int64_t)partition->nodes.count;
            load.partitions++;
        }
    FOR_EACH (stream, placement->streams)
        load.streams += *stream == engine;
    return load;
}

static Engines list_engines(const Compilation *compilation)
{
    Engines engines = {0};
    FOR_EACH (engine, compilation->backends.accelerators)
        PUSH(&compilation->session->arena, engines, *engine);
    PUSH(&compilation->session->arena, engines, compilation->backends.cpu);
    return engines;
}

static void json_put_indices(Buffer *out, const char *key, const Indices *indices)
{
    json_open(out, key, "[");
    for (size_t i = indices->count; i--;)
        json_put_int(out, NULL, indices->items[i]);
    buffer_append(out, STR("]"));
}

void json_put_partition(Buffer *out, const Placement *placement, const Partition *partition)
{
    json_put_int(out, "id", partition - placement->partitions.items);
    json_put_string(out, "engine", str_from(partition->engine->table.name));
    json_put_int(out, "nodes", (int64_t)partition->nodes.count);
    json_put_int(out, "stream", partition->stream);
    json_put_indices(out, "needs", &partition->dependencies);
    json_put_indices(out, "waits", &partition->waits);
    json_put_bool(out, "signals", partition->signals);
}

static void print_placement_json(Buffer *out, const Placement *placement, const Engines *engines)
{
    json_open(out, "placement", "{");
    json_open(out, "engines", "[");
    FOR_EACH (engine, *engines) {
        EngineLoad load = get_engine_load(placement, *engine);
        json_open(out, NULL, "{");
        json_put_string(out, "name", str_from((*engine)->table.name));
        json_put_int(out, "nodes", load.nodes);
        json_put_int(out, "partitions", load.partitions);
        json_put_int(out, "streams", load.streams);
        buffer_append(out, STR("}"));
    }
    buffer_append(out, STR("]"));
    json_open(out, "partitions", "[");
    FOR_EACH (partition, placement->partitions) {
        json_open(out, NULL, "{");
        json_put_partition(out, placement, partition);
        buffer_append(out, STR("}"));
    }
    buffer_append(out, STR("]"));
    json_open(out, "fallbacks", "[");
    FOR_EACH (fallback, placement->fallbacks) {
        json_open(out, NULL, "{");
        json_put_string(out, "op", (*fallback)->op);
        json_put_string(out, "reason", str_from((*fallback)->reason));
        json_open(out, "nodes", "[");
        FOR_EACH (node, (*fallback)->nodes)
            json_put_string(out, NULL, node_get_name(*node));
        buffer_append(out, STR("]}"));
    }
    buffer_append(out, STR("]}"));
}

static void print_placement_text(Session *session, const Placement *placement,
                                 const Engines *engines)
{
    Arena *arena = &session->arena;
    TextTable table = {arena, "lrrr"};
    ADD_ROW(&table, STR(""));
    ADD_ROW(&table, STR("engine"), STR("nodes"), STR("partitions"), STR("streams"));
    FOR_EACH (engine, *engines) {
        EngineLoad load = get_engine_load(placement, *engine);
        ADD_ROW(&table, str_format(arena, "  %s", (*engine)->table.name),
                format_number(arena, load.nodes), format_number(arena, load.partitions),
                format_number(arena, load.streams));
    }
    text_table_print(session->output, &table);
    if (!placement->fallbacks.count)
        return;

    table = (TextTable){arena, "lrl"};
    ADD_ROW(&table, STR(""));
    ADD_ROW(&table, STR("fell back"), STR("nodes"), STR("because"));
    for (size_t i = 0; i < MIN(placement->fallbacks.count, MAX_LISTED_FALLBACKS); i++) {
        const Fallback *fallback = placement->fallbacks.items[i];
        ADD_ROW(&table, str_format(arena, "  " STR_FMT, STR_ARG(fallback->op)),
                format_number(arena, (int64_t)fallback->nodes.count), str_from(fallback->reason));
    }
    if (placement->fallbacks.count > MAX_LISTED_FALLBACKS)
        ADD_ROW(&table, STR("  others"), STR(""), STR("--json lists them all"));
    text_table_print(session->output, &table);
}

void print_placement(const Compilation *compilation)
{
    Session *session = compilation->session;
    if (!compilation->placement)
        return;
    Engines engines = list_engines(compilation);
    if (session->options->json)
        print_placement_json(session->output, compilation->placement, &engines);
    else
        print_placement_text(session, compilation->placement, &engines);
}
