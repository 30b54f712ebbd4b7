/* The encoders of data movement, indexing, generators and control flow. */
#include "formats/onnx/write/encoder.h"

/* Data movement */

bool onnx_needs_allowzero(const Node *reshape)
{
    const Value *x = reshape->in[0], *sizes = reshape->in[1];
    if (reshape->attrs->zero_copies)
        return false;
    if (!sizes->symbolic_data)
        return true;
    /* ONNX Runtime resolves a -1 beside a literal 0, but not beside a copied one. */
    bool copies = false, has_wildcard = false;
    for (int axis = 0; axis < get_dim(sizes, 0).offset; axis++) {
        Dim size = sizes->symbolic_data[axis];
        has_wildcard |= dim_is(size, -1);
        if (dim_differs(size, dim_from_int(0)))
            continue;
        if (axis >= get_rank(x) || !dim_is_equal(size, get_dim(x, axis)))
            return true;
        copies = true;
    }
    return copies && has_wildcard;
}

/* Before opset 14, a target dim of 0 needs the extra operators of `onnx-empty-reshape`. They are
 * accepted when a model is converted to such an opset, but not as the result of an optimization. */
static const char *check_reshape(const Target *target, const Node *node)
{
    const OnnxTarget *onnx = target->state;
    bool could_be_avoided = onnx->source_opset == target->opset || node->in[1]->constant;
    return check_opset(target, target->opset < 14 && could_be_avoided && onnx_needs_allowzero(node),
                       14);
}

/* Without `allowzero`, ONNX Runtime 1.32 replaces a computed target by a constant with a -1, which
 * it cannot resolve once another size is 0. */
static bool should_set_allowzero(const Node *reshape)
{
    bool is_computed = !reshape->in[1]->constant && !reshape->attrs->zero_copies;
    return onnx_needs_allowzero(reshape) ||
           (is_computed && dim_get_lower_bound(shape_get_count(reshape->out[0]->shape)) < 1);
}

static void encode_reshape(Encoding *e)
{
    onnx_put_flag(e->out, "allowzero", e->opset >= 14 && should_set_allowzero(e->node));
}

static void encode_squeeze(Encoding *e)
{
    int64_t axes[MAX_RANK];
    onnx_put_list(e, "axes", onnx_list_axes(e->attrs->axes, axes), 1, 13);
}

static void encode_transpose(Encoding *e)
{
    int64_t perm[MAX_RANK];
    for (int axis = 0; axis < e->attrs->perm.rank; axis++)
        perm[axis] = e->attrs->perm.at[axis];
    if (e->attrs->perm.rank)
        onnx_put_ints(e->out, "perm", (Ints){perm, e->attrs->perm.rank});
}

static OperatorId select_constant_of_shape(int opset, const Node *expand)
{
    const Value *x = expand->in[0];
    bool is_fill = x->constant && constant_get_count(x->constant) == 1 && x->elem != ELEM_BF16 &&
                   elem_is_computable(x->elem) &&
                   dim_is_less_equal(dim_from_int(get_rank(x)), get_dim(expand->in[1], 0));
    return opset >= 9 && is_fill ? ONNX_ConstantOfShape : ONNX_NONE;
}

static void encode_expand(Encoding *e)
{
    if (e->id != ONNX_ConstantOfShape)
        return;
    ProtoMark mark = onnx_begin_attribute(e->out, "value", HOLDS_TENSOR);
    onnx_write_tensor(
        e->w, ATTRIBUTE_T, (Str){0},
        value_from_constant(e->w->model, e->in[0]->constant, &(Shape){1, {dim_from_int(1)}}));
    proto_end(e->out, mark);
    e->in[0] = e->in[1];
    e->in[1] = NULL;
}

static bool splits_evenly(const Node *split)
{
    Dim size = get_dim(split->in[0], split->attrs->axis);
    return dim_is(dim_mod(size, dim_from_int(split->out_count)), 0);
}

static const char *check_split(const Target *target, const Node *node)
{
    const OnnxTarget *onnx = target->state;
    if (node->in[1])
        return check_opset(target, !node->in[1]->constant, 13);
    bool sized = dim_is_const(get_dim(node->in[0], node->attrs->axis));
    return check_opset(target, onnx->source_opset >= 18 && !sized && !splits_evenly(node), 18);
}

static void encode_split(Encoding *e)
{
    const Node *node = e->node;
    int axis = e->attrs->axis;
    if (e->in[1]) {
        if (e->opset < 13)
            onnx_move_operand_to_ints(e, 1, "split");
    } else if (dim_is_const(get_dim(e->in[0], axis)) &&
               (!splits_evenly(node) || dim_is(get_dim(e->in[0], axis), 0))) {
        int64_t *sizes = NEW_ARRAY(e->w->arena, int64_t, node->out_count);
        for (int i = 0; i < node->out_count; i++)
            sizes[i] = get_dim(node->out[i], axis).offset;
        onnx_put_list(e, "split", (Ints){sizes, node->out_count}, 1, 13);
    } else if (e->opset >= 18) {
        onnx_put_int(e->out, "num_outputs", node->out_count);
    }
}

