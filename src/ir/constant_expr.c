/* Evaluates any range of a constant expression, in memory that depends only on the range's
 * length. */
#include "ir/constant_expr.h"

#include <stdlib.h>

#include "base/parallel.h"

enum {
    CHUNK_BYTES = 1 << 19, /* Stays in a core's cache until it is written. */
    MAX_CHUNK_BYTES = 16 << 20,
    MAX_TOTAL_CHUNK_BYTES = 96 << 20, /* The limit for all workers together. */
    MIN_STRIP_BYTES = 256,            /* Read from each row of a transpose. */
    MIN_RUN_LENGTH = 64,              /* Elements that amortize a call. */
    MAX_CACHED_BYTES = 1 << 15,       /* A source up to this size is cached, not staged. */
    MIN_READ_BYTES = 1 << 11,         /* Bytes that amortize a system call. */
};

/* Returns the unpacked elements if they are in memory, else NULL. */
static const char *get_loaded_elements(const Constant *constant)
{
    if (constant->staged)
        return constant->staged;
    return elem_is_packed(constant->elem) ? NULL : constant->data;
}

static bool exceeds_resident_limit(const Constant *constant)
{
    return constant->mapping && constant->mapping->path && !constant->staged &&
           constant_get_bytes(constant) > MAX_RESIDENT_BYTES;
}

/* Reading a long range of a file is as fast as mapping it, and leaves no page resident. */
static bool is_read_from_file(const Constant *constant, int64_t count)
{
    return constant->mapping && constant->mapping->file != NO_FILE &&
           !elem_is_packed(constant->elem) &&
           elem_count_bytes(constant->elem, count) >= MIN_READ_BYTES;
}

static void evaluate_view(const Constant *constant, int64_t first, int64_t count, char *to,
                          char *scratch)
{
    const Constant *source = constant->parts[0];
    const View *view = constant->view;
    int last = view->rank - 1;
    /* A source that is not in memory can only be evaluated in contiguous ranges. */
    int64_t longest = get_loaded_elements(source) ? count
                      : view->strides[last] == 1  ? view->shape[last]
                                                  : 1;
    while (count > 0) {
        View run = view_get_range(view, first, MIN(count, longest));
        int64_t length = view_get_count(&run);
        if (!get_loaded_elements(source))
            constant_evaluate(source, run.offset, length, to, scratch);
        else if (exceeds_resident_limit(source) ||
                 (is_read_from_file(source, length) && view_is_compact(&run)))
            read_strided_view(to, source, &run);
        else
            view_copy(to, get_loaded_elements(source), &run, get_unpacked_bytes(source, 1));
        to += get_unpacked_bytes(constant, length);
        first += length;
        count -= length;
    }
}

/* Returns the part of `concat` that holds element `*index`. Makes `*index` relative to that part,
 * and stores in `*length` the number of elements that remain in the part's row. */
static const Constant *find_part(const Constant *concat, int64_t *index, int64_t *length)
{
    const int64_t *starts = concat->starts;
    int64_t row = *index / starts[concat->part_count], column = *index % starts[concat->part_count];
    int part = 0;
    for (int end = concat->part_count; end - part > 1;) {
        int middle = part + (end - part) / 2;
        *(starts[middle] <= column ? &part : &end) = middle;
    }
    *index = row * (starts[part + 1] - starts[part]) + column - starts[part];
    *length = starts[part + 1] - column;
    return concat->parts[part];
}

/* Evaluates each part for all rows at once, which a transposed part needs to be fast. */
static void evaluate_rows(const Constant *concat, int64_t first_row, int64_t rows, char *to,
                          char *scratch)
{
    const int64_t *starts = concat->starts;
    for (int i = 0; i < concat->part_count; i++) {
        int64_t width = starts[i + 1] - starts[i];
        constant_evaluate(concat->parts[i], first_row * width, rows * width, scratch,
                          scratch + get_unpacked_bytes(concat, rows * width));
        view_copy_strided(to + get_unpacked_bytes(concat, starts[i]),
                          (const int64_t[]){starts[concat->part_count], 1}, scratch,
                          &(View){2, {rows, width}, {width, 1}}, get_unpacked_bytes(concat, 1));
    }
}

static void evaluate_concat(const Constant *constant, int64_t first, int64_t count, char *to,
                            char *scratch)
{
    int64_t row = constant->starts[constant->part_count];
    for (int64_t done = 0, length; done < count; done += length) {
        int64_t index = first + done, rows = index % row == 0 ? (count - done) / row : 0;
        if (rows > 1) {
            evaluate_rows(constant, index / row, rows, to + get_unpacked_bytes(constant, done),
                          scratch);
            length = rows * row;
            continue;
        }
        const Constant *part = find_part(constant, &index, &length);
        length = MIN(length, count - done);
        constant_evaluate(part, index, length, to + get_unpacked_bytes(constant, done), scratch);
    }
}

