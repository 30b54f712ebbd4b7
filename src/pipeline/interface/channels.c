/* Moves the channel axis of inputs and outputs. The layout solver later cancels the transposes that
 * are inserted here. */
#include "formats/registry.h"
#include "pipeline/interface/interface.h"

static const char *get_layout_option(Layout layout)
{
    return layout == CHANNELS_LAST ? "--channels-last" : "--channels-first";
}

static Perm get_layout_perm(Layout layout, int rank)
{
    return layout == CHANNELS_LAST ? perm_make_move(rank, 1, rank - 1)
                                   : perm_make_move(rank, rank - 1, 1);
}

/* Returns the permutation into `layout` and applies it to the port's source annotations. */
static Perm permute_port(Model *model, Port *port, const Value *value, Layout layout)
{
    if (get_rank(value) < 3 || !value_is_typed(value))
        fail(model->cx, NF_USAGE, "%s: \"" STR_FMT "\" is %s, but needs a rank of 3 or more",
             get_layout_option(layout), STR_ARG(port->name),
             shape_format(model->arena, value->shape));
    Perm perm = get_layout_perm(layout, get_rank(value));
    const Format *source = get_source_format(model);
    if (source && source->transpose_port)
        source->transpose_port(model, port, perm);
    return perm;
}

static void move_input_channels(Builder *b, Port *port, Layout layout)
{
    Value *old = port->value;
    Perm perm = permute_port(b->model, port, old, layout);
    Shape shape = shape_permute(old->shape, perm);
    Value *input = graph_replace_input(b->graph, (size_t)old->index, old->elem, &shape);
    if (old->uses)
        value_replace_uses(old, build_transpose(b, input, perm_invert(perm)));
}

static void move_output_channels(Builder *b, Port *port, Layout layout)
{
    size_t index = (size_t)(port - b->graph->outputs.items);
    Value *old = graph_get_output(b->graph, index);
    Value *moved = build_transpose(b, old, permute_port(b->model, port, old, layout));
    node_set_operand(b->graph->sink, (int)index, moved);
}

static void move_named_channels(Builder *b, const Strs *names, Layout layout, Table *moved)
{
    FOR_EACH (name, *names) {
        Port *input = find_port(&b->graph->inputs, *name);
        Port *output = find_port(&b->graph->outputs, *name);
        if (!input && !output) {
            Suggestion suggestion = {*name};
            FOR_EACH (port, b->graph->inputs)
                suggestion_add_candidate(&suggestion, port->name);
            FOR_EACH (port, b->graph->outputs)
                suggestion_add_candidate(&suggestion, port->name);
            fail(b->cx, NF_USAGE, "%s: there is no input or output \"" STR_FMT "\"%s",
                 get_layout_option(layout), STR_ARG(*name),
                 suggestion_format(b->model->arena, &suggestion));
        }
        void **seen = map_get_slot(moved, input ? input->name : output->name);
        if (*seen)
            fail(b->cx, NF_USAGE,
                 "the channel axis of \"" STR_FMT
                 "\" is moved twice by --channels-last and --channels-first",
                 STR_ARG(*name));
        *seen = moved;
        if (input)
            move_input_channels(b, input, layout);
        if (output)
            move_output_channels(b, output, layout);
        b->model->interface_changed = true;
    }
}

void move_channels(Model *model, const Options *options)
{
    Builder b = builder_new(model->graphs.items[0]);
    Table moved = {.arena = model->arena};
    move_named_channels(&b, &options->channels_last, CHANNELS_LAST, &moved);
    move_named_channels(&b, &options->channels_first, CHANNELS_FIRST, &moved);
    if (moved.count)
        graph_sort(b.graph);
}

/* Returns whether `node` transposes into `layout`, or out of it if `inverse` is set. */
static bool changes_layout(const Node *node, Layout layout, bool inverse)
{
    if (!node || !is_op(node, OP_TRANSPOSE) || node->attrs->perm.rank < 3)
        return false;
    Perm perm = get_layout_perm(layout, node->attrs->perm.rank);
    return perm_is_equal(node->attrs->perm, inverse ? perm_invert(perm) : perm);
}

static void suggest_channel_move(Model *model, Layout layout, int min_rank)
{
    const Graph *graph = model->graphs.items[0];
    Buffer names = {.cx = model->cx};
    size_t count = 0;
    FOR_EACH (port, graph->inputs) {
        const Value *input = port->value;
        if (input->use_count == 1 && get_rank(input) >= min_rank &&
            changes_layout(input->uses->node, layout, false))
            buffer_printf(&names, "%s" STR_FMT, count++ ? "," : "", STR_ARG(port->name));
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const Value *output = graph_get_output(graph, i);
        if (output->use_count == 1 && get_rank(output) >= min_rank &&
            changes_layout(output->producer, layout, true))
            buffer_printf(&names, "%s" STR_FMT, count++ ? "," : "",
                          STR_ARG(graph->outputs.items[i].name));
    }
    if (count)
        add_note(model->cx, "%s %s would remove %zu transpose%s at the inputs and outputs",
                 get_layout_option(layout), names.data, count, count == 1 ? "" : "s");
}

void suggest_channel_moves(Model *model, Layout preferred)
{
    /* At rank 3 the two permutations are equal. */
    suggest_channel_move(model, CHANNELS_LAST, preferred == CHANNELS_LAST ? 3 : 4);
    suggest_channel_move(model, CHANNELS_FIRST, preferred == CHANNELS_FIRST ? 3 : 4);
}
