/* The convert command: read, compile, write and summarize. */
#include "commands/commands.h"
#include "commands/split.h"
#include "formats/registry.h"
#include "pipeline/precision.h"
#include "present/placement.h"
#include "present/tables.h"
#include "report/report.h"
#include "verify/verification.h"

typedef struct ConvertCommand {
    ModelLocation source;
    const char *path;        /* The output path; NULL for output in memory. */
    const char *format_name; /* For a result in memory; NULL means the source's. */

    Session *session;
    LoadedModel loaded;
    const Format *format;
    Compilation *compilation;
    uint64_t bytes[2]; /* Source and result, like `operators`. */
    NameCounter operators[2];
    NameCounter rules;
    Report *report;
    Verification *verification;
    OutputTransaction *transaction;
    NfBytes allocated;
} ConvertCommand;

static void count_rule(void *data, const Event *event)
{
    if (event->kind == EVENT_REWRITE)
        counter_add(data, str_from(event->name));
}

static void print_summary_json(const ConvertCommand *command)
{
    Buffer *out = command->session->output;
    const Format *formats[] = {command->loaded.format, command->format};
    json_open(out, NULL, "{");
    for (int side = 0; side < 2; side++) {
        json_open(out, side ? "after" : "before", "{");
        json_put_string(out, "format", str_from(formats[side]->name));
        json_put_int(out, "bytes", (int64_t)command->bytes[side]);
        json_put_int(out, "operators", command->operators[side].total);
        json_put_counts(out, "by_operator", &command->operators[side]);
        buffer_append(out, STR("}"));
    }
    json_put_counts(out, "rewrites", &command->rules);
    print_placement(command->compilation);
    if (command->verification)
        print_verification(command->session, command->verification);
    print_notes(command->session);
    buffer_append(out, STR("}\n"));
}

static void print_summary_text(const ConvertCommand *command)
{
    const NameCounter *operators = command->operators;
    const Metric rows[] = {
        {"operators", {operators[0].total, operators[1].total}},
        {"size", {(int64_t)command->bytes[0], (int64_t)command->bytes[1]}, true},
        {0},
    };
    print_metrics(command->session, &(MetricTable){2,
                                                   {"before", "after"},
                                                   {command->loaded.format, command->format},
                                                   {&operators[0], &operators[1]},
                                                   rows,
                                                   .brief = true});
    print_placement(command->compilation);
    if (command->verification)
        print_verification(command->session, command->verification);
    print_notes(command->session);
}

/* The report always embeds the JSON summary, whatever the output options are. */
static void write_report(const ConvertCommand *command)
{
    Session *session = command->session;
    const Options *original = session->options;
    Options as_json = *original;
    as_json.json = true;
    session->options = &as_json;
    print_summary_json(command);
    session->options = original;
    Str summary = str_copy(&session->arena, buffer_get_str(session->output));
    buffer_release(session->output);
    report_finish(command->report, command->path, summary);
}

static void write_summaries(const ConvertCommand *command)
{
    Session *session = command->session;
    const Options *options = session->options;
    if (options->report)
        write_report(command);
    if (!options->quiet)
        (options->json ? print_summary_json : print_summary_text)(command);
    else if (command->verification)
        print_verification(session, command->verification);
}

static char *allocate_result(void *data, size_t size)
{
    ConvertCommand *command = data;
    char *memory = session_allocate_result(command->session, size);
    command->allocated = (NfBytes){memory, size};
    return memory;
}

/* The commit is the last step that can fail. */
static void write_result(void *data)
{
    ConvertCommand *command = data;
    Session *session = command->session;
    Model *model = command->loaded.model;
    Destination destination = {command->path,
                               command->transaction,
                               SYMLINK_FOLLOW,
                               {allocate_result, command},
                               session->options->external_data,
                               session->options->elide_weights,
                               transfer_properties(model, command->format)};
    report_progress(session->cx, "writing", 0, 1);
    if (session->options->verify) {
        command->verification = NEW(&session->arena, Verification);
        write_verified(command->compilation, command->source, &destination, command->verification);
    } else {
        command->format->write(model, &command->compilation->target, &destination);
    }
    command->bytes[1] = destination.bytes;
    write_summaries(command);
    report_progress(session->cx, "writing", 1, 1);
    transaction_commit(command->transaction);
}

