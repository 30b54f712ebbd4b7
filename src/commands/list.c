/* Lists the passes, operators and targets from the tables that implement them. */
#include <stdlib.h>

#include "commands/commands.h"
#include "formats/registry.h"
#include "pipeline/catalog.h"
#include "pipeline/targets.h"
#include "present/tables.h"
#include "targets/registry.h"

enum { LINE_WIDTH = 100 };

/* The first row is the header. In JSON, each other row is an object with the header cells as
 * keys. */
static void print_table(Session *session, const TextTable *table)
{
    Buffer *out = session->output;
    if (!session->options->json) {
        text_table_print(out, table);
        return;
    }
    json_open(out, NULL, "[");
    for (size_t row = 1; row < table->rows.count; row++) {
        json_open(out, NULL, "{");
        for (size_t i = 0; table->alignment[i]; i++)
            if (table->rows.items[0][i].size)
                json_put_string(out, table->rows.items[0][i].data, table->rows.items[row][i]);
        buffer_append(out, STR("}"));
    }
    buffer_append(out, STR("]\n"));
}

static void list_passes(Session *session)
{
    static const char *const states[] = {
        [SWITCH_ABSENT] = "-", [SWITCH_OFF] = "off", [SWITCH_ON] = "on"};
    Engines engines = load_requested_engines(session);
    FOR_EACH (engine, engines)
        catalog_add_engine(session, *engine);
    const Catalog *catalog = get_catalog(session);
    size_t last = 2 + catalog->target_count;
    char *alignment = memset(NEW_ARRAY(&session->arena, char, last + 2), 'l', last + 1);
    TextTable table = {&session->arena, alignment};
    Str *cells = ADD_ROW(&table, STR("name"), STR("group"));
    for (size_t i = 0; i < catalog->target_count; i++)
        cells[2 + i] = str_from(catalog->targets[i].name);
    cells[last] = STR("summary");
    FOR_EACH (item, catalog->entries) {
        const CatalogEntry *entry = *item;
        if (entry->is_group)
            continue;
        cells = ADD_ROW(&table, str_from(entry->name), str_from(entry->group));
        for (size_t i = 0; i < catalog->target_count; i++)
            cells[2 + i] = str_from(states[entry->state[i]]);
        cells[last] = str_from(entry->summary ? entry->summary : "");
    }
    print_table(session, &table);
}

static void add_target_row(TextTable *table, const NfBackend *backend, const char *summary)
{
    static const char *const layouts[] = {"any", "channels_first", "channels_last"};
    ADD_ROW(table, str_from(backend->name), str_from(layouts[backend->layout]),
            format_number(table->arena, backend->max_rank), str_from(summary ? summary : ""));
}

static void list_targets(Session *session)
{
    const Catalog *catalog = get_catalog(session);
    TextTable table = {&session->arena, "llll"};
    ADD_ROW(&table, STR("name"), STR("layout"), STR("max_rank"), STR("summary"));
    for (size_t i = 0; i < catalog->target_count; i++) {
        const Target *target = &catalog->targets[i];
        add_target_row(&table, &engine_from_target(table.arena, target, target->name)->table,
                       builtin_targets[i].summary);
    }
    Engines engines = load_requested_engines(session);
    FOR_EACH (engine, engines)
        add_target_row(&table, &(*engine)->table, (*engine)->table.summary);
    print_table(session, &table);
}

static void add_name(void *counter, Str name)
{
    counter_add(counter, name);
}

static int compare_by_name(const void *a, const void *b)
{
    return str_compare((*(const NameCount *const *)a)->name, (*(const NameCount *const *)b)->name);
}

static void print_names(Session *session, const Format *format, const char *verb,
                        NameCounter *names)
{
    Buffer *out = session->output;
    if (!names->counts.count)
        return;
    qsort(names->counts.items, names->counts.count, sizeof(NameCount *), compare_by_name);
    if (session->options->json) {
        json_open(out, verb, "[");
        FOR_EACH (entry, names->counts)
            json_put_string(out, NULL, (*entry)->name);
        buffer_append(out, STR("]"));
        return;
    }
    buffer_printf(out, "%s## %s, %s (%zu)\n", out->size ? "\n" : "", format->title, verb,
                  names->counts.count);
    size_t column = LINE_WIDTH;
    FOR_EACH (entry, names->counts) {
        Str name = (*entry)->name;
        bool wraps = column + 1 + name.size > LINE_WIDTH;
        buffer_printf(out, "%s" STR_FMT, wraps ? "\n" : " ", STR_ARG(name));
        column = name.size + (wraps ? 0 : column + 1);
    }
    buffer_append(out, STR("\n"));
}

static void list_format_operators(Session *session, const Format *format)
{
    NameCounter read = counter_new(&session->arena), written = counter_new(&session->arena);
    RuleChoices choices =
        list_rule_choices(&session->arena, &(RuleSwitches){0}, format->canonicalize);
    FOR_EACH (choice, choices) {
        Str name = str_from(choice->rule->foreign ? choice->rule->foreign : "");
        str_take_until(&name, '.');
        if (name.size && !(choice->rule->flags & UNLISTED))
            counter_add(&read, name);
    }
    if (format->list_written)
        format->list_written(add_name, &written);
    print_names(session, format, "read", &read);
    print_names(session, format, "written", &written);
}

static void list_operators(Session *session)
{
    bool json = session->options->json;
    buffer_append(session->output, json ? STR("{") : STR(""));
    for (const Format *const *format = all_formats; *format; format++) {
        if (!(*format)->canonicalize)
            continue;
        if (json)
            json_open(session->output, (*format)->name, "{");
        list_format_operators(session, *format);
        buffer_append(session->output, json ? STR("}") : STR(""));
    }
    buffer_append(session->output, json ? STR("}\n") : STR(""));
}

void print_list(Session *session, const char *list_name)
{
    if (strcmp(list_name, "passes") == 0)
        list_passes(session);
    else if (strcmp(list_name, "ops") == 0)
        list_operators(session);
    else if (strcmp(list_name, "targets") == 0)
        list_targets(session);
    else
        fail(session->cx, NF_USAGE, "unknown list \"%s\"; expected passes, ops or targets",
             list_name);
    report_unused_options(session->options, session->cx, LISTING);
    if (!session->options->json)
        print_notes(session);
}
