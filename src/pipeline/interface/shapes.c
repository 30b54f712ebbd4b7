/* Changes the shapes of the inputs. */
#include <ctype.h>

#include "pipeline/interface/interface.h"

/* Returns the symbol that `symbols` holds for the name of `symbol`, adding `symbol` if none. */
static Dim intern_symbol(Table *symbols, Dim symbol)
{
    void **slot = map_get_slot(symbols, dim_get_name(symbol));
    if (!*slot)
        *slot = (void *)symbol.expr;
    return (Dim){*slot, 0};
}

static Dim parse_dim(Model *model, Str word, Str option)
{
    int64_t size;
    if (str_is(word, "?") || str_is(word, "-1") || str_is(word, "None"))
        return dim_new_input_symbol(model->dims, STR(""));
    if (str_parse_int(word, &size) && size >= 0 && size <= INT32_MAX)
        return dim_from_int(size);
    if (!word.size || !(isalpha((unsigned char)word.data[0]) || word.data[0] == '_'))
        fail(model->cx, NF_USAGE,
             "--input-shape " STR_FMT ": \"" STR_FMT "\" is neither a size nor a name; write "
             "NAME:1,3,224,224",
             STR_ARG(option), STR_ARG(word));
    return dim_new_input_symbol(model->dims, word);
}

static Shape parse_shape(Model *model, Str text, Str option)
{
    text = str_trim(text);
    if (str_starts_with(text, "[") && str_ends_with(text, "]"))
        text = (Str){text.data + 1, text.size - 2};
    Shape shape = {0};
    while (text.size)
        shape_append(model->cx, &shape,
                     parse_dim(model, str_trim(str_take_until(&text, ',')), option));
    require_valid_dims(model->cx, &shape);
    return shape;
}

static Port *find_input(const Graph *graph, Str name)
{
    Context *cx = graph->model->cx;
    Port *found = name.size ? find_port(&graph->inputs, name) : get_single_input(graph);
    if (found)
        return found;
    if (name.size)
        fail(cx, NF_USAGE, "--input-shape: there is no input \"" STR_FMT "\"; the inputs are %s",
             STR_ARG(name), format_input_names(graph));
    fail(cx, NF_USAGE, "--input-shape needs NAME: before the shape; the inputs are %s",
         format_input_names(graph));
}

typedef struct ShapeChange {
    bool any;
    bool is_visible; /* A size or a name differs from the file's, and not only a symbol. */
    bool overrides;  /* A static dimension of the file was changed. */
} ShapeChange;

/* Returns whether a file would declare `a` and `b` with the same sizes and names. */
static bool has_same_declaration(const Shape *a, const Shape *b)
{
    bool is_same = a->rank == b->rank;
    for (int axis = 0; is_same && axis < a->rank; axis++) {
        Str name = dim_get_name(a->dims[axis]);
        is_same = name.size ? str_is_equal(name, dim_get_name(b->dims[axis]))
                            : dim_is_equal(a->dims[axis], b->dims[axis]);
    }
    return is_same;
}

static void set_shape(Model *model, Port *port, const Shape *shape, ShapeChange *change)
{
    Value *input = port->value;
    if (shape_is_equal(input->shape, shape))
        return;
    bool is_visible = !has_same_declaration(input->shape, shape);
    if ((port->default_value && is_visible) ||
        (get_rank(input) != RANK_UNKNOWN && get_rank(input) != shape->rank))
        fail(model->cx, NF_USAGE, "the input \"" STR_FMT "\" has the shape %s and cannot become %s",
             STR_ARG(port->name), shape_format(model->arena, input->shape),
             shape_format(model->arena, shape));
    for (int axis = 0; axis < get_rank(input); axis++)
        change->overrides |= dim_is_const(get_dim(input, axis)) &&
                             !dim_is_equal(get_dim(input, axis), shape->dims[axis]);
    change->any = true;
    change->is_visible |= is_visible;
    value_set_type(model, input, input->elem, shape);
}

