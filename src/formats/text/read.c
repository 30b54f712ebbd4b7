/* Parsing the text form. A value is defined before it is used, and typed as it is read. */
#include <limits.h>

#include "formats/text/text.h"

typedef struct Parser {
    Lexer lexer;
    Model *model;
    const Mapping *file;
    Table constants;
    int depth;
} Parser;

typedef struct Scope {
    Graph *graph;
    Table values;
} Scope;

/* The `%name: type @annotations` of an input or a result. */
typedef struct Definition {
    Str name;
    bool omitted;
    ElemType elem;
    Shape shape;
    Annotation *annotations;
} Definition;

typedef ARRAY(Definition) Definitions;

static Definition parse_definition(Parser *parser, bool is_model_input)
{
    Lexer *lexer = &parser->lexer;
    Definition definition = {.omitted = lexer_accept(lexer, "_"), .shape.rank = RANK_UNKNOWN};
    if (!definition.omitted) {
        lexer_expect(lexer, "%");
        definition.name = lexer_parse_name(lexer);
    }
    if (lexer_accept(lexer, ":"))
        definition.elem = parse_type(lexer, parser->model, is_model_input, &definition.shape);
    parse_annotations(lexer, parser->model, &definition.annotations);
    return definition;
}

static void define_value(Parser *parser, Scope *scope, const Definition *definition, Value *value)
{
    value->name = definition->name;
    value->is_omitted = definition->omitted;
    value->annotations = definition->annotations;
    if (definition->omitted)
        return;
    void **slot = map_get_slot(&scope->values, definition->name);
    REQUIRE(parser->model->cx, !*slot, "%%" STR_FMT " is defined twice", STR_ARG(definition->name));
    *slot = value;
    if (value->constant)
        *map_get_slot(&parser->constants, definition->name) = value;
}

static Value *parse_use(Parser *parser, const Scope *scope)
{
    lexer_expect(&parser->lexer, "%");
    Str name = lexer_parse_name(&parser->lexer);
    Value *value = map_get(&scope->values, name);
    if (!value)
        value = map_get(&parser->constants, name);
    REQUIRE(parser->model->cx, value, "%%" STR_FMT " is not defined earlier in this graph",
            STR_ARG(name));
    return value;
}

static void parse_port(Parser *parser, Port *port)
{
    if (!lexer_accept(&parser->lexer, "as"))
        return;
    port->name = lexer_parse_name(&parser->lexer);
    parse_annotations(&parser->lexer, parser->model, &port->annotations);
}

/* `foreign` is NULL for a core node. */
static void parse_properties(Parser *parser, Node *node, Foreign *foreign)
{
    Lexer *lexer = &parser->lexer;
    Attrs attrs = {0};
    while (lexer->kind == TOKEN_WORD) {
        Str key = lexer_take(lexer);
        lexer_expect(lexer, "=");
        if (str_is(key, "name"))
            node->name = lexer_parse_name(lexer);
        else if (str_is(key, "precision"))
            node->quant_mode = (QuantMode)parse_choice(lexer, QUANT_MODE_WORDS);
        else if (str_is(key, "captures"))
            node->capture_count =
                (int)lexer_parse_int(lexer, 0, node->in_count - op_count_slots(node->op));
        else if (foreign && str_is(key, "payload"))
            foreign->payload = lexer_parse_name(lexer);
        else if (foreign && str_is(key, "effect"))
            foreign->effect = parse_choice(lexer, EFFECT_WORDS);
        else
            parse_attr(lexer, &attrs, require_attr(lexer->arena, node->op, key));
    }
    node->attrs = attrs_intern(&parser->model->attrs, &attrs, node->op->attrs);
    parse_annotations(lexer, parser->model, &node->annotations);
}

static Graph *parse_graph(Parser *parser);

static void check_captures(Context *cx, const Graph *body)
{
    size_t captures = (size_t)body->owner->capture_count;
    REQUIRE(cx, body->inputs.count >= captures,
            "a body has %zu inputs, fewer than the %zu captures", body->inputs.count, captures);
    for (size_t i = body->inputs.count - captures; i < body->inputs.count; i++) {
        const Value *outer = get_captured_value(body, i);
        REQUIRE(cx,
                outer && !value_contradicts(body->inputs.items[i].value, outer->elem, outer->shape),
                "input %zu of a body does not have the type of its capture", i);
    }
}

