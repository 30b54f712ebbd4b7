/* einsum. It is evaluated from left to right, as one batched matrix product per operand. */
#include "ops/einsum.h"

#include "kernels/gemm.h"
#include "ops/expect.h"
#include "ops/families.h"
#include "ops/rows.h"

/* A symbol is the character code of a letter or, below MAX_RANK, the index of an ellipsis axis from
 * the last. */
enum { SYMBOL_COUNT = 'z' + 1 };

typedef struct Parser {
    Context *cx;
    Str equation; /* For messages. */
    int label_count, ellipsis_rank;
    uint8_t label[SYMBOL_COUNT];
    int uses[SYMBOL_COUNT];
} Parser;

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static void append_symbol(Parser *parser, Subscripts *term, int symbol)
{
    if (term->rank == MAX_RANK || (!parser->uses[symbol] && parser->label_count == MAX_RANK))
        fail(parser->cx, NF_UNSUPPORTED, "the equation \"" STR_FMT "\" has more than %d labels",
             STR_ARG(parser->equation), MAX_RANK);
    if (parser->uses[symbol]++ == 0)
        parser->label[symbol] = (uint8_t)parser->label_count++;
    term->label[term->rank++] = parser->label[symbol];
    term->labels |= AXIS(parser->label[symbol]);
}

static void append_ellipsis(Parser *parser, Subscripts *term, int rank)
{
    parser->ellipsis_rank = MAX(parser->ellipsis_rank, rank);
    while (rank-- > 0)
        append_symbol(parser, term, rank);
}

static Subscripts parse_term(Parser *parser, Str text, int ellipsis_rank)
{
    Subscripts term = {0};
    bool has_ellipsis = false;
    for (size_t i = 0; i < text.size; i++) {
        if (is_letter(text.data[i])) {
            append_symbol(parser, &term, text.data[i]);
        } else if (text.data[i] != ' ') {
            REQUIRE(parser->cx,
                    !has_ellipsis && str_starts_with((Str){text.data + i, text.size - i}, "..."),
                    "the equation \"" STR_FMT "\" has an unexpected '%c'",
                    STR_ARG(parser->equation), text.data[i]);
            append_ellipsis(parser, &term, ellipsis_rank);
            has_ellipsis = true;
            i += 2;
        }
    }
    return term;
}

static Subscripts parse_operand(Parser *parser, Str text, int rank)
{
    int unnamed = rank;
    for (size_t i = 0; i < text.size && unnamed > 0; i++)
        unnamed -= is_letter(text.data[i]);
    Subscripts term = parse_term(parser, text, unnamed);
    REQUIRE(parser->cx, term.rank == rank,
            "the term \"" STR_FMT "\" has %d axes, but its operand has rank %d", STR_ARG(text),
            term.rank, rank);
    return term;
}

/* Returns the implicit result: the ellipsis, then the letters that occur once, in ASCII order. */
static Subscripts infer_implicit_result(Parser *parser)
{
    Subscripts term = {0};
    append_ellipsis(parser, &term, parser->ellipsis_rank);
    for (int symbol = 'A'; symbol < SYMBOL_COUNT; symbol++)
        if (parser->uses[symbol] == 1)
            append_symbol(parser, &term, symbol);
    return term;
}

static Subscripts parse_result(Parser *parser, Str text)
{
    REQUIRE(parser->cx, str_starts_with(text, ">"),
            "the equation \"" STR_FMT "\" lacks '>' after '-'", STR_ARG(parser->equation));
    int label_count = parser->label_count;
    Subscripts term =
        parse_term(parser, (Str){text.data + 1, text.size - 1}, parser->ellipsis_rank);
    REQUIRE(parser->cx, parser->label_count == label_count && axes_count(term.labels) == term.rank,
            "the equation \"" STR_FMT "\" has a result label that repeats or is in no operand",
            STR_ARG(parser->equation));
    return term;
}

Subscripts *parse_einsum(Arena *arena, const Node *einsum)
{
    Parser parser = {arena->cx, einsum->attrs->equation};
    Str result = einsum->attrs->equation, operands = str_take_until(&result, '-');
    bool has_arrow = operands.size < einsum->attrs->equation.size;
    Subscripts *subscripts = NEW_ARRAY(arena, Subscripts, einsum->in_count + 1);
    for (int i = 0; i < einsum->in_count; i++)
        subscripts[i] =
            parse_operand(&parser, str_take_until(&operands, ','), get_rank(einsum->in[i]));
    REQUIRE(parser.cx, operands.size == 0,
            "the equation \"" STR_FMT "\" has more terms than the %d operands",
            STR_ARG(parser.equation), einsum->in_count);
    subscripts[einsum->in_count] =
        has_arrow ? parse_result(&parser, result) : infer_implicit_result(&parser);
    return subscripts;
}

AxisSet get_live_labels(const Node *einsum, const Subscripts *subscripts, int operand)
{
    AxisSet labels = 0;
    while (operand++ < einsum->in_count)
        labels |= subscripts[operand].labels;
    return labels;
}

