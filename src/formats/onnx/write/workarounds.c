/* Rewrites of graphs that are correct by the operators' definitions, but that ONNX Runtime's graph
 * optimizer breaks or the standard's checker rejects, or that an old opset reads differently. */
#include "formats/onnx/builders.h"
#include "formats/onnx/data_types.h"
#include "formats/onnx/types.h"
#include "formats/onnx/write/target.h"
#include "rewrite/match.h"

/* Resize */

enum { IMAGE_RANK = 4, MAX_UPSTREAM_VISITS = 256 };

/* The permutations between NHWC and NCHW, by the axis that they move the channels to. */
static Perm get_layout_perm(int channel_axis)
{
    return perm_make_move(IMAGE_RANK, IMAGE_RANK - channel_axis, channel_axis);
}

/* Returns whether a transpose by `perm` may reach `value` through nodes that commute with it.
 * Each visited node decrements `*visits_left`, and the answer is true once that is 0. */
static bool has_upstream_transpose(const Value *value, Perm perm, int *visits_left)
{
    const Node *node = value && get_rank(value) == IMAGE_RANK ? value->producer : NULL;
    if (!node)
        return false;
    if (is_op(node, OP_TRANSPOSE))
        return perm_is_equal(node->attrs->perm, perm);
    if (!node->foreign && !has_trait(node, MOVABLE | ELEMENTWISE) && !is_op(node, OP_RESIZE))
        return false;
    if (--*visits_left <= 0)
        return true;
    for (int i = 0; i < node->in_count; i++)
        if (has_upstream_transpose(node->in[i], perm, visits_left))
            return true;
    return false;
}

/* Returns `vector`, which is NULL or has an entry per axis, with its entries permuted. */
static Value *permute_vector(Builder *b, Value *vector, Perm perm)
{
    if (!vector)
        return NULL;
    int64_t indices[IMAGE_RANK];
    double entries[IMAGE_RANK];
    for (int axis = 0; axis < IMAGE_RANK; axis++) {
        indices[axis] = perm.at[axis];
        entries[axis] = vector->constant ? constant_get_float(vector->constant, perm.at[axis]) : 0;
    }
    return vector->constant
               ? build_constant(b, vector->elem, vector->shape, entries, ELEM_F64)
               : BUILD(b, OP_GATHER, vector, build_ints(b, (Ints){indices, IMAGE_RANK}));
}

/* Returns transpose(x, perm), merged with a transpose that produces `x`. */
static Value *build_merged_transpose(Builder *b, Value *x, Perm perm)
{
    const Node *inner = match_producer(x, OP_TRANSPOSE);
    return inner ? build_transpose(b, inner->in[0], perm_compose(inner->attrs->perm, perm))
                 : build_transpose(b, x, perm);
}

/* resize(x) = swap(resize(swap(x))), where swap exchanges the batch and the channels.
 *
 * ONNX Runtime 1.32 pushes a transpose between NHWC and NCHW through a Resize without checking that
 * its kernel interpolates along the new axes. It leaves any other permutation where it is. */
static Value *swap_resize_batch_and_channels(Builder *b, Node *resize)
{
    Value *x = resize->in[0];
    if (get_rank(x) != IMAGE_RANK || resize->attrs->sampling == SAMPLING_NEAREST)
        return NULL;
    int channel_axis = axes_has(onnx_get_unresized_axes(resize), 1) ? 1 : IMAGE_RANK - 1;
    int visits_left = MAX_UPSTREAM_VISITS;
    /* Only the linear kernel has both layouts. */
    if (!has_upstream_transpose(x, get_layout_perm(IMAGE_RANK - channel_axis), &visits_left) &&
        (resize->attrs->sampling == SAMPLING_LINEAR ||
         !has_upstream_transpose(x, get_layout_perm(channel_axis), &visits_left)))
        return NULL;
    Perm swap = perm_make_swap(IMAGE_RANK, 0, channel_axis);
    Value *operands[] = {build_merged_transpose(b, x, swap), NULL, NULL};
    for (int i = 1; i < (int)COUNT_OF(operands); i++)
        operands[i] = permute_vector(b, resize->in[i], swap);
    Value *resized = build_copy(b, resize, resize->attrs, operands)->out[0];
    const Node *user = get_single_user(resize->out[0]);
    if (!user || !is_op(user, OP_TRANSPOSE))
        return build_transpose(b, resized, swap);
    add_replacement(b, user->out[0],
                    build_transpose(b, resized, perm_compose(swap, user->attrs->perm)));
    return signal_rewritten(b);
}

