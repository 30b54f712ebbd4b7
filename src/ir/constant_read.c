/* Reading and comparing constants. */
#include <stdatomic.h>

#include "base/parallel.h"
#include "base/table.h"
#include "ir/constant_expr.h"

enum {
    MAX_ELEM_BYTES = 16,
    MAX_FULL_HASH_COUNT = 64, /* For larger constants, HASH_SAMPLES elements are hashed. */
    HASH_SAMPLES = 3,
    MAX_PROBES = 32,
    PARALLEL_BYTES = 1 << 21,
    MAX_COPIED_BYTES =
        1 << 18, /* Copying up to this size from a file is faster than page faults. */
};

const void *constant_get_direct_data(const Constant *constant, bool needs_alignment)
{
    size_t alignment = MAX(1, MIN(elem_count_bytes(constant->elem, 1), sizeof(double)));
    return !needs_alignment || (uintptr_t)constant->data % alignment == 0 ? constant->data : NULL;
}

void constant_release_pages(const Constant *constant)
{
    if (constant->mapping && constant_get_bytes(constant) > SMALL_DATA_BYTES)
        release_pages(constant->mapping, constant->data, constant_get_bytes(constant));
    for (int i = 0; i < constant->part_count; i++)
        constant_release_pages(constant->parts[i]);
}

static size_t choose_worker_count(const Constant *constant)
{
    return constant_get_bytes(constant) < PARALLEL_BYTES ? 1 : (size_t)get_worker_count();
}

/* Returns the bytes needed to evaluate a chunk, rounded up to align the next worker's memory. */
static size_t get_chunk_memory_size(const Constant *constant, int64_t chunk)
{
    return (constant_get_chunk_bytes(constant, chunk) / MAX_ELEM_BYTES + 1) * MAX_ELEM_BYTES;
}

/* Runs `task` for one batch of chunks, starting at element `first`. Returns the batch's element
 * count. */
static int64_t run_batch(const Constant *constant, int64_t first, int64_t chunk,
                         void (*task)(void *data, size_t index, int worker), void *data)
{
    size_t workers = choose_worker_count(constant),
           remaining_chunks = (size_t)((constant->count - first + chunk - 1) / chunk);
    size_t chunks =
        MIN(remaining_chunks, MAX(workers, BATCH_BYTES / get_unpacked_bytes(constant, chunk)));
    parallel_for_if(constant->arena->cx, workers > 1, chunks, task, data);
    return (int64_t)chunks * chunk;
}

typedef struct ReadTask {
    const Constant *constant;
    char *to;          /* The destination of all elements, or NULL. */
    RunVisitor *visit; /* Receives each chunk if `to` is NULL. */
    void *data;
    int64_t first, chunk;
    char *memory;
    size_t memory_per_worker;
} ReadTask;

static void read_chunk(void *data, size_t index, int worker)
{
    const ReadTask *task = data;
    const Constant *constant = task->constant;
    int64_t first = task->first + (int64_t)index * task->chunk;
    int64_t count = MIN(task->chunk, constant->count - first);
    char *memory = task->memory + (size_t)worker * task->memory_per_worker;
    if (!task->to) {
        constant_evaluate(constant, first, count, memory,
                          memory + get_unpacked_bytes(constant, count));
        task->visit(task->data, worker, first, memory, count);
    } else if (elem_is_packed(constant->elem)) {
        Str bytes = constant_read_chunk(constant, first, count, memory);
        memcpy(task->to + elem_count_bytes(constant->elem, first), bytes.data, bytes.size);
    } else {
        constant_evaluate(constant, first, count, task->to + get_unpacked_bytes(constant, first),
                          memory);
    }
}