static void parse_bodies(Parser *parser, Node *node)
{
    Lexer *lexer = &parser->lexer;
    Context *cx = parser->model->cx;
    ARRAY(Graph *) bodies = {0};
    if (lexer_accept(lexer, "{")) {
        REQUIRE(cx, op_is_variadic(node->op) && has_trait(node, UNTYPED), "%s has no bodies",
                node->op->name);
        lexer_end_line(lexer);
        while (!lexer_accept(lexer, "}"))
            PUSH(lexer->arena, bodies, parse_graph(parser));
    }
    REQUIRE(cx, bodies.count || !node->capture_count,
            "`captures` is %d, but the node has no bodies", node->capture_count);
    if (bodies.count)
        node_set_bodies(node, bodies.items, (int)bodies.count, node->capture_count);
    FOR_EACH (body, bodies)
        check_captures(cx, *body);
}

static Values parse_operands(Parser *parser, const Scope *scope)
{
    Lexer *lexer = &parser->lexer;
    Values operands = {0};
    if (lexer_is_at(lexer, "%") || lexer_is_at(lexer, "_"))
        do
            PUSH(lexer->arena, operands,
                 lexer_accept(lexer, "_") ? NULL : parse_use(parser, scope));
        while (lexer_accept(lexer, ","));
    return operands;
}

static void parse_node(Parser *parser, Scope *scope, Definitions results)
{
    Model *model = parser->model;
    const Op *op = parse_op(&parser->lexer);
    Foreign *foreign = op->id == OP_FOREIGN ? NEW(model->arena, Foreign) : NULL;
    if (foreign)
        foreign->name = lexer_parse_name(&parser->lexer);
    REQUIRE(model->cx, results.count || (op->traits & UNTYPED), "%s needs a result", op->name);
    Values operands = parse_operands(parser, scope);
    Node *node = node_new(scope->graph, NULL, op, NULL, operands.items, (int)operands.count,
                          (int)results.count);
    node->foreign = foreign;
    parse_properties(parser, node, foreign);
    parse_bodies(parser, node);
    infer_node(node);
    for (size_t i = 0; i < results.count; i++) {
        const Definition *result = &results.items[i];
        REQUIRE(model->cx, !value_contradicts(node->out[i], result->elem, &result->shape),
                "%%" STR_FMT " is %s%s, not the declared %s%s", STR_ARG(result->name),
                elem_get_name(node->out[i]->elem), shape_format(model->arena, node->out[i]->shape),
                elem_get_name(result->elem), shape_format(model->arena, &result->shape));
        value_refine(model, node->out[i], result->elem, &result->shape);
        define_value(parser, scope, result, node->out[i]);
    }
}

static void parse_statement(Parser *parser, Scope *scope, Arena *scratch)
{
    Lexer *lexer = &parser->lexer;
    Definitions results = {0};
    if (lexer_is_at(lexer, "%") || lexer_is_at(lexer, "_")) {
        do
            PUSH(scratch, results, parse_definition(parser, false));
        while (lexer_accept(lexer, ","));
        lexer_expect(lexer, "=");
    }
    if (results.count == 1 && lexer_accept(lexer, "const")) {
        const Definition *result = results.items;
        Constant *data = parse_data(lexer, parser->file, result->elem, &result->shape);
        define_value(parser, scope, result,
                     value_from_constant(parser->model, data, &result->shape));
    } else {
        parse_node(parser, scope, results);
    }
    lexer_end_line(lexer);
}

static Value *parse_default_value(Parser *parser, const Value *input)
{
    Shape shape;
    ElemType elem = parse_type(&parser->lexer, parser->model, false, &shape);
    REQUIRE(parser->model->cx, !value_contradicts(input, elem, &shape),
            "the default value of %%" STR_FMT " is %s%s, expected %s%s", STR_ARG(input->name),
            elem_get_name(elem), shape_format(parser->model->arena, &shape),
            elem_get_name(input->elem), shape_format(parser->model->arena, input->shape));
    return value_from_constant(parser->model,
                               parse_data(&parser->lexer, parser->file, elem, &shape), &shape);
}