/* Range */

/* range(start, limit, step) in i32 = cast(range(start, limit, step) in i64, i32)
 *
 * ONNX Runtime 1.32 infers the values of operands that are computed from static shapes, takes them
 * for i64 whatever their type, and then rejects the mixed types. */
static Value *widen_range(Builder *b, Node *range)
{
    bool has_inferred_operand = false;
    for (int i = 0; i < range->in_count; i++) {
        const Value *operand = range->in[i];
        has_inferred_operand |=
            !operand->constant && operand->symbolic_data && dim_is_const(operand->symbolic_data[0]);
    }
    if (range->out[0]->elem != ELEM_I32 || !has_inferred_operand)
        return NULL;
    Value **operands = NEW_ARRAY(get_scratch(b), Value *, range->in_count);
    for (int i = 0; i < range->in_count; i++)
        operands[i] = build_cast(b, range->in[i], ELEM_I64);
    return build_cast(b, build_copy(b, range, NULL, operands)->out[0], ELEM_I32);
}

/* Reshape */

/* Returns whether `reshape` has a computed target shape that is provably empty. ONNX Runtime 1.32
 * would replace it by a constant with a 0 and a -1, and then reject the model. */
static bool is_always_empty(const Node *reshape)
{
    const Value *sizes = reshape->in[1], *result = reshape->out[0];
    if (sizes->constant || !sizes->symbolic_data || !elem_is_computable(result->elem))
        return false;
    for (int axis = 0; axis < get_rank(result); axis++)
        if (!dim_is_equal(sizes->symbolic_data[axis], get_dim(result, axis)))
            return false;
    return dim_is(shape_get_count(result->shape), 0);
}

/* reshape(x, sizes) = Reshape(expand(reshape(x, [-1, 1, ..., 1]), sizes != 0), sizes)
 *
 * Before opset 14 a 0 in `sizes` copies the operand's size. The expand gives the operand a 0 on
 * just those axes, and keeps the shape of one that has elements. */