static void read_chunks(Constant *constant, ReadTask task)
{
    Context *cx = constant->arena->cx;
    bool staged = constant_stage(constant);
    task.constant = constant;
    task.chunk = constant_choose_chunk(constant);
    task.memory_per_worker = get_chunk_memory_size(constant, task.chunk);
    task.memory = heap_alloc(cx, choose_worker_count(constant) * task.memory_per_worker);
    while (task.first < constant->count) {
        if (task.first > 0)
            constant_release_pages(constant);
        task.first += run_batch(constant, task.first, task.chunk, read_chunk, &task);
    }
    heap_free(cx, task.memory);
    if (staged)
        constant_unstage(constant);
}

void constant_read(Constant *constant, void *to)
{
    size_t size = constant_get_bytes(constant);
    if (size > 0 && constant->data && size <= SMALL_DATA_BYTES)
        memcpy(to, constant->data, size);
    else if (size > 0)
        read_chunks(constant, (ReadTask){.to = to});
}

void constant_scan(Constant *constant, RunVisitor *visit, void *data)
{
    if (constant->count > 0)
        read_chunks(constant, (ReadTask){.visit = visit, .data = data});
    constant_release_pages(constant);
}

const void *constant_load(Constant *constant)
{
    size_t size = constant_get_bytes(constant);
    if (!constant_get_direct_data(constant, true) ||
        (constant->mapping && size > SMALL_DATA_BYTES && size <= MAX_COPIED_BYTES)) {
        char *data = arena_alloc(constant->arena, size, 1);
        constant_read(constant, data);
        constant_release_pages(constant);
        constant->data = data;
        constant->mapping = NULL;
    }
    return constant->data;
}

/* The first MAX_PROBES reads leave no page resident. More indicate a loop, which uses the
 * mapping. */
static void read_number(Constant *constant, int64_t index, void *to, ElemType elem)
{
    assert(index >= 0 && index < constant->count);
    char element[MAX_ELEM_BYTES];
    bool is_unmapped = constant->probe_count < MAX_PROBES;
    constant->probe_count += is_unmapped;
    constant_evaluate_element(constant, index, element, is_unmapped);
    convert_elements(to, elem, element, elem_get_unpacked(constant->elem), 1);
}

int64_t constant_get_int(Constant *constant, int64_t index)
{
    int64_t number;
    read_number(constant, index, &number, ELEM_I64);
    return number;
}

double constant_get_float(Constant *constant, int64_t index)
{
    double number;
    read_number(constant, index, &number, ELEM_F64);
    return number;
}

typedef struct Comparison {
    const Constant *sides[2];
    int64_t first, chunk;
    char *memory;
    size_t memory_per_worker; /* Bytes per worker and compared constant. */
    atomic_bool differs;
} Comparison;

static void compare_range(Comparison *comparison, int64_t first, int64_t count, int worker)
{
    char *runs[2];
    for (int i = 0; i < 2; i++) {
        const Constant *side = comparison->sides[i];
        runs[i] = comparison->memory + (size_t)(2 * worker + i) * comparison->memory_per_worker;
        constant_evaluate(side, first, count, runs[i], runs[i] + get_unpacked_bytes(side, count));
    }
    if (memcmp(runs[0], runs[1], get_unpacked_bytes(comparison->sides[0], count)) != 0)
        comparison->differs = true;
}

static void compare_chunk(void *data, size_t index, int worker)
{
    Comparison *comparison = data;
    int64_t first = comparison->first + (int64_t)index * comparison->chunk;
    if (!comparison->differs)
        compare_range(comparison, first,
                      MIN(comparison->chunk, comparison->sides[0]->count - first), worker);
}