/* The result can replace the source file, but not an external data file of the source. */
static void check_weights_not_overwritten(Session *session, const Model *model, const char *path)
{
    for (size_t i = 1; path && i < model->sources.count; i++)
        if (is_mapped_file(model->sources.items[i], path) &&
            !is_mapped_file(model->sources.items[0], path))
            fail(session->cx, NF_IO,
                 "the output %s is an external data file of the source; choose another name", path);
}

/* Constants are evaluated lazily, so a small file can describe terabytes of output. */
static void check_output_size_limit(Context *cx, const LoadedModel *source)
{
    enum { BASE_LIMIT_BYTES = 256 << 20, MAX_GROWTH_FACTOR = 64 };
    int64_t bytes = source->model->constant_bytes;
    int64_t limit = BASE_LIMIT_BYTES + MAX_GROWTH_FACTOR * (int64_t)source->bytes;
    if (bytes > limit)
        fail(cx, NF_UNSUPPORTED,
             "%s: its constants would take %lld bytes, beyond the limit for a file of its size "
             "(%lld bytes)",
             source->label, (long long)bytes, (long long)limit);
}

/* If `compilation` is NULL, the format is not known yet and all format options are accepted. */
static void reject_unused_options(Session *session, const Compilation *compilation)
{
    const Options *options = session->options;
    report_unused_options(
        options, session->cx,
        CONVERTING | (options->verify ? VERIFYING : 0) | (options->quantize ? QUANTIZING : 0) |
            (!compilation || compilation->target.opset ? WITH_OPSETS : 0) |
            (!compilation || compilation->format->data_suffix ? WITH_DATA_FILES : 0) |
            (!compilation || compilation->format->can_elide_weights ? WITH_ELISION : 0));
}

static void convert_model(Session *session, ConvertCommand *command)
{
    const Options *options = session->options;
    bool summarizes = !options->quiet || options->report;
    command->session = session;
    check_precision_options(session->cx, options);
    reject_unused_options(session, NULL);
    if (command->path)
        command->format = select_output_format(&session->arena, command->path);

    LoadedModel loaded = command->loaded = load_model(session, command->source);
    check_weights_not_overwritten(session, loaded.model, command->path);
    if (!command->path)
        command->format = find_writable_format(
            &session->arena, command->format_name ? command->format_name : loaded.format->name);
    Compilation *compilation = compilation_new(session, loaded.model, command->format);
    reject_unused_options(session, compilation);
    command->compilation = compilation;
    command->transaction = transaction_new(&session->arena, &loaded.model->sources);
    command->bytes[0] = loaded.bytes;
    command->rules = counter_new(&session->arena);
    if (summarizes)
        command->operators[0] = count_operators(loaded.model, loaded.format, NULL);
    if (options->json)
        rewriter_add_listener(compilation->rewriter, count_rule, &command->rules);
    if (options->report)
        command->report = report_begin(compilation, &command->loaded, command->transaction);

    run_stages_with_label(compilation, compile_model, loaded.label);
    check_output_size_limit(session->cx, &loaded);
    if (summarizes)
        command->operators[1] =
            count_operators(loaded.model, command->format, &compilation->target);
    if (options->split)
        split_write(compilation, command->transaction, options->split, command->path);
    NfStatus status = call_protected(session->cx, write_result, command);
    /* No result was written, so the summary is discarded. */
    if (status != NF_OK && status != NF_MISMATCH)
        buffer_release(session->output);
    if (status != NF_OK)
        rethrow(session->cx);
}

void convert_to_file(Session *session, ModelLocation source, const char *path)
{
    convert_model(session, &(ConvertCommand){source, path});
}

NfBytes convert_to_memory(Session *session, ModelLocation source, const char *format_name)
{
    ConvertCommand command = {source, NULL, format_name};
    convert_model(session, &command);
    return command.allocated;
}
