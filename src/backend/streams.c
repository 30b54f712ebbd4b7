/* Assigns streams and events with vector clocks. A stream runs its partitions sequentially. For
 * each stream, a partition's clock holds the latest partition that is guaranteed to have finished
 * when it finishes. An event is needed only for a dependency that the clock does not cover. */
#include "backend/streams.h"

typedef struct Scheduler {
    Arena *arena;
    Placement *placement;
    size_t max_stream_count;
    int *clocks;   /* One clock per partition; entries are indices plus 1. */
    Indices tails; /* Each stream's last partition so far. */
} Scheduler;

static int *get_clock(const Scheduler *scheduler, int partition)
{
    return &scheduler->clocks[(size_t)partition * scheduler->max_stream_count];
}

static void merge_clock(const Scheduler *scheduler, int *clock, int partition)
{
    for (size_t stream = 0; stream < scheduler->tails.count; stream++)
        clock[stream] = MAX(clock[stream], get_clock(scheduler, partition)[stream]);
}

/* Prefers the stream whose last partition is the latest ancestor of `partition`, then a new stream,
 * and at the engine's limit the least recently used stream. */
static int choose_stream(Scheduler *scheduler, const Partition *partition, const int *ancestors)
{
    Engines *streams = &scheduler->placement->streams;
    const int *tails = scheduler->tails.items;
    int ended = -1, oldest = -1, count = 0;
    for (int stream = 0; stream < (int)streams->count; stream++) {
        if (streams->items[stream] != partition->engine)
            continue;
        count++;
        if (ancestors[stream] > tails[stream] && (ended < 0 || tails[stream] > tails[ended]))
            ended = stream;
        if (oldest < 0 || tails[stream] < tails[oldest])
            oldest = stream;
    }
    if (ended >= 0 || count == partition->engine->table.streams)
        return ended >= 0 ? ended : oldest;
    PUSH(scheduler->arena, *streams, partition->engine);
    PUSH(scheduler->arena, scheduler->tails, -1);
    return (int)streams->count - 1;
}

static void assign_stream(Scheduler *scheduler, int index)
{
    Partition *partitions = scheduler->placement->partitions.items, *partition = &partitions[index];
    int *clock = get_clock(scheduler, index);
    FOR_EACH (dependency, partition->dependencies)
        merge_clock(scheduler, clock, *dependency);
    int stream = partition->stream = choose_stream(scheduler, partition, clock);

    memset(clock, 0, scheduler->max_stream_count * sizeof *clock);
    if (scheduler->tails.items[stream] >= 0)
        merge_clock(scheduler, clock, scheduler->tails.items[stream]);
    /* Latest first, because the event of a later dependency can make an earlier event redundant. */
    FOR_EACH (dependency, partition->dependencies) {
        if (clock[partitions[*dependency].stream] > *dependency)
            continue;
        PUSH(scheduler->arena, partition->waits, *dependency);
        partitions[*dependency].signals = true;
        merge_clock(scheduler, clock, *dependency);
    }
    clock[stream] = index + 1;
    scheduler->tails.items[stream] = index;
}

static size_t count_max_streams(Arena *scratch, const Placement *placement)
{
    Table counted = {.arena = scratch};
    size_t count = 0;
    FOR_EACH (partition, placement->partitions) {
        void **slot = map_get_slot(&counted, str_from(partition->engine->table.name));
        count += *slot ? 0 : (size_t)partition->engine->table.streams;
        *slot = partition->engine;
    }
    return count;
}

void assign_streams(Arena *arena, Placement *placement)
{
    Arena scratch = {.cx = arena->cx};
    size_t max_stream_count = count_max_streams(&scratch, placement);
    Scheduler scheduler = {
        arena, placement, max_stream_count,
        NEW_ARRAY(&scratch, int, max_stream_count * placement->partitions.count)};
    for (size_t i = 0; i < placement->partitions.count; i++)
        assign_stream(&scheduler, (int)i);
    arena_release(&scratch);
}