static void parse_inputs(Parser *parser, Scope *scope)
{
    Lexer *lexer = &parser->lexer;
    Graph *graph = scope->graph;
    lexer_expect(lexer, "(");
    while (!lexer_accept(lexer, ")")) {
        if (graph->inputs.count)
            lexer_expect(lexer, ",");
        Definition input = parse_definition(parser, parser->depth == 1);
        define_value(parser, scope, &input,
                     graph_add_input(graph, input.name, input.elem, &input.shape));
        Port *port = &graph->inputs.items[graph->inputs.count - 1];
        parse_port(parser, port);
        if (lexer_accept(lexer, "="))
            port->default_value = parse_default_value(parser, port->value);
    }
}

static void parse_outputs(Parser *parser, Scope *scope)
{
    if (lexer_is_at(&parser->lexer, "%"))
        do {
            Value *value = parse_use(parser, scope);
            parse_port(parser, graph_add_output(scope->graph, value->name, value));
        } while (lexer_accept(&parser->lexer, ","));
    lexer_end_line(&parser->lexer);
}

static Graph *parse_graph(Parser *parser)
{
    Lexer *lexer = &parser->lexer;
    Model *model = parser->model;
    if (++parser->depth > MAX_NESTING)
        fail(model->cx, NF_UNSUPPORTED, "graphs nest deeper than the limit of %d", MAX_NESTING);
    Arena scratch = {.cx = model->cx};
    Scope scope = {graph_new(model), {.arena = &scratch}};
    lexer_expect(lexer, "graph");
    if (!lexer_is_at(lexer, "("))
        scope.graph->name = lexer_parse_name(lexer);
    parse_inputs(parser, &scope);
    parse_annotations(lexer, model, &scope.graph->annotations);
    lexer_expect(lexer, "{");
    lexer_end_line(lexer);
    while (!lexer_accept(lexer, "return"))
        parse_statement(parser, &scope, &scratch);
    parse_outputs(parser, &scope);
    lexer_expect(lexer, "}");
    lexer_end_line(lexer);
    arena_release(&scratch);
    parser->depth--;
    return scope.graph;
}

static void parse_header(Parser *parser)
{
    Lexer *lexer = &parser->lexer;
    Model *model = parser->model;
    int version = (int)lexer_parse_int(lexer, 1, INT_MAX);
    if (version > TEXT_VERSION)
        fail(model->cx, NF_UNSUPPORTED,
             "the file has version %d, from a later netfold; this one reads version %d", version,
             TEXT_VERSION);
    if (lexer_accept(lexer, "dialect")) {
        lexer_expect(lexer, "=");
        model->dialect = lexer_parse_name(lexer);
    }
    if (lexer_accept(lexer, "opset")) {
        lexer_expect(lexer, "=");
        model->opset = (int)lexer_parse_int(lexer, 0, INT_MAX);
    }
    model->interface_changed = lexer_accept(lexer, "interface_changed");
    parse_annotations(lexer, model, &model->annotations);
    lexer_end_line(lexer);
}

static void parse_model(void *data)
{
    Parser *parser = data;
    Model *model = parser->model;
    lexer_init(&parser->lexer, model->arena, parser->file->bytes);
    if (lexer_accept(&parser->lexer, "netfold"))
        parse_header(parser);
    do
        PUSH(model->arena, model->graphs, parse_graph(parser));
    while (parser->lexer.kind != TOKEN_END);
}

/* Returns a lower bound: the lines that define a value, other than a constant. */
static size_t count_node_lines(Str text)
{
    size_t count = 0;
    while (text.size) {
        Str rest = str_trim(str_take_until(&text, '\n'));
        bool has_result = str_starts_with(str_take_until(&rest, '='), "%");
        count += has_result && rest.size && !str_starts_with(str_trim(rest), "const");
    }
    return count;
}

void text_read(Model *model, const Source *source)
{
    require_node_capacity(model, count_node_lines(source->container.file->bytes));
    Parser parser = {
        .model = model, .file = source->container.file, .constants.arena = model->arena};
    if (call_protected(model->cx, parse_model, &parser) != NF_OK)
        rethrow_with_context(model->cx, "line %zu", parser.lexer.line);
}
