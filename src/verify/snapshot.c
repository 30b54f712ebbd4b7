#include "verify/snapshot.h"

#include <math.h>

#include "ops/data_movement.h"
#include "ops/window.h"

static const size_t max_snapshot_bytes = (size_t)1 << 30;

/* Tensors whose squared norms are further apart, relatively, are not compared by value. */
static const double max_norm_distance = 0.01;

typedef struct Entry {
    Tensor tensor;
    double squared_norm;
    struct Entry *next; /* With the same element type and count. */
} Entry;

struct Snapshot {
    Arena *arena;
    Table by_name;
    Table by_size; /* The first entry of each list. */
    size_t byte_count;
};

bool is_top_level_result(const Value *value)
{
    return value->producer && !value->producer->graph->owner;
}

/* Returns the sum of the squares of the finite elements. */
static double compute_squared_norm(const Tensor *tensor)
{
    double sum = 0;
    for (int64_t first = 0; first < tensor_get_count(tensor); first += BLOCK_ELEMENTS) {
        double numbers[BLOCK_ELEMENTS];
        for (int64_t i = read_block(numbers, ELEM_F64, tensor, first); i--;)
            sum += isfinite(numbers[i]) ? numbers[i] * numbers[i] : 0;
    }
    return sum;
}

static bool are_close(double a, double b, double tolerance)
{
    return fabs(a - b) <= tolerance * MAX(a, b);
}

bool have_same_norm(const Tensor *a, const Tensor *b, double tolerance)
{
    return are_close(compute_squared_norm(a), compute_squared_norm(b), tolerance);
}

static bool is_comparable(const Tensor *tensor)
{
    return elem_is_computable(tensor->elem) && !elem_is_packed(tensor->elem) &&
           tensor_get_count(tensor) > 0;
}

static uint64_t hash_size(const Tensor *tensor)
{
    return hash_mix(tensor->elem, (uint64_t)tensor_get_count(tensor));
}

static bool has_same_size(const void *entry, const void *key)
{
    const Tensor *a = &((const Entry *)entry)->tensor, *b = key;
    return a->elem == b->elem && tensor_get_count(a) == tensor_get_count(b);
}

static void add_tensor(void *data, const Value *value, const Tensor *tensor)
{
    Snapshot *snapshot = data;
    if (!is_top_level_result(value) || !is_comparable(tensor) ||
        (snapshot->byte_count += tensor_count_bytes(tensor)) > max_snapshot_bytes)
        return;
    Entry *entry = NEW(snapshot->arena, Entry);
    *entry =
        (Entry){tensor_copy(snapshot->arena, tensor, tensor->elem), compute_squared_norm(tensor)};
    if (value->name.size)
        *map_get_slot(&snapshot->by_name, value->name) = entry;
    Entry *first = table_find(&snapshot->by_size, hash_size(tensor), has_same_size, tensor);
    if (first) {
        entry->next = first->next;
        first->next = entry;
    } else {
        table_add(&snapshot->by_size, hash_size(tensor), entry);
    }
}

Snapshot *snapshot_new(Arena *arena, const Pairing *pairing, const SampleRun *run)
{
    Snapshot *snapshot = NEW(arena, Snapshot);
    *snapshot = (Snapshot){arena, {.arena = arena}, {.arena = arena}};
    Tolerances observed = *run->tolerances;
    observed.evaluation.observer = add_tensor;
    observed.evaluation.observer_data = snapshot;
    evaluate_candidate(arena, pairing, &observed, run->inputs);
    return snapshot;
}

void counterpart_read(const Counterpart *counterpart, void *data)
{
    const Tensor *tensor = counterpart->tensor;
    View view = transpose_tensor_view(tensor, counterpart->perm);
    view_copy(data, tensor->data, &view, elem_count_bytes(tensor->elem, 1));
}

static bool is_exact(const Counterpart *counterpart)
{
    return counterpart->tensor && counterpart->difference.unequal_count == 0;
}

static bool is_closer(const Difference *a, const Difference *b)
{
    return a->non_finite_count != b->non_finite_count ? a->non_finite_count < b->non_finite_count
                                                      : a->mean_relative < b->mean_relative;
}

/* Replaces `best` by `actual` in each layout that is closer to `expected`. */
static void compare_layouts(Context *cx, const Tensor *expected, const Tensor *actual,
                            bool ignores_shape, Counterpart *best)
{
    int rank = actual->rank;
    Perm perms[] = {perm_make_identity(rank),
                    rank >= 3 ? get_layout_perm(CHANNELS_LAST, CHANNELS_FIRST, rank) : (Perm){0},
                    rank >= 3 ? get_layout_perm(CHANNELS_FIRST, CHANNELS_LAST, rank) : (Perm){0}};
    for (size_t i = 0; i < (rank >= 3 ? COUNT_OF(perms) : 1) && !is_exact(best); i++) {
        View view = transpose_tensor_view(actual, perms[i]);
        Tensor permuted = *actual;
        memcpy(permuted.shape, view.shape, sizeof view.shape);
        if (!ignores_shape && !tensor_has_same_type(expected, &permuted))
            continue;
        Counterpart counterpart = {actual, perms[i]};
        permuted = *expected;
        permuted.data = heap_alloc(cx, tensor_count_bytes(expected));
        counterpart_read(&counterpart, permuted.data);
        counterpart.difference = compare_tensors(expected, &permuted);
        heap_free(cx, permuted.data);
        if (!best->tensor || is_closer(&counterpart.difference, &best->difference))
            *best = counterpart;
    }
}

Counterpart snapshot_find_by_name(const Snapshot *snapshot, Str name, const Tensor *expected)
{
    Counterpart best = {0};
    const Entry *entry = name.size ? map_get(&snapshot->by_name, name) : NULL;
    if (entry)
        compare_layouts(snapshot->arena->cx, expected, &entry->tensor, false, &best);
    return best;
}

Counterpart snapshot_find_by_value(const Snapshot *snapshot, const Tensor *expected)
{
    enum { MAX_COMPARISONS = 4 };
    const Entry *closest[MAX_COMPARISONS + 1];
    size_t count = 0;
    const Entry *entry =
        table_find(&snapshot->by_size, hash_size(expected), has_same_size, expected);
    double norm = entry ? compute_squared_norm(expected) : 0;
    for (; entry; entry = entry->next) {
        if (!are_close(entry->squared_norm, norm, max_norm_distance))
            continue;
        size_t i = count;
        for (; i && fabs(closest[i - 1]->squared_norm - norm) >= fabs(entry->squared_norm - norm);
             i--)
            closest[i] = closest[i - 1];
        closest[i] = entry;
        count = MIN(count + 1, MAX_COMPARISONS);
    }
    Counterpart best = {0};
    for (size_t i = 0; i < count; i++)
        compare_layouts(snapshot->arena->cx, expected, &closest[i]->tensor, true, &best);
    return best;
}
