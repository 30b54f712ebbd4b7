#include "present/tables.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/escape.h"

/* Returns `bytes` with three significant digits and a decimal unit: 1.18 MB. */
static Str format_bytes(Arena *arena, uint64_t bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 999.5 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1000;
    return str_format(arena, "%.3g %s", amount, units[unit]);
}

/* Longer cells overflow their column instead of widening it. */
enum { MAX_COLUMN_WIDTH = 48 };
enum { BRIEF_ROWS = 12 };

Str *text_table_add_row(TextTable *table, const Str *cells, size_t count)
{
    size_t columns = strlen(table->alignment);
    assert(count <= columns);
    Str *row = memcpy(NEW_ARRAY(table->arena, Str, columns), cells, count * sizeof *cells);
    PUSH(table->arena, table->rows, row);
    return row;
}

void text_table_print(Buffer *out, const TextTable *table)
{
    size_t columns = strlen(table->alignment), *widths = NEW_ARRAY(table->arena, size_t, columns);
    FOR_EACH (row, table->rows)
        for (size_t i = 0; i < columns; i++)
            widths[i] = MAX(widths[i], MIN((*row)[i].size, MAX_COLUMN_WIDTH));
    FOR_EACH (row, table->rows) {
        size_t gap = 0;
        for (size_t i = 0; i < columns; i++) {
            Str cell = (*row)[i];
            size_t padding = widths[i] - MIN(cell.size, widths[i]);
            bool right = table->alignment[i] == 'r';
            gap += right ? padding : 0;
            if (cell.size) {
                memset(buffer_extend(out, gap), ' ', gap);
                append_printable(out, cell);
                gap = 0;
            }
            gap += (right ? 0 : padding) + 2;
        }
        buffer_append(out, STR("\n"));
    }
}

typedef struct OperatorRow {
    Str name;
    int64_t counts[2], weight;
} OperatorRow;

typedef ARRAY(OperatorRow) OperatorRows;

static int compare_by_weight(const void *first, const void *second)
{
    const OperatorRow *a = first, *b = second;
    return a->weight != b->weight ? (a->weight < b->weight ? 1 : -1)
                                  : str_compare(a->name, b->name);
}

/* Sorts by count, or with `changes_only` by the change in count, omitting unchanged operators. */
static OperatorRows build_operator_rows(Arena *arena, const NameCounter *first,
                                        const NameCounter *last, bool changes_only)
{
    OperatorRows rows = {0};
    const NameCounter *counters[] = {first, last};
    for (int side = 0; side < 2; side++)
        FOR_EACH (entry, counters[side]->counts) {
            Str name = (*entry)->name;
            int64_t before = counter_get(first, name), after = counter_get(last, name);
            int64_t weight = changes_only ? llabs(before - after) : MAX(before, after);
            if (weight && (side == 0 || !before))
                PUSH(arena, rows, (OperatorRow){name, {before, after}, weight});
        }
    if (rows.count)
        qsort(rows.items, rows.count, sizeof *rows.items, compare_by_weight);
    return rows;
}

static Str format_change(Arena *arena, int64_t before, int64_t after)
{
    double percent = 100 * ((double)after - (double)before) / (double)MAX(before, 1);
    return before && fabs(percent) >= 0.5 ? str_format(arena, "%+.0f%%", percent) : STR("");
}

/* Writes the name and `sides` counts of row `index` to `cells`. */
static void fill_operator_cells(Arena *arena, Str *cells, const OperatorRows *rows, size_t index,
                                size_t limit, int sides)
{
    if (index >= rows->count)
        return;
    if (index == limit && rows->count > limit + 1) {
        cells[0] = str_format(arena, "  and %zu more", rows->count - limit);
        return;
    }
    cells[0] = str_format(arena, "  " STR_FMT, STR_ARG(rows->items[index].name));
    for (int side = 0; side < sides; side++)
        cells[1 + side] = format_number(arena, rows->items[index].counts[side]);
}

static void add_operator_rows(TextTable *table, const MetricTable *metrics, bool separate)
{
    Arena *arena = table->arena;
    const NameCounter *first = metrics->operators[0],
                      *last = metrics->operators[metrics->count - 1];
    size_t limit = metrics->brief ? BRIEF_ROWS : INT32_MAX;
    OperatorRows left =
        build_operator_rows(arena, first, separate ? first : last, metrics->brief && !separate);
    OperatorRows right =
        separate ? build_operator_rows(arena, last, last, false) : (OperatorRows){0};
    for (size_t i = 0; i < MAX(left.count, right.count) && i <= limit; i++) {
        Str *cells = ADD_ROW(table, STR(""));
        fill_operator_cells(arena, cells, &left, i, limit, separate ? 1 : metrics->count);
        fill_operator_cells(arena, cells + 2, &right, i, limit, 1);
    }
}

void print_metrics(Session *session, const MetricTable *metrics)
{
    Arena *arena = &session->arena;
    bool is_pair = metrics->count > 1;
    /* Formats with different operator names get separate lists. */
    bool separate =
        is_pair && metrics->formats[0]->operator_name != metrics->formats[1]->operator_name;
    int second = separate ? 3 : 2;
    TextTable table = {arena, separate ? "lrlrr" : "lrrr"};
    if (is_pair)
        ADD_ROW(&table, STR(""), str_from(metrics->headings[0]))
    [second] = str_from(metrics->headings[1]);
    add_operator_rows(&table, metrics, separate);
    for (const Metric *metric = metrics->rows; metric->name; metric++) {
        Str *cells = ADD_ROW(&table, str_from(metric->name));
        for (int side = 0; side < metrics->count; side++)
            cells[side ? second : 1] = metric->in_bytes
                                           ? format_bytes(arena, (uint64_t)metric->values[side])
                                           : format_number(arena, metric->values[side]);
        if (is_pair)
            cells[second + 1] = format_change(arena, metric->values[0], metric->values[1]);
    }
    text_table_print(session->output, &table);
}

Str format_number(Arena *arena, int64_t number)
{
    if (number < 1000)
        return str_format(arena, "%" PRId64, number);
    return str_format(arena, "%s,%03d", format_number(arena, number / 1000).data,
                      (int)(number % 1000));
}

void print_notes(Session *session)
{
    Buffer *out = session->output;
    bool json = session->options->json;
    if (json)
        json_open(out, "notes", "[");
    for (size_t i = 0; i < count_notes(session->cx); i++) {
        Str line = str_from(get_note(session->cx, i));
        if (json) {
            json_put_string(out, NULL, line);
            continue;
        }
        buffer_append(out, STR("note: "));
        append_printable(out, line);
        buffer_append(out, STR("\n"));
    }
    if (json)
        buffer_append(out, STR("]"));
}