static Value *build_reshape_without_allowzero(Builder *b, Node *reshape)
{
    const Value *result = reshape->out[0];
    int rank = get_rank(result);
    if (get_target(b)->opset >= 14 || rank < 1)
        return NULL;
    if (is_always_empty(reshape))
        return BUILD(b, OP_EXPAND, build_scalar(b, result->elem, 0), reshape->in[1]);
    if (!onnx_needs_allowzero(reshape))
        return NULL;
    /* No runtime resolves a -1 beside a copied 0. */
    for (int axis = 0; reshape->in[1]->symbolic_data && axis < rank; axis++)
        if (dim_is(reshape->in[1]->symbolic_data[axis], -1))
            return NULL;
    int64_t column_sizes[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        column_sizes[axis] = axis ? 1 : -1;
    Value *column = BUILD(b, OP_RESHAPE, reshape->in[0], build_ints(b, (Ints){column_sizes, rank}));
    Value *is_nonzero = build_cast(b, reshape->in[1], ELEM_BOOL);
    Value *expanded = BUILD(b, OP_EXPAND, column, build_cast(b, is_nonzero, ELEM_I64));
    if (!target_supports_node(b, expanded->producer))
        return NULL;
    Value *operands[] = {expanded, reshape->in[1]};
    Value *reshaped = build_copy(b, reshape, ATTRS(.zero_copies = true), operands)->out[0];
    value_set_type(b->model, reshaped, result->elem, result->shape);
    return reshaped;
}

/* Integer division */

/* 1 / y = -(-1 / y) for signed integers, and abs(1 / y) for unsigned ones.
 *
 * ONNX Runtime 1.32 rewrites z * (1 / y) to z / y even where the division truncates. */
static Value *separate_integer_reciprocal(Builder *b, Node *division)
{
    Value *one = division->in[0], *divisor = division->in[1];
    const Node *user = get_single_user(division->out[0]);
    if (!elem_is_integer(one->elem) || !is_number(one, 1) || !user || !is_op(user, OP_MUL))
        return NULL;
    if (elem_info[one->elem].kind == KIND_UNSIGNED)
        return BUILD(b, OP_ABS, BUILD(b, OP_DIV, one, divisor));
    return BUILD(b, OP_NEG, BUILD(b, OP_DIV, build_splat(b, one->elem, one->shape, -1), divisor));
}

/* Decomposed norms */

/* Returns whether `value` is x / sqrt(mean(...) + epsilon), with the mean over every axis. */
static bool is_normalized_over_all_axes(const Value *value)
{
    const Node *division = match_producer(value, OP_DIV);
    const Node *root = division ? match_producer(division->in[1], OP_SQRT) : NULL;
    const Node *sum = root ? match_producer(root->in[0], OP_ADD) : NULL;
    for (int i = 0; sum && i < 2; i++) {
        const Node *mean = match_producer(sum->in[i], OP_REDUCE_MEAN);
        if (mean && axes_count(mean->attrs->axes) == get_rank(value))
            return true;
    }
    return false;
}

/* Returns whether `value` is such a norm, or a multiple of one if `is_scaled`. */
static bool is_norm_stage(const Value *value, bool is_scaled)
{
    if (!is_scaled)
        return is_normalized_over_all_axes(value);
    const Node *mul = match_producer(value, OP_MUL);
    return mul &&
           (is_normalized_over_all_axes(mul->in[0]) || is_normalized_over_all_axes(mul->in[1]));
}

/* Gives a norm over every axis and its scale or bias one rank, and puts the parameter second.
 *
 * ONNX Runtime 1.32 takes the last operand with one axis per reduced axis for the parameter, even
 * if that is the normalized tensor, whose producer it then deletes. */
static Value *order_norm_parameter(Builder *b, Node *node)
{
    bool is_bias = is_op(node, OP_ADD);
    int index = is_norm_stage(node->in[0], is_bias) ? 0 : 1;
    Value *data = node->in[index], *parameter = node->in[!index];
    if (!is_norm_stage(data, is_bias) || (index == 0 && get_rank(parameter) == get_rank(data)))
        return NULL;
    int rank = get_rank(node->out[0]);
    Value *operands[] = {build_to_rank(b, data, rank), NULL};
    operands[1] = build_to_rank(b, parameter, rank);
    /* Nothing folds after this pass. */
    if (parameter->constant)
        operands[1] = value_from_constant(b->model, parameter->constant, operands[1]->shape);
    return build_copy(b, node, NULL, operands)->out[0];
}

/* Scales before matmuls */

/* Returns the index of the one-element constant that `node` multiplies or divides by, or -1. */
static int find_scale_operand(const Node *node)
{
    if (!is_op(node, OP_MUL) && !is_op(node, OP_DIV))
        return -1;
    for (int i = is_op(node, OP_DIV); i < 2; i++)
        if (node->in[i]->constant && constant_get_count(node->in[i]->constant) == 1)
            return i;
    return -1;
}

/* Returns whether a matmul reads `value`, directly or through one transpose. */
static bool feeds_matmul(const Value *value)
{
    FOR_USES (use, value) {
        if (is_op(use->node, OP_MATMUL))
            return true;
        if (is_op(use->node, OP_TRANSPOSE))
            FOR_USES (next, use->node->out[0])
                if (is_op(next->node, OP_MATMUL))
                    return true;
    }
    return false;
}

static bool is_rescaled_for_matmul(const Value *value)
{
    FOR_USES (use, value)
        if (find_scale_operand(use->node) >= 0 && feeds_matmul(use->node->out[0]))
            return true;
    return false;
}

/* x * scale = x * [scale, ..., scale], if one matmul reads the result and another a multiple of it.
 *
 * ONNX Runtime 1.32 fuses a one-element scale into each matmul, and deletes this node while the
 * other fused matmul still reads it. It does not fuse a longer constant. */
static Value *expand_shared_scale(Builder *b, Node *node)
{
    enum { MAX_EXPANDED_ELEMENTS = 1 << 16 };
    const Value *result = node->out[0];
    int index = find_scale_operand(node);
    if (index < 0 || !elem_is_float(result->elem) || !feeds_matmul(result) ||
        !is_rescaled_for_matmul(result))
        return NULL;
    Shape shape = {get_rank(result)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = dim_from_int(1);
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        Dim size = get_dim(result, axis);
        if (!dim_is_const(size) || size.offset < 2 || size.offset > MAX_EXPANDED_ELEMENTS)
            continue;
        shape.dims[axis] = size;
        double scale = constant_get_float(node->in[index]->constant, 0);
        return build_with_operand(b, node, index, build_splat(b, result->elem, &shape, scale));
    }
    return NULL;
}

static const Rule rules[] = {
    {"onnx-resize-axes",
     "Keeps ONNX Runtime from moving a transpose through a Resize that then has no kernel",
     swap_resize_batch_and_channels,
     {OP_RESIZE}},
    {"onnx-wide-range",
     "Computes a Range in i64 where ONNX Runtime infers an operand as i64",
     widen_range,
     {OP_RANGE}},
    {"onnx-empty-reshape",
     "Keeps a size of 0 in a Reshape's target before opset 14",
     build_reshape_without_allowzero,
     {OP_RESHAPE},
     .flags = KEEPS_QUANTIZED},
    {"onnx-integer-reciprocal",
     "Keeps ONNX Runtime from rewriting z * (1 / y) to z / y for integers",
     separate_integer_reciprocal,
     {OP_DIV}},
    {"onnx-norm-parameters",
     "Orders the scale and bias of a norm over every axis as ONNX Runtime expects",
     order_norm_parameter,
     {OP_MUL, OP_ADD}},
    {"onnx-shared-scale",
     "Keeps ONNX Runtime from fusing away a scale that two matmuls need",
     expand_shared_scale,
     {OP_MUL, OP_DIV}},
};

static const RuleSet workaround_rules = {"onnx-workarounds", RULE_LOWER, RULES(rules)};

const Pass onnx_workarounds_pass = {"onnx-workarounds", .rules = &workaround_rules};

/* Inputs and outputs of unknown rank */

static bool is_unranked_tensor(const Value *value)
{
    return get_rank(value) == RANK_UNKNOWN && onnx_encode_elem(value->elem);
}

/* Declares the type of `port` as optional(tensor(elem)). */
static void declare_optional(Model *model, Port *port, ElemType elem)
{
    ProtoWriter type = proto_writer_new(model->arena);
    ProtoMark optional = proto_begin(&type, TYPE_OPTIONAL_TYPE);
    onnx_write_type(&type, CONTAINER_ELEM_TYPE, elem, &(Shape){RANK_UNKNOWN});
    proto_end(&type, optional);
    annotation_add(model, &port->annotations, KEY_TYPE, proto_finish(&type));
}

static Value *build_unranked(Builder *b, OperatorId id, ElemType elem, Value *x)
{
    ProtoWriter payload = onnx_begin_operator(b, id);
    return onnx_build_operator(b, &payload, elem, NULL, &x, 1);
}

/* A tensor input or output of the main graph must declare a rank, but an optional tensor need not,
 * and ONNX Runtime takes and returns it as a plain tensor. An ONNX source keeps its declarations.
 */
static void wrap_unranked_ports(Builder *b, Graph *graph)
{
    const Target *target = get_target(b);
    const OnnxTarget *onnx = target->state;
    if (graph->owner || onnx->source_opset || target->opset < OPTIONAL_OPSET ||
        onnx_operator_loses_kernel(ONNX_Optional, 0, target->opset))
        return;
    b->before = graph->first;
    FOR_EACH (port, graph->inputs) {
        Value *input = port->value;
        if (!is_unranked_tensor(input) || !begin_in_place_rewrite(b, graph->sink))
            continue;
        declare_optional(b->model, port, input->elem);
        if (input->uses) {
            Value *tensor = build_unranked(b, ONNX_OptionalGetElement, input->elem, input);
            value_replace_uses(input, tensor);
            node_set_operand(tensor->producer, 0, input);
        }
        value_set_type(b->model, input, ELEM_OPAQUE, NULL);
    }
    b->before = NULL;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        Value *output = graph_get_output(graph, i);
        if (!is_unranked_tensor(output) || !begin_in_place_rewrite(b, graph->sink))
            continue;
        declare_optional(b->model, &graph->outputs.items[i], output->elem);
        node_set_operand(graph->sink, (int)i,
                         build_unranked(b, ONNX_Optional, ELEM_OPAQUE, output));
    }
}

const Pass onnx_unranked_ports_pass = {"onnx-unranked-ports",
                                       "Declares inputs and outputs of unknown rank as optional",
                                       .run = wrap_unranked_ports, .kind = RULE_LOWER};
