/* Tables, metrics and notes for nf_output(). */
#ifndef NETFOLD_PRESENT_TABLES_H
#define NETFOLD_PRESENT_TABLES_H

#include "present/model_statistics.h"
#include "session/session.h"

/* Text in aligned columns. */
typedef struct TextTable {
    Arena *arena;
    const char *alignment; /* An `l` or `r` per column. */
    ARRAY(Str *) rows;
} TextTable;

/* Appends a row that starts with the `count` given cells, and returns all its cells. */
Str *text_table_add_row(TextTable *table, const Str *cells, size_t count);

#define ADD_ROW(table, ...) \
    text_table_add_row(table, (const Str[]){__VA_ARGS__}, COUNT_OF(((const Str[]){__VA_ARGS__})))

/* Appends `table` to `out`, with every cell escaped. */
void text_table_print(Buffer *out, const TextTable *table);

typedef struct Metric {
    const char *name;
    int64_t values[2];
    bool in_bytes;
} Metric;

/* The metrics of one model, or of two side by side. */
typedef struct MetricTable {
    int count;
    const char *headings[2];
    const Format *formats[2];
    const NameCounter *operators[2];
    const Metric *rows; /* After the operators; the last has a NULL name. */
    bool brief;         /* List only the top operators. */
} MetricTable;

/* Prints the operator counts and the metrics as one table. */
void print_metrics(Session *session, const MetricTable *metrics);

/* Returns `number` with thousands separators: 1,234,567. */
Str format_number(Arena *arena, int64_t number);

/* Prints the context's notes as lines of text or as the JSON member "notes". */
void print_notes(Session *session);

#endif
