/* Decomposes matmul into its simplest form, and einsum into matmuls. */
#include "ops/einsum.h"
#include "passes/decompose/decompose.h"

/* matmul(a, b, bias) = matmul(a, b) + bias */
static Value *split_bias(Builder *b, Node *node)
{
    if (!node->in[2])
        return NULL;
    return BUILD(b, OP_ADD, build_with_operand(b, node, 2, NULL), node->in[2]);
}

/* A vector operand is a row or a column, whose axis the result lacks. */
static Value *multiply_vectors_as_matrices(Builder *b, Node *node)
{
    bool row = get_rank(node->in[0]) == 1, column = get_rank(node->in[1]) == 1;
    bool bias_stays_aligned = !node->in[2] || (!column && get_rank(node->in[2]) <= 1);
    if ((!row && !column) || !bias_stays_aligned)
        return NULL;
    Value **operands = copy_operands(b, node);
    operands[0] = build_unsqueeze(b, operands[0], row ? AXIS(0) : 0);
    operands[1] = build_unsqueeze(b, operands[1], column ? AXIS(1) : 0);
    Value *y = build_copy(b, node, NULL, operands)->out[0];
    return build_squeeze(b, y,
                         (row ? AXIS(get_rank(y) - 2) : 0) | (column ? AXIS(get_rank(y) - 1) : 0));
}

static Value *build_swapped(Builder *b, Value *x, bool swaps)
{
    return swaps ? build_transpose(b, x,
                                   perm_make_swap(get_rank(x), get_rank(x) - 2, get_rank(x) - 1))
                 : x;
}

/* matmul(a, b, transpose_b) = matmul(a, transpose(b)), and likewise for a */
static Value *transpose_operands(Builder *b, Node *node)
{
    if (!node->attrs->transpose_a && !node->attrs->transpose_b)
        return NULL;
    Value *left = build_swapped(b, node->in[0], node->attrs->transpose_a);
    Value *right = build_swapped(b, node->in[1], node->attrs->transpose_b);
    return keep_if_supported(b, BUILD(b, OP_MATMUL, left, right, node->in[2]));
}

/* If the right operand is one matrix, the left one's batch axes merge into its rows. */
static Value *merge_rows(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (get_rank(x) <= 2 || get_rank(node->in[1]) != 2 || node->attrs->transpose_a || node->in[2])
        return NULL;
    Value *y = keep_if_supported(
        b, build_with_operand(b, node, 0, build_merged_axes(b, x, 0, get_rank(x) - 1)));
    return y ? build_reshape_from_sources(b, y, node->out[0]->shape, x, node->in[1]) : NULL;
}

static Value *build_flat_batch(Builder *b, Value *x, Value *other, const Shape *batch)
{
    int rank = get_rank(x);
    if (rank == 2)
        return x;
    x = build_to_rank(b, x, batch->rank + 2);
    Shape x_batch = shape_remove_axes(x->shape, axes_from_range(batch->rank, batch->rank + 2));
    if (!shape_is_equal(&x_batch, batch)) {
        Shape sizes = *build_to_rank(b, other, batch->rank + 2)->shape;
        sizes.dims[batch->rank] = sizes.dims[batch->rank + 1] = dim_from_int(1);
        x = BUILD(b, OP_EXPAND, x, build_dims(b, sizes.dims, sizes.rank, other));
    }
    return build_merged_axes(b, x, 0, batch->rank);
}

/* Merges all batch axes into one. */
static Value *merge_batch_axes(Builder *b, Node *node)
{
    const Shape *shape = node->out[0]->shape;
    if (shape->rank <= 3 || node->in[2] || get_rank(node->in[0]) < 2 || get_rank(node->in[1]) < 2)
        return NULL;
    Shape batch = shape_remove_axes(shape, axes_from_range(shape->rank - 2, shape->rank));
    Value *left = build_flat_batch(b, node->in[0], node->in[1], &batch);
    Value *right = build_flat_batch(b, node->in[1], node->in[0], &batch);
    Value *y = keep_if_supported(b, BUILD_WITH(b, OP_MATMUL, node->attrs, left, right));
    return y ? build_reshape_from_sources(b, y, shape, node->in[0], node->in[1]) : NULL;
}