/* Operands broadcast against each other, but the axes of a diagonal are equal. */
static void infer_einsum(Inference *inference, const Node *node)
{
    const Subscripts *subscripts = parse_einsum(inference->arena, node);
    Shape sizes = {0};
    for (int i = 0; i < node->in_count; i++) {
        expect_elem(inference, node->in[i], node->in[0]->elem, "every operand");
        Shape operand_sizes = {.rank = MAX_RANK};
        for (int label = 0; label < MAX_RANK; label++)
            operand_sizes.dims[label] = dim_from_int(1);
        AxisSet seen = 0;
        for (int axis = 0; axis < subscripts[i].rank; axis++) {
            int label = subscripts[i].label[axis];
            Dim size = get_dim(node->in[i], axis);
            if (axes_has(seen, label))
                size = unify_dims(inference, operand_sizes.dims[label], size,
                                  "the dimensions of a repeated label");
            operand_sizes.dims[label] = size;
            seen |= AXIS(label);
        }
        sizes = broadcast_shapes(inference, &sizes, &operand_sizes);
    }
    const Subscripts *result = &subscripts[node->in_count];
    inference->out->elem = node->in[0]->elem;
    inference->out->shape.rank = result->rank;
    for (int axis = 0; axis < result->rank; axis++)
        inference->out->shape.dims[axis] = sizes.dims[result->label[axis]];
}

/* A tensor with a stride per label, which is 0 where it does not depend on the label. */
typedef struct Term {
    Tensor tensor;
    AxisSet labels;
    int64_t strides[MAX_RANK];
} Term;

static Term make_term(const Tensor *tensor, const Subscripts *subscripts)
{
    Term term = {*tensor, subscripts->labels};
    View view = broadcast_tensor_view(tensor, tensor);
    for (int axis = 0; axis < tensor->rank; axis++)
        term.strides[subscripts->label[axis]] += view.strides[axis];
    return term;
}

static Subscripts order_labels(AxisSet batch, AxisSet rows, AxisSet columns)
{
    const AxisSet groups[] = {batch, rows, columns};
    Subscripts order = {.labels = batch | rows | columns};
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        FOR_AXES (label, groups[i])
            order.label[order.rank++] = (uint8_t)label;
    return order;
}

/* `space` has an axis per label. */
static Tensor allocate_ordered(Evaluation *ev, const Tensor *space, const Subscripts *order)
{
    Tensor tensor = {space->elem, order->rank};
    for (int axis = 0; axis < order->rank; axis++)
        tensor.shape[axis] = space->shape[order->label[axis]];
    return scratch_allocate(ev, tensor);
}

static void copy_in_order(Tensor *to, const Term *term, const Subscripts *order)
{
    View view = view_make_dense(to->rank, to->shape);
    for (int axis = 0; axis < to->rank; axis++)
        view.strides[axis] = term->strides[order->label[axis]];
    view_copy(to->data, term->tensor.data, &view, elem_count_bytes(to->elem, 1));
}

static Term contract_terms(Evaluation *ev, const Tensor *space, const Term *a, const Term *b,
                           AxisSet live_labels)
{
    AxisSet batch = a->labels & b->labels & live_labels,
            summed = (a->labels | b->labels) & ~live_labels;
    AxisSet rows = a->labels & live_labels & ~batch, columns = b->labels & live_labels & ~batch;
    Subscripts left_order = order_labels(batch, rows, summed);
    Subscripts right_order = order_labels(batch, summed, columns);
    Subscripts order = order_labels(batch, rows, columns);
    Tensor left = allocate_ordered(ev, space, &left_order),
           right = allocate_ordered(ev, space, &right_order);
    Tensor result = allocate_ordered(ev, space, &order);
    copy_in_order(&left, a, &left_order);
    copy_in_order(&right, b, &right_order);
    int64_t m = tensor_count_axes(space, rows), n = tensor_count_axes(space, columns);
    int64_t k = tensor_count_axes(space, summed);
    for (int64_t i = 0; i < tensor_count_axes(space, batch); i++)
        gemm(ev->cx,
             &(Gemm){space->elem, m, n, k, .a = {tensor_get_address(&left, i * m * k), k, 1},
                     .b = {tensor_get_address(&right, i * k * n), n, 1},
                     .c = tensor_get_address(&result, i * m * n), .c_stride = n});
    return make_term(&result, &order);
}

static void eval_einsum(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    const Subscripts *subscripts = parse_einsum(ev->scratch, node);
    Tensor space = {out->elem, MAX_RANK};
    AxisSet seen = 0;
    for (int i = 0; i < node->in_count; i++)
        for (int axis = 0; axis < in[i].rank; axis++) {
            int label = subscripts[i].label[axis];
            if (!axes_has(seen, label) || in[i].shape[axis] != 1)
                space.shape[label] = in[i].shape[axis];
            seen |= AXIS(label);
        }
    Term total = make_term(in, subscripts);
    if (node->in_count == 1) {
        Term one = {scratch_convert(ev, &(Tensor){ELEM_F64, .data = &(double){1}}, out->elem)};
        total = contract_terms(ev, &space, &total, &one, subscripts[1].labels);
    }
    for (int i = 1; i < node->in_count; i++) {
        Term next = make_term(&in[i], &subscripts[i]);
        total = contract_terms(ev, &space, &total, &next, get_live_labels(node, subscripts, i));
    }
    copy_in_order(out, &total, &subscripts[node->in_count]);
}

const Family einsum_family = {infer_einsum, eval_einsum};