/* Returns a range of `operand`: in place if it is in memory, else evaluated into `to`. */
static const char *get_operand_range(const Constant *operand, int64_t first, int64_t count,
                                     char *to, char *scratch)
{
    if (get_loaded_elements(operand) && !is_read_from_file(operand, count))
        return get_loaded_elements(operand) + get_unpacked_bytes(operand, first);
    constant_evaluate(operand, first, count, to, scratch);
    return to;
}

static void apply_elementwise(const Constant *expr, char *to, const char *a, const char *b,
                              int64_t count)
{
    if (expr->kind == CONSTANT_ARITHMETIC) {
        compute_arithmetic(expr->operation, expr->elem, to, a, b, count);
        return;
    }
    convert_elements(to, expr->elem, a, elem_get_unpacked(expr->parts[0]->elem), count);
    if (elem_is_packed(expr->elem))
        unpack_elements(to, to, expr->elem, 0, count);
}

static void evaluate_elementwise(const Constant *expr, int64_t first, int64_t count, char *to,
                                 char *scratch)
{
    char *rest = scratch + get_unpacked_bytes(expr->parts[0], count);
    const char *a = get_operand_range(expr->parts[0], first, count, scratch, rest);
    const char *b =
        expr->part_count > 1 ? get_operand_range(expr->parts[1], first, count, to, rest) : NULL;
    apply_elementwise(expr, to, a, b, count);
}

void constant_evaluate(const Constant *constant, int64_t first, int64_t count, char *to,
                       char *scratch)
{
    if (is_read_from_file(constant, count))
        read_unmapped(constant->mapping, to, constant->data + get_unpacked_bytes(constant, first),
                      get_unpacked_bytes(constant, count));
    else if (get_loaded_elements(constant))
        memcpy(to, get_loaded_elements(constant) + get_unpacked_bytes(constant, first),
               get_unpacked_bytes(constant, count));
    else if (constant->data)
        unpack_elements(to, constant->data, constant->elem, first, count);
    else if (constant->kind == CONSTANT_DECODED)
        constant->decoder->decode(constant->decoder, first, count, to);
    else if (constant->kind == CONSTANT_VIEW)
        evaluate_view(constant, first, count, to, scratch);
    else if (constant->kind == CONSTANT_CONCAT)
        evaluate_concat(constant, first, count, to, scratch);
    else
        evaluate_elementwise(constant, first, count, to, scratch);
}

void constant_evaluate_element(const Constant *constant, int64_t index, char *to, bool is_unmapped)
{
    if (is_unmapped && constant->mapping && !elem_is_packed(constant->elem) &&
        constant_get_bytes(constant) > SMALL_DATA_BYTES) {
        read_unmapped(constant->mapping, to,
                      constant->data + elem_count_bytes(constant->elem, index),
                      elem_count_bytes(constant->elem, 1));
    } else if (constant->data || constant->kind == CONSTANT_DECODED) {
        constant_evaluate(constant, index, 1, to, NULL);
    } else if (constant->kind == CONSTANT_VIEW) {
        constant_evaluate_element(constant->parts[0],
                                  view_get_range(constant->view, index, 1).offset, to, is_unmapped);
    } else if (constant->kind == CONSTANT_CONCAT) {
        int64_t length;
        const Constant *part = find_part(constant, &index, &length);
        constant_evaluate_element(part, index, to, is_unmapped);
    } else {
        char operands[2][sizeof(double)];
        for (int i = 0; i < constant->part_count; i++)
            constant_evaluate_element(constant->parts[i], index, operands[i], is_unmapped);
        apply_elementwise(constant, to, operands[0], operands[1], 1);
    }
}

/* Returns whether a view is faster with its source in memory: it repeats the source, or reads short
 * ranges from a large fraction of it. */
static bool should_stage(const Constant *constant)
{
    const Constant *source = constant->parts[0];
    int last = constant->view->rank - 1;
    bool long_runs =
        constant->view->strides[last] == 1 && constant->view->shape[last] >= MIN_RUN_LENGTH;
    return !get_loaded_elements(source) && constant->count >= source->count / MIN_RUN_LENGTH &&
           (!long_runs || constant->count > source->count);
}

bool constant_stage(Constant *constant)
{
    if (constant->data || constant->staged)
        return false;
    if (constant->kind == CONSTANT_VIEW && should_stage(constant)) {
        Constant *source = constant->parts[0];
        if (constant_get_bytes(source) <= MAX_CACHED_BYTES && !elem_is_packed(source->elem)) {
            constant_load(source);
            return false;
        }
        char *staged = heap_alloc(source->arena->cx, get_unpacked_bytes(source, source->count));
        constant_read(source, staged);
        if (elem_is_packed(source->elem))
            unpack_elements(staged, staged, source->elem, 0, source->count);
        source->staged = staged;
        return true;
    }
    bool any = false;
    for (int i = 0; i < constant->part_count; i++)
        any |= constant_stage(constant->parts[i]);
    return any;
}