/* einsum */

typedef struct Term {
    Value *value;
    Subscripts subscripts;
} Term;

static int find_label_axis(const Term *term, int label)
{
    int axis = 0;
    while (term->subscripts.label[axis] != label)
        axis++;
    return axis;
}

static AxisSet get_label_axes(const Term *term, AxisSet labels)
{
    AxisSet axes = 0;
    FOR_AXES (label, labels & term->subscripts.labels)
        axes |= AXIS(find_label_axis(term, label));
    return axes;
}

/* Appends to `order` the labels of `from` that are in `labels` and not yet in `order`. */
static void append_labels(Subscripts *order, const Subscripts *from, AxisSet labels)
{
    for (int axis = 0; axis < from->rank; axis++) {
        int label = from->label[axis];
        if (axes_has(labels & ~order->labels, label)) {
            order->label[order->rank++] = (uint8_t)label;
            order->labels |= AXIS(label);
        }
    }
}

/* Transposes `term` to `order`, with a unit axis for each label that it lacks. */
static Value *build_arranged(Builder *b, const Term *term, const Subscripts *order)
{
    Perm perm = {0};
    AxisSet added = 0;
    for (int axis = 0; axis < order->rank; axis++) {
        if (axes_has(term->subscripts.labels, order->label[axis]))
            perm.at[perm.rank++] = (uint8_t)find_label_axis(term, order->label[axis]);
        else
            added |= AXIS(axis);
    }
    return build_unsqueeze(b, build_transpose(b, term->value, perm), added);
}

/* Takes the diagonal of each repeated label: zeroes the other elements and sums along the
 * repeat. */
static Term extract_diagonals(Builder *b, Term term)
{
    AxisSet repeats = 0;
    for (int axis = 0; axis < term.subscripts.rank; axis++) {
        int first = find_label_axis(&term, term.subscripts.label[axis]);
        if (first == axis)
            continue;
        Value *rows = build_positions(b, term.value, first, ELEM_I32);
        Value *columns = build_positions(b, term.value, axis, ELEM_I32);
        term.value = FORMULA(b, "x, i, j: select(i == j, x, 0)", term.value, rows, columns);
        repeats |= AXIS(axis);
    }
    Term result = {build_sum(b, term.value, repeats)};
    append_labels(&result.subscripts, &term.subscripts, term.subscripts.labels);
    return result;
}

static Term sum_other_labels(Builder *b, const Term *term, AxisSet labels)
{
    Term result = {build_sum(b, term->value, get_label_axes(term, ~labels))};
    append_labels(&result.subscripts, &term->subscripts, labels);
    return result;
}

/* Merges the two runs of axes that follow the batch into a matrix. */
static Value *build_matrices(Builder *b, const Term *term, const Subscripts *order, int batch_rank,
                             int row_rank)
{
    Value *x =
        build_merged_axes(b, build_arranged(b, term, order), batch_rank + row_rank, order->rank);
    return build_merged_axes(b, x, batch_rank, batch_rank + row_rank);
}

static Term multiply_terms(Builder *b, const Term *left, const Term *right, AxisSet summed)
{
    const Subscripts *left_labels = &left->subscripts, *right_labels = &right->subscripts;
    Subscripts batch = {0};
    append_labels(&batch, left_labels, right_labels->labels & ~summed);
    Subscripts left_order = batch, right_order = batch;
    append_labels(&left_order, left_labels, ~summed);
    Term result = {.subscripts = left_order};
    int row_rank = left_order.rank - batch.rank;
    append_labels(&left_order, left_labels, summed);
    append_labels(&right_order, left_labels, summed);
    append_labels(&right_order, right_labels, ~summed);
    append_labels(&result.subscripts, right_labels, ~summed);

    Value *rows = build_matrices(b, left, &left_order, batch.rank, row_rank);
    Value *columns = build_matrices(b, right, &right_order, batch.rank, axes_count(summed));
    Value *product = BUILD(b, OP_MATMUL, rows, columns);
    Shape shape = *product->shape;
    shape.rank = result.subscripts.rank;
    for (int axis = batch.rank; axis < shape.rank; axis++) {
        const Term *owner = axis < batch.rank + row_rank ? left : right;
        shape.dims[axis] =
            get_dim(owner->value, find_label_axis(owner, result.subscripts.label[axis]));
    }
    result.value = build_reshape_from_sources(b, product, &shape, left->value, right->value);
    return result;
}

