/* Records the events of a conversion and passes them to the page as JSON. */
#include "report/report.h"

#include "base/path.h"
#include "pipeline/catalog.h"
#include "report/parts.h"

typedef struct Stage {
    const char *name;
    NameCounter rules;
} Stage;

typedef ARRAY(Stage) Stages;

struct Report {
    Compilation *compilation;
    const LoadedModel *source;
    Output *output;
    Drawing before;
    ModelCost costs[2]; /* Before and after. */
    bool is_canonical;
    Stages stages;

    /* Indexed by node id: the core node from which each lowered node was created. */
    ARRAY(const Node *) origins;
    const TransposeExplanation **explanations;
    uint32_t explained_ids;
};

static const Node *get_origin(const Report *report, const Node *node)
{
    const Node *origin = node->id < report->origins.count ? report->origins.items[node->id] : NULL;
    return origin ? origin : node;
}

/* Records `root` as the origin of the nodes created since the last call. If `root` is NULL, each is
 * its own origin. */
static void record_origins(Report *report, const Node *root)
{
    Model *model = report->compilation->model;
    const Node *origin = root ? get_origin(report, root) : NULL;
    while (report->origins.count < model->node_ids)
        PUSH(model->arena, report->origins, origin);
}

/* Must run before lowering, which replaces core ops with the format's operators. */
static void record_core_graph(Report *report)
{
    Model *model = report->compilation->model;
    report->costs[1] = measure_cost(model);
    report->explanations = explain_transposes(model);
    report->explained_ids = model->node_ids;
    record_origins(report, NULL);
}

static void begin_stage(Report *report, const char *name)
{
    Model *model = report->compilation->model;
    if (!report->is_canonical && strcmp(name, "canonicalize") != 0) {
        report->is_canonical = true;
        report->costs[0] = measure_cost(model);
        fill_missing_types(&report->before);
    }
    if (!report->explanations && strcmp(name, "lower") == 0)
        record_core_graph(report);
    Stages *stages = &report->stages;
    if (!stages->count || strcmp(stages->items[stages->count - 1].name, name) != 0)
        PUSH(model->arena, *stages, (Stage){name, counter_new(model->arena)});
}

static void handle_event(void *data, const Event *event)
{
    Report *report = data;
    if (event->kind == EVENT_PHASE_BEGIN)
        begin_stage(report, event->name);
    if (event->kind != EVENT_REWRITE)
        return;
    counter_add(&report->stages.items[report->stages.count - 1].rules, str_from(event->name));
    if (report->explanations)
        record_origins(report, event->node);
}

Report *report_begin(Compilation *compilation, const LoadedModel *source,
                     OutputTransaction *transaction)
{
    Session *session = compilation->session;
    const char *path = session->options->report;
    /* This check also prevents the report from overwriting a model. */
    if (!has_extension(path, ".html") && !has_extension(path, ".htm"))
        fail(session->cx, NF_USAGE, "--report %s: the name must end in .html", path);
    if (mappings_contain(&source->model->sources, path))
        fail(session->cx, NF_USAGE, "--report %s: that file is part of the source", path);

    Report *report = NEW(&session->arena, Report);
    *report =
        (Report){compilation, source, transaction_create_file(transaction, path, SYMLINK_FOLLOW),
                 draw_model(source->model, source->format, NULL)};
    rewriter_add_listener(compilation->rewriter, handle_event, report);
    return report;
}

/* Reports are shared, so they show a file's name without its directory. */
static void json_put_model(Buffer *out, const char *key, const char *label, const Drawing *drawing,
                           const ModelCost *cost)
{
    json_open(out, key, "{");
    json_put_string(out, "file", path_get_name(label));
    json_put_string(out, "title", str_from(drawing->format->title));
    json_put_cost(out, cost);
    json_put_drawing(out, drawing);
    buffer_append(out, STR("}"));
}

static void json_put_rules(Buffer *out, const Report *report)
{
    json_open(out, "rules", "[");
    FOR_EACH (stage, report->stages)
        FOR_EACH (rule, stage->rules.counts) {
            json_open(out, NULL, "{");
            json_put_string(out, "phase", str_from(stage->name));
            json_put_string(out, "name", (*rule)->name);
            json_put_int(out, "count", (*rule)->count);
            json_put_string(
                out, "summary",
                str_from(get_rule_summary(report->compilation->session, (*rule)->name)));
            buffer_append(out, STR("}"));
        }
    buffer_append(out, STR("]"));
}