/* Compares a short prefix, where most differences are found, and then chunk by chunk. */
static bool are_elements_equal(const Constant *a, const Constant *b)
{
    if (a->data && b->data && !elem_is_packed(a->elem) && constant_get_bytes(a) <= SMALL_DATA_BYTES)
        return memcmp(a->data, b->data, constant_get_bytes(a)) == 0;

    Context *cx = a->arena->cx;
    /* A transpose requests larger chunks, and is slow with smaller ones. */
    Comparison comparison = {{a, b},
                             .chunk = MAX(constant_choose_chunk(a), constant_choose_chunk(b))};
    comparison.memory_per_worker =
        MAX(get_chunk_memory_size(a, comparison.chunk), get_chunk_memory_size(b, comparison.chunk));
    comparison.memory = heap_alloc(cx, 2 * choose_worker_count(a) * comparison.memory_per_worker);
    compare_range(&comparison, 0, MIN(MIN(MAX_FULL_HASH_COUNT, comparison.chunk), a->count), 0);
    do {
        if (!comparison.differs)
            comparison.first +=
                run_batch(a, comparison.first, comparison.chunk, compare_chunk, &comparison);
        constant_release_pages(a);
        constant_release_pages(b);
    } while (!comparison.differs && comparison.first < a->count);
    heap_free(cx, comparison.memory);
    return !comparison.differs;
}

/* Returns whether both constants are the same expression over the same data. */
static bool are_exprs_equal(const Constant *a, const Constant *b)
{
    if (a == b)
        return true;
    if (a->kind != b->kind || a->elem != b->elem || a->count != b->count ||
        a->kind == CONSTANT_CONCAT || a->kind == CONSTANT_DECODED)
        return false;
    if (a->kind == CONSTANT_DATA)
        return a->data == b->data;
    if (a->kind == CONSTANT_VIEW)
        return a->view->rank == b->view->rank && a->view->offset == b->view->offset &&
               memcmp(a->view->shape, b->view->shape, sizeof a->view->shape) == 0 &&
               memcmp(a->view->strides, b->view->strides, sizeof a->view->strides) == 0 &&
               constant_is_equal(a->parts[0], b->parts[0]);
    return a->operation == b->operation && are_exprs_equal(a->parts[0], b->parts[0]) &&
           (a->part_count == 1 || are_exprs_equal(a->parts[1], b->parts[1]));
}

bool constant_is_equal(Constant *a, Constant *b)
{
    return a->elem == b->elem && a->count == b->count &&
           (are_exprs_equal(a, b) || are_elements_equal(a, b));
}

bool constant_is_uniform(Constant *constant)
{
    if (constant->count <= 1)
        return constant->count == 1;
    if (constant->kind == CONSTANT_VIEW && constant->parts[0]->count < constant->count &&
        constant_is_uniform(constant->parts[0]))
        return true;

    char first[MAX_ELEM_BYTES], last[MAX_ELEM_BYTES];
    constant_evaluate_element(constant, 0, first, true);
    constant_evaluate_element(constant, constant->count - 1, last, true);
    if (memcmp(first, last, get_unpacked_bytes(constant, 1)) != 0)
        return false;

    Constant element = {CONSTANT_DATA, constant->elem, 1, constant->arena, .data = first};
    Constant repeated = {CONSTANT_VIEW, constant->elem, constant->count, constant->arena};
    element.staged = first;
    repeated.parts = (Constant *[]){&element};
    repeated.view = &(View){.rank = 1, .shape = {constant->count}};
    return are_elements_equal(constant, &repeated);
}

uint64_t constant_hash(Constant *constant)
{
    if (constant->hash)
        return constant->hash;
    char samples[MAX_FULL_HASH_COUNT * MAX_ELEM_BYTES];
    bool hashes_all = constant->count <= MAX_FULL_HASH_COUNT;
    int64_t count = hashes_all ? constant->count : HASH_SAMPLES;
    int64_t step = hashes_all ? 1 : (constant->count - 1) / (HASH_SAMPLES - 1);
    if (hashes_all && constant->data) {
        constant_evaluate(constant, 0, count, samples, NULL);
    } else {
        for (int64_t i = 0; i < count; i++)
            constant_evaluate_element(constant, i * step, samples + get_unpacked_bytes(constant, i),
                                      true);
    }
    constant->hash = hash_bytes(hash_mix(constant->elem, (uint64_t)constant->count), samples,
                                get_unpacked_bytes(constant, count));
    return constant->hash;
}
