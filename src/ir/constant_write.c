/* Writes a file without loading its weights.
 *
 * A task gathers the segments of one aligned window of the file in its core's cache, and writes
 * them in one call. That lets the page cache use large pages, and on ext4 is twice as fast as a
 * kernel copy between unequal offsets. A large chunk of an expression is a separate task. Tasks run
 * in batches on all cores; after each batch its source pages are released. */
#include "base/parallel.h"
#include "ir/constant_expr.h"

enum {
    WINDOW_BYTES = 1 << 19,
    SMALL_BYTES = 1 << 17,  /* A smaller segment is cheaper to gather than to write separately. */
    SHARED_BYTES = 1 << 26, /* The maximum size of one block-sharing call. */
    PARALLEL_BYTES = 1 << 21,
    MAPPED_BYTES =
        3 << 20, /* Per worker: a batch ends when its expressions have mapped this much. */
};

/* Literal bytes, or a range of an expression's elements, for which only `bytes.size` is set. */
typedef struct Segment {
    Str bytes;
    Constant *constant; /* NULL for metadata. */
    int64_t first, count;
    /* A band of a matrix's columns has this many rows, which lie `pitch` bytes apart. */
    size_t rows, pitch;
} Segment;

typedef enum { TASK_GATHER, TASK_COMPUTE, TASK_SHARE } TaskKind;

typedef struct Task {
    TaskKind kind;
    uint64_t offset;
    size_t size;
    size_t first_segment, segment_count;
} Task;

typedef struct Writer {
    Arena arena;
    Output *output;
    uint64_t offset, size;
    /* The batch. */
    ARRAY(Segment) segments;
    ARRAY(Task) tasks;
    size_t source_bytes; /* The source bytes that the batch reads. */
    size_t mapped_bytes; /* The part of those that expressions read. */
    size_t chunk_bytes;  /* The memory for the batch's largest chunk. */
    /* Each worker's memory: a window, followed by space for a chunk. */
    char *memory;
    size_t window_bytes, memory_per_worker, memory_size;
} Writer;

static Str evaluate_segment(const Segment *segment, char *chunk)
{
    return constant_read_chunk(segment->constant, segment->first, segment->count, chunk);
}

static void copy_segment(const Segment *segment, char *to, char *chunk)
{
    const Mapping *mapping = segment->constant ? segment->constant->mapping : NULL;
    Str bytes = segment->bytes.data ? segment->bytes : evaluate_segment(segment, chunk);
    if (mapping && constant_get_bytes(segment->constant) > SMALL_DATA_BYTES)
        read_unmapped(mapping, to, bytes.data, bytes.size);
    else
        memcpy(to, bytes.data, bytes.size);
}

static void run_task(void *data, size_t index, int worker)
{
    const Writer *writer = data;
    const Task *task = &writer->tasks.items[index];
    const Segment *segments = &writer->segments.items[task->first_segment];
    char *window = writer->memory + (size_t)worker * writer->memory_per_worker;
    char *chunk = window + writer->window_bytes;

    if (task->kind == TASK_SHARE) {
        output_copy(writer->output, task->offset, segments->constant->mapping, segments->bytes);
    } else if (task->kind == TASK_COMPUTE) {
        Str bytes = evaluate_segment(segments, chunk);
        for (size_t row = 0, size = bytes.size / segments->rows; row < segments->rows; row++)
            output_write(writer->output, task->offset + row * segments->pitch,
                         (Str){bytes.data + row * size, size});
    } else {
        for (size_t i = 0, size = 0; i < task->segment_count; size += segments[i++].bytes.size)
            copy_segment(&segments[i], window + size, chunk);
        output_write(writer->output, task->offset, (Str){window, task->size});
    }
}

static size_t round_to_cache_lines(size_t size)
{
    return (size + 63) / 64 * 64;
}

static void reserve_memory(Writer *writer, size_t workers)
{
    writer->memory_per_worker = writer->window_bytes + round_to_cache_lines(writer->chunk_bytes);
    if (workers * writer->memory_per_worker <= writer->memory_size)
        return;
    heap_free(writer->arena.cx, writer->memory);
    writer->memory_size = workers * writer->memory_per_worker;
    writer->memory = heap_alloc(writer->arena.cx, writer->memory_size);
}

static void run_batch(Writer *writer)
{
    Context *cx = writer->arena.cx;
    bool parallel = writer->source_bytes >= PARALLEL_BYTES;
    reserve_memory(writer, parallel ? (size_t)get_worker_count() : 1);
    parallel_for_if(cx, parallel, writer->tasks.count, run_task, writer);
    output_check(writer->output);

    const Constant *released = NULL;
    FOR_EACH (segment, writer->segments) {
        if (writer->size > MAPPED_BYTES && segment->constant && segment->constant != released)
            constant_release_pages(released = segment->constant);
    }
    writer->segments.count = writer->tasks.count = 0;
    writer->source_bytes = writer->mapped_bytes = writer->chunk_bytes = 0;
    report_progress(cx, "writing", writer->offset, writer->size);
}

static size_t get_window_remainder(const Writer *writer)
{
    return WINDOW_BYTES - writer->offset % WINDOW_BYTES;
}