static const char *check_slice(const Target *target, const Node *node)
{
    if (target->opset >= 10)
        return NULL;
    return check_opset(target, !has_constant_operands_from(node, 1) || !is_number(node->in[3], 1),
                       10);
}

static void encode_slice(Encoding *e)
{
    int64_t list[MAX_RANK];
    Ints axes = onnx_list_axes(e->attrs->axes, list);
    e->in[4] = is_number(e->in[3], 1) ? NULL : e->in[3];
    e->in[3] = NULL;
    if (e->opset >= 10) {
        e->in[3] = onnx_make_vector_parameter(e, e->in[1]->elem, axes);
        return;
    }
    onnx_move_operand_to_ints(e, 1, "starts");
    onnx_move_operand_to_ints(e, 2, "ends");
    onnx_put_ints(e->out, "axes", axes);
}

static const char *check_pad(const Target *target, const Node *node)
{
    if (node->attrs->border == BORDER_SYMMETRIC)
        return "ONNX has no symmetric padding";
    return pick_reason(check_opset(target, node->attrs->border == BORDER_WRAP, 19),
                       check_opset(target, !has_constant_operands_from(node, 1), 11));
}

static void encode_pad(Encoding *e)
{
    if (e->opset < 11) {
        onnx_move_operand_to_ints(e, 1, "pads");
        onnx_move_operand_to_float(e, 2, "value");
    }
}

static const char *check_reverse_sequence(const Target *target, const Node *node)
{
    (void)target;
    return check_that(node->attrs->axis + node->attrs->batch_dims == 1,
                      "ReverseSequence requires the time and batch axes to be axes 0 and 1");
}

const OpEncoder onnx_reshape_encoder = {check_reshape, encode_reshape};
const OpEncoder onnx_squeeze_encoder = {.encode = encode_squeeze};
const OpEncoder onnx_transpose_encoder = {.encode = encode_transpose};
const OpEncoder onnx_expand_encoder = {.encode = encode_expand, .select = select_constant_of_shape};
const OpEncoder onnx_split_encoder = {check_split, encode_split};
const OpEncoder onnx_slice_encoder = {check_slice, encode_slice};
const OpEncoder onnx_pad_encoder = {check_pad, encode_pad};
const OpEncoder onnx_reverse_sequence_encoder = {check_reverse_sequence};

/* Indexing and generators */

static const char *check_gather(const Target *target, const Node *node)
{
    (void)target;
    return check_that(!node->attrs->batch_dims, "Gather requires batch_dims 0");
}

static const char *check_scatter(const Target *target, const Node *node)
{
    Combine combine = node->attrs->combine;
    return check_opset(target, combine == COMBINE_MIN || combine == COMBINE_MAX, 18);
}

static const char *check_one_hot(const Target *target, const Node *node)
{
    (void)target;
    ElemType elem = node->in[2]->elem;
    return check_that(elem_is_computable(elem) && elem != ELEM_F64, onnx_unsupported_type_reason);
}

static const char *check_non_zero(const Target *target, const Node *node)
{
    (void)target;
    return check_that(get_rank(node->in[0]) > 0,
                      "runtimes disagree on NonZero of an input of rank 0");
}

static void encode_random(Encoding *e)
{
    onnx_put_int(e->out, "dtype", onnx_encode_elem(e->attrs->elem));
    onnx_move_operand_to_ints(e, 0, "shape");
}

const OpEncoder onnx_gather_encoder = {check_gather};
const OpEncoder onnx_scatter_encoder = {check_scatter};
const OpEncoder onnx_one_hot_encoder = {check_one_hot};
const OpEncoder onnx_non_zero_encoder = {check_non_zero};
const OpEncoder onnx_random_encoder = {.encode = encode_random};

/* Control flow */

static void encode_body(Encoding *e, const char *name, int index)
{
    ProtoMark mark = onnx_begin_attribute(e->out, name, HOLDS_GRAPH);
    onnx_write_graph(e->w, ATTRIBUTE_G, e->node->bodies[index]);
    proto_end(e->out, mark);
}

static void encode_if(Encoding *e)
{
    encode_body(e, "then_branch", 0);
    encode_body(e, "else_branch", 1);
}

static void encode_loop(Encoding *e)
{
    encode_body(e, "body", 0);
}

const OpEncoder onnx_if_encoder = {.encode = encode_if};
const OpEncoder onnx_loop_encoder = {.encode = encode_loop};
