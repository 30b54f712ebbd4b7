#include "backend/extract.h"

#include "ir/copy.h"

typedef struct Extractor {
    Model *model;
    const Graph *graph;
    ValueMap copies;
    Values copied;             /* The values that have an entry in `copies`. */
    const Port **output_ports; /* Indexed by value id. */
    Arena *scratch;
} Extractor;

/* Lowering appends to annotation lists, so partitions must not share them. */
static Annotation *copy_annotations(Model *model, const Annotation *list)
{
    Annotation *copy = NULL;
    for (; list; list = list->next)
        annotation_add(model, &copy, list->key, list->bytes);
    return copy;
}

static Value *copy_constant(Extractor *extractor, Value *constant)
{
    Value **copy = &extractor->copies[constant->id];
    if (!*copy) {
        *copy = value_from_constant(extractor->model, constant->constant, constant->shape);
        (*copy)->name = constant->name;
        (*copy)->annotations = copy_annotations(extractor->model, constant->annotations);
        PUSH(extractor->scratch, extractor->copied, constant);
    }
    return *copy;
}

static void detach_node(Extractor *extractor, Node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && node->in[i]->constant)
            node_set_operand(node, i, copy_constant(extractor, node->in[i]));
    for (int i = 0; i < node->out_count; i++)
        node->out[i]->annotations = copy_annotations(extractor->model, node->out[i]->annotations);
    for (int i = 0; i < node->body_count; i++) {
        FOR_NODES (inner, node->bodies[i])
            detach_node(extractor, inner);
        detach_node(extractor, node->bodies[i]->sink);
    }
}

static void require_tensor(const Extractor *extractor, const Value *value)
{
    if (value->elem == ELEM_UNKNOWN || value->elem == ELEM_OPAQUE)
        fail(extractor->model->cx, NF_UNSUPPORTED,
             "the model cannot be split at \"" STR_FMT "\", which is not a tensor of a known type",
             STR_ARG(value->name));
}

static void add_input(Extractor *extractor, Graph *partition, Value *value)
{
    Value *copy = graph_add_input(partition, value->name, value->elem, value->shape);
    extractor->copies[value->id] = copy;
    PUSH(extractor->scratch, extractor->copied, value);
    if (value->producer) {
        require_tensor(extractor, value);
        return;
    }
    Port *port = &partition->inputs.items[copy->index];
    *port = extractor->graph->inputs.items[value->index];
    port->value = copy;
}

static void add_output(Extractor *extractor, Graph *partition, const Value *value)
{
    const Port *port = extractor->output_ports[value->id];
    graph_add_output(partition, value->name, extractor->copies[value->id])->annotations =
        port ? port->annotations : NULL;
}

static Graph *extract_partition(Extractor *extractor, const Schedule *schedule, bool is_last)
{
    Graph *partition = graph_new(extractor->model);
    FOR_EACH (input, schedule->inputs)
        add_input(extractor, partition, *input);
    FOR_EACH (node, schedule->nodes) {
        Node *copy = node_copy(partition, *node, extractor->copies);
        for (int i = 0; i < copy->out_count; i++)
            copy->out[i]->name = (*node)->out[i]->name;
        detach_node(extractor, copy);
    }
    FOR_EACH (output, schedule->outputs)
        add_output(extractor, partition, *output);
    for (size_t i = 0; is_last && i < extractor->graph->outputs.count; i++) {
        Value *value = graph_get_output(extractor->graph, i);
        const Port *port = &extractor->graph->outputs.items[i];
        if (value->constant)
            graph_add_output(partition, port->name, copy_constant(extractor, value))->annotations =
                port->annotations;
    }
    while (extractor->copied.count)
        extractor->copies[POP(extractor->copied)->id] = NULL;
    return partition;
}

Graph **extract_partitions(Model *model, const Placement *placement)
{
    size_t count = placement->partitions.count;
    if (model->graphs.count > 1 || !count)
        fail(model->cx, NF_UNSUPPORTED, "the model cannot be split, because it has %s",
             count ? "several graphs" : "no operators");
    assign_value_names(model);
    Arena scratch = {.cx = model->cx};
    Extractor extractor = {
        model, model->graphs.items[0], NEW_ARRAY(&scratch, Value *, model->value_ids),
        .output_ports = NEW_ARRAY(&scratch, const Port *, model->value_ids), .scratch = &scratch};
    for (size_t i = 0; i < extractor.graph->outputs.count; i++)
        extractor.output_ports[graph_get_output(extractor.graph, i)->id] =
            &extractor.graph->outputs.items[i];
    Graph **graphs = NEW_ARRAY(model->arena, Graph *, count);
    for (size_t i = 0; i < count; i++) {
        Schedule schedule =
            get_partition_schedule(&scratch, placement, &placement->partitions.items[i]);
        graphs[i] = extract_partition(&extractor, &schedule, i + 1 == count);
    }
    arena_release(&scratch);
    return graphs;
}