/* A segment for TASK_GATHER must lie within one window. */
static void add_segment(Writer *writer, TaskKind kind, Segment segment, size_t source_bytes)
{
    Task *last = writer->tasks.count ? &writer->tasks.items[writer->tasks.count - 1] : NULL;
    if (!last || last->kind != TASK_GATHER || kind != TASK_GATHER ||
        get_window_remainder(writer) == WINDOW_BYTES) {
        PUSH(&writer->arena, writer->tasks,
             (Task){kind, writer->offset, .first_segment = writer->segments.count});
        last = &writer->tasks.items[writer->tasks.count - 1];
    }
    PUSH(&writer->arena, writer->segments, segment);
    if (!segment.bytes.data) {
        writer->chunk_bytes =
            MAX(writer->chunk_bytes, constant_get_chunk_bytes(segment.constant, segment.count));
        writer->mapped_bytes += source_bytes;
    }
    last->segment_count++;
    last->size += segment.bytes.size;
    writer->offset += segment.bytes.size;
    writer->source_bytes += source_bytes;
    if (writer->source_bytes >= BATCH_BYTES && writer->tasks.count >= (size_t)get_worker_count())
        run_batch(writer);
}

static void add_bytes(Writer *writer, Str bytes, Constant *constant)
{
    bool shares = constant && constant->mapping && bytes.size >= WINDOW_BYTES &&
                  output_can_share_blocks(writer->output, writer->offset, constant->mapping, bytes);
    for (size_t done = 0, size; done < bytes.size; done += size) {
        size = MIN(bytes.size - done, shares ? SHARED_BYTES : get_window_remainder(writer));
        add_segment(writer, shares ? TASK_SHARE : TASK_GATHER,
                    (Segment){{bytes.data + done, size}, constant}, size);
    }
}

/* Returns an upper bound on the bytes of data that `constant` reads. */
static double count_source_bytes(const Constant *constant)
{
    double bytes = constant->data ? (double)constant_get_bytes(constant) : 0;
    for (int i = 0; !constant->data && i < constant->part_count; i++)
        bytes += count_source_bytes(constant->parts[i]);
    return bytes;
}

static void add_chunks(Writer *writer, Constant *expr, int64_t chunk)
{
    double source_bytes_per_byte =
        MAX(count_source_bytes(expr) / (double)constant_get_bytes(expr), 1);
    for (int64_t first = 0; first < expr->count; first += chunk) {
        int64_t count = MIN(chunk, expr->count - first);
        size_t size = elem_count_bytes(expr->elem, count);
        bool is_small = size < SMALL_BYTES && size <= get_window_remainder(writer);
        add_segment(writer, is_small ? TASK_GATHER : TASK_COMPUTE,
                    (Segment){{NULL, size}, expr, first, count, .rows = 1},
                    (size_t)(source_bytes_per_byte * (double)size));
    }
}

/* Each chunk of a tall matrix's transpose needs a few bytes of every source row. A band of its
 * columns needs whole source rows, and its own rows are still long enough to write efficiently. */
static void add_bands(Writer *writer, Constant *expr, int64_t rows, int64_t width)
{
    int64_t columns = expr->count / rows;
    uint64_t end = writer->offset + constant_get_bytes(expr);
    for (int64_t column = 0; column < columns; column += width) {
        View view = {2, {rows, MIN(width, columns - column)}, {columns, 1}, column};
        Constant *band = constant_apply_view(expr->arena, expr, &view);
        Segment segment = {{NULL, elem_count_bytes(band->elem, view.shape[1])},
                           band,
                           .count = band->count,
                           .rows = (size_t)rows,
                           .pitch = elem_count_bytes(band->elem, columns)};
        add_segment(writer, TASK_COMPUTE, segment, constant_get_bytes(band));
    }
    writer->offset = end;
}

static void add_expr(Writer *writer, Constant *expr)
{
    bool staged = constant_stage(expr);
    int64_t chunk = constant_choose_chunk(expr), rows = constant_count_band_rows(expr);
    if (rows > 0 && rows <= chunk)
        add_bands(writer, expr, rows, chunk / rows);
    else
        add_chunks(writer, expr, chunk);
    if (staged || writer->mapped_bytes >= MAPPED_BYTES * (size_t)get_worker_count())
        run_batch(writer);
    if (staged)
        constant_unstage(expr);
}

void write_spliced(Context *cx, Output *output, Str metadata, const Splice *splices, size_t count)
{
    Writer writer = {.arena = {.cx = cx}, .output = output, .size = metadata.size};
    for (size_t i = 0; i < count; i++)
        writer.size += constant_get_bytes(splices[i].constant);
    writer.window_bytes = round_to_cache_lines(MIN(writer.size, WINDOW_BYTES));
    output_resize(output, writer.size);

    size_t position = 0;
    for (size_t i = 0; i <= count; i++) {
        size_t next = i < count ? splices[i].position : metadata.size;
        assert(position <= next);
        if (position < next)
            add_bytes(&writer, (Str){metadata.data + position, next - position}, NULL);
        position = next;
        Constant *constant = i < count ? splices[i].constant : NULL;
        if (constant && constant->data)
            add_bytes(&writer, (Str){constant->data, constant_get_bytes(constant)}, constant);
        else if (constant)
            add_expr(&writer, constant);
    }
    run_batch(&writer);
    heap_free(cx, writer.memory);
    arena_release(&writer.arena);
}