static void json_put_anchor(Buffer *out, const char *key, Anchor anchor)
{
    json_open(out, key, "{");
    json_put_string(out, "place", str_from(anchor.location));
    json_put_string(out, "reason", str_from(anchor.reason));
    buffer_append(out, STR("}"));
}

static void json_put_explanation(Buffer *out, const TransposeExplanation *explanation)
{
    json_open(out, "perm", "[");
    for (int axis = 0; axis < explanation->perm.rank; axis++)
        json_put_int(out, NULL, explanation->perm.at[axis]);
    buffer_append(out, STR("]"));
    json_put_anchor(out, "above", explanation->upstream);
    json_put_anchor(out, "below", explanation->downstream);
    json_put_bool(out, "shared", explanation->is_shared);
}

typedef struct TransposeList {
    const Report *report;
    Buffer *out;
} TransposeList;

/* Uses the written operator names, so that the list matches the file. */
static void json_put_transposes(Graph *graph, void *data)
{
    const TransposeList *list = data;
    const Report *report = list->report;
    const Compilation *compilation = report->compilation;
    FOR_NODES (node, graph) {
        Str op = get_operator_name(compilation->format, &compilation->target, node);
        if (!str_is_equal_ignoring_case(op, STR("transpose")))
            continue;
        const Node *origin = get_origin(report, node);
        json_open(list->out, NULL, "{");
        json_put_int(list->out, "node", node->id);
        if (origin->id < report->explained_ids && report->explanations[origin->id])
            json_put_explanation(list->out, report->explanations[origin->id]);
        else if (origin != node)
            json_put_string(list->out, "made_for", node_get_op_name(origin));
        buffer_append(list->out, STR("}"));
    }
}

/* Appends [id, partition, fallback index or -1] for each written node that has a partition. */
static void json_put_node_placements(Buffer *out, const Report *report, const Placement *placement)
{
    const Model *model = report->compilation->model;
    int *fallback_numbers = NEW_ARRAY(model->arena, int, model->node_ids); /* Plus 1. */
    for (size_t i = 0; i < placement->fallbacks.count; i++)
        FOR_EACH (node, placement->fallbacks.items[i]->nodes)
            fallback_numbers[(*node)->id] = (int)i + 1;
    json_open(out, "places", "[");
    FOR_EACH (graph, model->graphs)
        FOR_NODES (node, *graph) {
            const Node *origin = get_origin(report, node);
            int partition = placement_find_partition(placement, origin);
            if (partition < 0)
                continue;
            json_put_key(out, NULL);
            buffer_printf(out, "[%u,%d,%d]", node->id, partition, fallback_numbers[origin->id] - 1);
        }
    buffer_append(out, STR("]"));
}

void report_finish(Report *report, const char *destination, Str summary)
{
    const Compilation *compilation = report->compilation;
    const Options *options = compilation->session->options;
    Model *model = compilation->model;
    if (!report->explanations)
        record_core_graph(report);
    /* Measured again, because fused operators have no intermediate tensors. */
    report->costs[1].peak_bytes = measure_cost(model).peak_bytes;
    Drawing after = draw_model(model, compilation->format, &compilation->target);

    Buffer page = {.cx = model->cx}, *out = &page;
    buffer_printf(out, "%s{", report_page_start);
    json_put_string(out, "version", STR(NETFOLD_VERSION));
    json_put_string(out, "target", str_from(compilation->target.name));
    bool limited = options->stop_after.is_set || options->only.count || options->disable.count;
    json_put_bool(out, "limited", limited);
    json_put_key(out, "summary");
    buffer_append(out, summary);
    json_put_model(out, "before", report->source->label, &report->before, &report->costs[0]);
    json_put_model(out, "after", destination ? destination : "the result", &after,
                   &report->costs[1]);
    json_put_rules(out, report);
    if (compilation->placement)
        json_put_node_placements(out, report, compilation->placement);
    json_open(out, "transposes", "[");
    visit_graphs(model, json_put_transposes, &(TransposeList){report, out});
    buffer_printf(out, "]}%s", report_page_end);
    output_fill(report->output, buffer_get_str(out));
    buffer_release(out);
}