/* Returns the labels that a matmul contracts. One that broadcasts is summed on each side
 * instead. */
static AxisSet get_contracted_labels(const Term *left, const Term *right, AxisSet retained)
{
    AxisSet labels = 0;
    FOR_AXES (label, left->subscripts.labels & right->subscripts.labels & ~retained)
        if (dim_is(get_dim(left->value, find_label_axis(left, label)), 1) ==
            dim_is(get_dim(right->value, find_label_axis(right, label)), 1))
            labels |= AXIS(label);
    return labels;
}

/* A dynamic dim may be 1 at run time, which a matmul does not broadcast. */
static void broadcast_labels(Builder *b, Term *term, const Term *other, AxisSet labels)
{
    Shape sizes = {.rank = term->subscripts.rank};
    bool may_grow = false;
    for (int axis = 0; axis < sizes.rank; axis++) {
        int label = term->subscripts.label[axis];
        Dim dim = get_dim(term->value, axis);
        Dim other_dim =
            axes_has(labels, label) ? get_dim(other->value, find_label_axis(other, label)) : dim;
        bool is_unchanged = dim_is_equal(dim, other_dim) || dim_differs(dim, dim_from_int(1));
        sizes.dims[axis] = is_unchanged ? dim_from_int(1) : other_dim;
        may_grow |= !is_unchanged;
    }
    if (may_grow)
        term->value =
            BUILD(b, OP_EXPAND, term->value, build_dims(b, sizes.dims, sizes.rank, other->value));
}

static Term contract_terms(Builder *b, Term left, Term right, AxisSet retained)
{
    AxisSet summed = get_contracted_labels(&left, &right, retained);
    left = sum_other_labels(b, &left, retained | summed);
    right = sum_other_labels(b, &right, retained | summed);
    if (summed) {
        Term original_left = left;
        broadcast_labels(b, &left, &right, summed);
        broadcast_labels(b, &right, &original_left, summed);
        return multiply_terms(b, &left, &right, summed);
    }
    Term result = left;
    append_labels(&result.subscripts, &right.subscripts, retained);
    Value *factor = build_arranged(b, &left, &result.subscripts);
    result.value = BUILD(b, OP_MUL, factor, build_arranged(b, &right, &result.subscripts));
    return result;
}

/* The operands are contracted from left to right. */
static Value *expand_einsum(Builder *b, Node *node)
{
    const Subscripts *subscripts = parse_einsum(get_scratch(b), node);
    const Subscripts *result = &subscripts[node->in_count];
    Term total = extract_diagonals(b, (Term){node->in[0], subscripts[0]});
    for (int i = 1; i < node->in_count; i++) {
        Term next = extract_diagonals(b, (Term){node->in[i], subscripts[i]});
        total = contract_terms(b, total, next, get_live_labels(node, subscripts, i));
    }
    total = sum_other_labels(b, &total, result->labels);
    return build_arranged(b, &total, result);
}

static const Rule rules[] = {
    {"multiply-vectors-as-matrices", "Give a vector operand of matmul a second axis",
     multiply_vectors_as_matrices, .ops = {OP_MATMUL}},
    {"transpose-matmul-operands", "Turn matmul's flags into transposes", transpose_operands,
     .ops = {OP_MATMUL}},
    {"split-matmul-bias", "Add a bias after the matmul", split_bias, .ops = {OP_MATMUL}},
    {"merge-rows", "Multiply all rows as one matrix", merge_rows, .ops = {OP_MATMUL}},
    {"merge-batch-axes", "Multiply matrices along one batch axis", merge_batch_axes,
     .ops = {OP_MATMUL}},
    {"decompose-einsum", "Write einsum as sums, transposes and matrix products", expand_einsum,
     .ops = {OP_EINSUM}},
};

const RuleSet decompose_matmul_rules = {"decompose-products", RULE_DECOMPOSE, RULES(rules)};