/* Sets `shape` after merging its named symbols with those of the same name in `symbols`. */
static void set_shape_with_equal_names(Model *model, Port *port, Shape shape, Table *symbols,
                                       ShapeChange *change)
{
    for (int axis = 0; axis < shape.rank; axis++)
        if (dim_get_name(shape.dims[axis]).size)
            shape.dims[axis] = intern_symbol(symbols, shape.dims[axis]);
    if (shape.rank != RANK_UNKNOWN)
        set_shape(model, port, &shape, change);
}

static void apply_input_shape(Graph *graph, Str option, Table *symbols, ShapeChange *change)
{
    const char *colon = strrchr(option.data, ':');
    Str name = {option.data, colon ? (size_t)(colon - option.data) : 0};
    Shape shape = parse_shape(graph->model, colon ? str_from(colon + 1) : option, option);
    set_shape_with_equal_names(graph->model, find_input(graph, name), shape, symbols, change);
}

static void apply_dim(Graph *graph, Str option, ShapeChange *change)
{
    Model *model = graph->model;
    Str number = option;
    Suggestion suggestion = {str_trim(str_take_until(&number, '='))};
    int64_t size;
    if (!suggestion.typed.size || !str_parse_int(str_trim(number), &size) || size < 0 ||
        size > INT32_MAX)
        fail(model->cx, NF_USAGE,
             "--dim needs NAME=SIZE with a non-negative integer SIZE, got \"" STR_FMT "\"",
             STR_ARG(option));

    bool found = false;
    FOR_EACH (port, graph->inputs) {
        Shape shape = *port->value->shape;
        bool pinned = false;
        for (int axis = 0; axis < shape.rank; axis++) {
            suggestion_add_candidate(&suggestion, dim_get_name(shape.dims[axis]));
            if (str_is_equal(dim_get_name(shape.dims[axis]), suggestion.typed)) {
                shape.dims[axis] = dim_from_int(size);
                pinned = found = true;
            }
        }
        require_valid_dims(model->cx, &shape);
        if (pinned)
            set_shape(model, port, &shape, change);
    }
    if (!found)
        fail(model->cx, NF_USAGE, "--dim: no input has a dimension \"" STR_FMT "\"%s",
             STR_ARG(suggestion.typed), suggestion_format(model->arena, &suggestion));
}

static void clear_dims(Model *model, Value *value, bool also_constant)
{
    Shape shape = *value->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (also_constant || !dim_is_const(shape.dims[axis]))
            shape.dims[axis] = DIM_UNKNOWN;
    value_set_type(model, value, value->elem, &shape);
    value->symbolic_data = NULL;
}

/* Some readers infer the type of every value from the original inputs. */
static void clear_derived_dims(Graph *graph, void *data)
{
    const ShapeChange *change = data;
    if (graph->owner)
        FOR_EACH (port, graph->inputs)
            clear_dims(graph->model, port->value, change->overrides);
    FOR_NODES (node, graph) {
        node->marks |= MARK_STALE;
        for (int i = 0; i < node->out_count; i++)
            clear_dims(graph->model, node->out[i], change->overrides);
    }
}

void set_input_shapes(Model *model, const Options *options)
{
    Graph *graph = model->graphs.items[0];
    ShapeChange change = {0};
    Table asserted_symbols = {.arena = model->arena};
    FOR_EACH (option, options->input_shapes)
        apply_input_shape(graph, *option, &asserted_symbols, &change);
    if (options->assume_equal_dims)
        FOR_EACH (port, graph->inputs)
            set_shape_with_equal_names(model, port, *port->value->shape, &asserted_symbols,
                                       &change);
    FOR_EACH (option, options->dims)
        apply_dim(graph, *option, &change);
    if (!change.any)
        return;
    model->interface_changed |= change.is_visible;
    visit_graphs(model, clear_derived_dims, &change);
}