void constant_unstage(Constant *constant)
{
    if (constant->staged) {
        heap_free(constant->arena->cx, constant->staged);
        constant->staged = NULL;
        return;
    }
    for (int i = 0; !constant->data && i < constant->part_count; i++)
        constant_unstage(constant->parts[i]);
}

static int64_t fit_chunk(const Constant *constant, int64_t chunk, int64_t max_chunk);

/* Returns a chunk of as many whole rows as the parts request. A single row uses the first part's
 * chunk. */
static int64_t fit_concat_chunk(const Constant *concat, int64_t chunk, int64_t max_chunk)
{
    int64_t row = concat->starts[concat->part_count], rows = MAX(chunk / row, 1);
    if (row == concat->count || row > max_chunk)
        return fit_chunk(concat->parts[0], chunk, max_chunk);
    for (int i = 0; i < concat->part_count; i++) {
        int64_t width = concat->starts[i + 1] - concat->starts[i];
        rows =
            MAX(rows, fit_chunk(concat->parts[i], rows * width, max_chunk / row * width) / width);
    }
    return rows * row;
}

/* A transposing view is fastest in chunks of whole rows, with enough rows to fill the cache lines
 * of its source or, if the source is read from a file, to amortize a system call. */
static int64_t fit_chunk(const Constant *constant, int64_t chunk, int64_t max_chunk)
{
    if (constant->data)
        return chunk;
    if (constant->kind == CONSTANT_CONCAT)
        return fit_concat_chunk(constant, chunk, max_chunk);
    if (constant->kind != CONSTANT_VIEW) {
        for (int i = 0; i < constant->part_count; i++)
            chunk = fit_chunk(constant->parts[i], chunk, max_chunk);
        return chunk;
    }
    const View *view = constant->view;
    View dense = view_make_dense(view->rank, view->shape);
    for (int axis = 0; axis < view->rank - 1; axis++) {
        int64_t row = dense.strides[axis], slab = row * view->shape[axis];
        if (llabs(view->strides[axis]) != 1 || view->strides[view->rank - 1] == 0 ||
            row > max_chunk)
            continue;
        int64_t strip =
            (exceeds_resident_limit(constant->parts[0]) ? MAX_STRIP_BYTES : MIN_STRIP_BYTES) /
            (int64_t)get_unpacked_bytes(constant, 1);
        chunk = MIN(MAX(chunk, MIN(slab, strip * row)), max_chunk);
        return chunk - chunk % (slab <= chunk ? slab : strip * row <= chunk ? strip * row : row);
    }
    return chunk;
}

int64_t constant_choose_chunk(const Constant *constant)
{
    int64_t element_bytes = (int64_t)constant_get_chunk_bytes(constant, 1);
    int64_t chunk = CHUNK_BYTES / MAX(element_bytes, 1);
    if (chunk < constant->count)
        chunk = fit_chunk(constant, chunk,
                          MIN(MAX_CHUNK_BYTES, MAX_TOTAL_CHUNK_BYTES / get_worker_count()) /
                              MAX(element_bytes, 1));
    return (MIN(chunk, constant->count) + 3) / 4 * 4;
}

int64_t constant_count_band_rows(const Constant *constant)
{
    if (constant->data || !constant->parts || constant->kind == CONSTANT_CONCAT ||
        elem_is_packed(constant->elem))
        return 0;
    const View *view = constant->view;
    if (!view)
        return constant_count_band_rows(constant->parts[0]);
    bool is_tall = view->rank == 2 && view->strides[0] == 1 && view->shape[0] < view->shape[1] / 4;
    return is_tall && exceeds_resident_limit(constant->parts[0]) ? view->shape[0] : 0;
}

size_t constant_get_chunk_bytes(const Constant *constant, int64_t count)
{
    return get_unpacked_bytes(constant, count) + (size_t)(constant->scratch * count);
}

Str constant_read_chunk(const Constant *constant, int64_t first, int64_t count, char *memory)
{
    size_t size = elem_count_bytes(constant->elem, count);
    if (constant->data)
        return (Str){constant->data + elem_count_bytes(constant->elem, first), size};
    constant_evaluate(constant, first, count, memory, memory + get_unpacked_bytes(constant, count));
    if (elem_is_packed(constant->elem))
        pack_elements(memory, memory, constant->elem, count);
    return (Str){memory, size};
}
