/* Lowering of the ops that reshape, transpose, repeat, concatenate, split and pad. */
#include "formats/tflite/write/lower.h"
#include "ir/loop.h"

/* Fills `sizes` with `shape`, using -1 for a dynamic dim. Returns false if that is ambiguous. */
static bool encode_shape_with_wildcard(const Shape *shape, int64_t *sizes)
{
    int wildcards = 0;
    bool empty = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        sizes[axis] = dim_is_const(shape->dims[axis]) ? shape->dims[axis].offset : -1;
        wildcards += sizes[axis] < 0;
        empty |= sizes[axis] == 0;
    }
    return shape->rank != RANK_UNKNOWN && wildcards <= (empty ? 0 : 1);
}

Value *make_constant_shape(Builder *b, const Shape *shape)
{
    int64_t sizes[MAX_RANK];
    return encode_shape_with_wildcard(shape, sizes) ? make_i32_vector(b, sizes, shape->rank) : NULL;
}

static BuiltinChoice choose_reshape(const Node *node)
{
    int64_t sizes[MAX_RANK];
    if (encode_shape_with_wildcard(node->out[0]->shape, sizes) || is_op(node, OP_IDENTITY))
        return (BuiltinChoice){TFL_RESHAPE};
    if (is_op(node, OP_SQUEEZE) && node->attrs->axes)
        return (BuiltinChoice){TFL_SQUEEZE};
    if (is_op(node, OP_UNSQUEEZE) && node->attrs->axes)
        return (BuiltinChoice){TFL_EXPAND_DIMS};
    return choose_if(is_op(node, OP_RESHAPE) && !node->attrs->zero_copies, TFL_RESHAPE,
                     "RESHAPE requires an explicit target shape, or at most one dynamic dim");
}

static void fill_squeeze(PendingOperator *pending)
{
    int32_t *axes = NEW_ARRAY(get_scratch(pending->b), int32_t, MAX_RANK);
    size_t count = 0;
    FOR_AXES (axis, pending->node->attrs->axes)
        axes[count++] = axis;
    set_vector_option(&pending->op, OPTION_AXES, (Str){(const char *)axes, count * sizeof *axes});
}

/* EXPAND_DIMS adds the last axis; another node adds the others first. */
static void fill_unsqueeze(PendingOperator *pending)
{
    AxisSet axes = pending->node->attrs->axes;
    int last = 0;
    FOR_AXES (axis, axes)
        last = axis;
    Value *x = build_unsqueeze(pending->b, pending->in[0], axes & ~AXIS(last));
    set_operands(pending, OPERANDS(x, build_int(pending->b, ELEM_I32, last)));
}

static void fill_reshape(PendingOperator *pending)
{
    BuiltinId id = pending->op.builtin->id;
    if (id == TFL_SQUEEZE) {
        fill_squeeze(pending);
    } else if (id == TFL_EXPAND_DIMS) {
        fill_unsqueeze(pending);
    } else {
        Value *sizes = make_constant_shape(pending->b, pending->node->out[0]->shape);
        sizes = sizes ? sizes : cast_to_i32(pending->b, pending->in[1]);
        set_operands(pending, OPERANDS(pending->in[0], sizes));
        pending->op.has_options = false;
    }
}

Value *lower_copy(Builder *b, Value *x)
{
    Value *sizes = make_constant_shape(b, x->shape);
    if (!sizes) {
        Node *shape = build_node(b, OP_SHAPE, ATTRS(.elem = ELEM_I32), &x, 1, 1);
        PendingOperator pending = prepare_operator(b, shape);
        sizes = emit_operator(&pending, shape->out, 1)->out[0];
    }
    PendingOperator copy = {b, .op = operator_new(TFL_RESHAPE)};
    copy.op.has_options = false;
    set_operands(&copy, OPERANDS(x, sizes));
    return emit_operator(&copy, &x, 1)->out[0];
}

/* WHILE needs no copy of a subgraph input that is returned at the same index, or of a constant. */
static bool needs_no_copy(const Node *identity)
{
    const Graph *graph = identity->graph;
    const Value *x = identity->in[0];
    const Use *use = identity->out[0]->uses;
    if (!graph->owner || get_node_builtin(graph->owner) != TFL_WHILE ||
        !has_single_use(identity->out[0]) || use->node != graph->sink)
        return false;
    return is_constant(x) ||
           ((size_t)use->index < graph->inputs.count && graph_get_input(graph, use->index) == x);
}

static Value *build_identity(Builder *b, const Node *node)
{
    return needs_no_copy(node) ? node->in[0] : lower_copy(b, node->in[0]);
}

static BuiltinChoice choose_transpose(const Node *node)
{
    return choose_if(get_rank(node->in[0]) <= XNNPACK_MAX_RANK, TFL_TRANSPOSE,
                     "TRANSPOSE requires rank 6 or less in older runtimes");
}

static void fill_transpose(PendingOperator *pending)
{
    Perm perm = pending->node->attrs->perm;
    int64_t axes[MAX_RANK];
    for (int axis = 0; axis < perm.rank; axis++)
        axes[axis] = perm.at[axis];
    set_operands(pending, OPERANDS(pending->in[0], make_i32_vector(pending->b, axes, perm.rank)));
}

static BuiltinChoice choose_depth_to_space(const Node *node)
{
    return choose_if(!node->attrs->channel_major, TFL_DEPTH_TO_SPACE,
                     "DEPTH_TO_SPACE does not support `channel_major`");
}

/* For the operators whose options only repeat attributes. */
static void fill_attributes(PendingOperator *pending)
{
    const Node *node = pending->node;
    set_option(&pending->op, OPTION_BLOCK_SIZE, node->attrs->size);
    set_option(&pending->op, OPTION_AXIS, node->attrs->axis);
    set_option(&pending->op, OPTION_BATCH_DIMS, node->attrs->batch_dims);
    set_option(&pending->op, OPTION_COUNT, MAX(node->in_count, node->out_count));
}

/* Converts `pads` from [begins..., ends...] to one (begin, end) row per axis. */
static Value *build_pad_pairs(Builder *b, Value *pads, int count)
{
    int64_t numbers[2 * MAX_RANK], pairs[2 * MAX_RANK];
    bool known = value_get_ints(pads, numbers, COUNT_OF(numbers)) >= 0;
    for (int i = 0; i < 2 * count; i++) {
        int index = i % 2 * count + i / 2;
        pairs[i] = known ? numbers[index] : index;
    }
    Value *rows = fold_reshape(b, make_i32_vector(b, pairs, 2 * count),
                               SHAPE(dim_from_int(count), dim_from_int(2)));
    return known ? rows : BUILD(b, OP_GATHER, cast_to_i32(b, pads), rows);
}

static BuiltinChoice choose_batch_blocks(const Node *node)
{
    return choose_if(node->attrs->window.count == get_rank(node->in[0]) - 2,
                     get_direct_builtin(node->op->id),
                     "`window` must have an entry for each axis but the first and the last");
}

static void fill_batch_blocks(PendingOperator *pending)
{
    Ints window = pending->node->attrs->window;
    Value *blocks = make_i32_vector(pending->b, window.at, window.count);
    Value *pads = build_pad_pairs(pending->b, pending->in[1], window.count);
    set_operands(pending, OPERANDS(pending->in[0], blocks, pads));
}

static BuiltinChoice choose_expand(const Node *node)
{
    return (BuiltinChoice){get_rank(node->in[0]) == 0 ? TFL_FILL : TFL_BROADCAST_TO};
}

bool has_exact_target_shape(const Node *expand)
{
    const Value *x = expand->in[0], *sizes = expand->in[1], *result = expand->out[0];
    if (shape_is_static(result->shape))
        return true;
    if (!dim_is(get_dim(sizes, 0), get_rank(result)))
        return false;
    for (int axis = 0; axis < get_rank(x); axis++) {
        int at = axis + get_rank(result) - get_rank(x);
        if (!dim_is(get_dim(x, axis), 1) &&
            !(sizes->symbolic_data && dim_is_equal(sizes->symbolic_data[at], get_dim(result, at))))
            return false;
    }
    return true;
}

Value *build_expanded_shape(Builder *b, const Node *expand)
{
    const Shape *shape = expand->out[0]->shape;
    if (shape_is_static(shape))
        return make_constant_shape(b, shape);
    Value *sizes = cast_to_i32(b, expand->in[1]);
    if (has_exact_target_shape(expand))
        return sizes;
    Value *x = expand->in[0];
    Value *operand_shape = shape_is_static(x->shape)
                               ? make_constant_shape(b, x->shape)
                               : BUILD_WITH(b, OP_SHAPE, ATTRS(.elem = ELEM_I32), x);
    PendingOperator broadcast = {b, .op = operator_new(TFL_BROADCAST_ARGS)};
    set_operands(&broadcast, OPERANDS(operand_shape, sizes));
    return emit_operator(&broadcast,
                         dim_is(get_dim(operand_shape, 0), shape->rank) ? &operand_shape : &sizes,
                         1)
        ->out[0];
}

static void fill_expand(PendingOperator *pending)
{
    Value *x = pending->in[0], *sizes = build_expanded_shape(pending->b, pending->node);
    bool fills = pending->op.builtin->id == TFL_FILL;
    set_operands(pending, OPERANDS(fills ? sizes : x, fills ? x : sizes));
}

static void fill_tile(PendingOperator *pending)
{
    pending->in[1] = cast_to_i32(pending->b, pending->in[1]);
}

/* Along the last axis the kernel makes a call for each element. */
static BuiltinChoice choose_stack(const Node *node)
{
    bool interleaves = node->attrs->axis > 0 && node->attrs->axis == get_rank(node->in[0]);
    return choose_if(!interleaves || !would_interrupt_delegate(node), TFL_PACK,
                     "along the last axis, CONCATENATION in a delegate is faster than PACK");
}

static BuiltinChoice choose_split(const Node *node)
{
    int axis = node->attrs->axis;
    bool equal = true;
    int unknown = 0;
    for (int i = 0; i < node->out_count; i++) {
        equal &= dim_is_equal(get_dim(node->out[i], axis), get_dim(node->out[0], axis));
        unknown += !dim_is_const(get_dim(node->out[i], axis));
    }
    return choose_if(equal || node->in[1] || unknown <= 1, equal ? TFL_SPLIT : TFL_SPLIT_V,
                     "SPLIT_V requires explicit sizes, or at most one dynamic size");
}

static Value *build_split_sizes(Builder *b, const Node *split)
{
    if (split->in[1])
        return cast_to_i32(b, split->in[1]);
    int64_t *sizes = NEW_ARRAY(get_scratch(b), int64_t, split->out_count);
    for (int i = 0; i < split->out_count; i++) {
        Dim size = get_dim(split->out[i], split->attrs->axis);
        sizes[i] = dim_is_const(size) ? size.offset : -1;
    }
    return make_i32_vector(b, sizes, split->out_count);
}

static void fill_split(PendingOperator *pending)
{
    const Node *node = pending->node;
    Value *axis = build_int(pending->b, ELEM_I32, node->attrs->axis);
    if (pending->op.builtin->id == TFL_SPLIT)
        set_operands(pending, OPERANDS(axis, node->in[0]));
    else
        set_operands(pending, OPERANDS(node->in[0], build_split_sizes(pending->b, node), axis));
    set_option(&pending->op, OPTION_COUNT, node->out_count);
}

static const char *check_pads(const Node *pad)
{
    const Value *x = pad->in[0], *pads = pad->in[1];
    Border border = pad->attrs->border;
    if (infer_bounds(pads).low < 0)
        return "the pads must not be negative";
    for (int i = 0; pads->symbolic_data && i < 2 * get_rank(x); i++) {
        Dim amount = pads->symbolic_data[i], size = get_dim(x, i % get_rank(x));
        if (border != BORDER_CONSTANT && !dim_is(amount, 0) &&
            dim_is_less_equal(dim_add(size, dim_from_int(border == BORDER_SYMMETRIC)), amount))
            return "MIRROR_PAD requires each pad to fit within its dim";
    }
    return NULL;
}

/* PAD fills narrow integers with whatever zero point their tensor has. */
static BuiltinChoice choose_pad(const Node *node)
{
    Border border = node->attrs->border;
    if (border == BORDER_EDGE || border == BORDER_WRAP)
        return (BuiltinChoice){TFL_MIRROR_PAD, "`border` must be constant, reflect or symmetric"};
    bool zeros = (!node->in[2] || is_number(node->in[2], 0)) &&
                 get_kernel_version(&builtins[TFL_PAD], node->in[0]->elem, false);
    BuiltinId id = border != BORDER_CONSTANT ? TFL_MIRROR_PAD : zeros ? TFL_PAD : TFL_PADV2;
    return (BuiltinChoice){id, check_pads(node)};
}

static void fill_pad(PendingOperator *pending)
{
    Value *x = pending->in[0];
    pending->in[1] = build_pad_pairs(pending->b, pending->in[1], get_rank(x));
    if (pending->op.builtin->id != TFL_PADV2)
        pending->in_count = 2;
    else if (!pending->in[2])
        pending->in[2] = build_int(pending->b, x->elem, 0);
    set_option(&pending->op, OPTION_SYMMETRIC, pending->node->attrs->border == BORDER_SYMMETRIC);
}

const OpLowering movement_lowerings[OP_COUNT] = {
    [OP_IDENTITY] = {choose_reshape, .build = build_identity},
    [OP_RESHAPE] = {choose_reshape, fill_reshape},
    [OP_SQUEEZE] = {choose_reshape, fill_reshape},
    [OP_UNSQUEEZE] = {choose_reshape, fill_reshape},
    [OP_FLATTEN] = {choose_reshape, fill_reshape},
    [OP_TRANSPOSE] = {choose_transpose, fill_transpose},
    [OP_DEPTH_TO_SPACE] = {choose_depth_to_space, fill_attributes},
    [OP_SPACE_TO_DEPTH] = {.fill = fill_attributes},
    [OP_SPACE_TO_BATCH] = {choose_batch_blocks, fill_batch_blocks},
    [OP_BATCH_TO_SPACE] = {choose_batch_blocks, fill_batch_blocks},
    [OP_EXPAND] = {choose_expand, fill_expand},
    [OP_TILE] = {.fill = fill_tile},
    [OP_CONCAT] = {.fill = fill_attributes},
    [OP_SPLIT] = {choose_split, fill_split},
    [OP_STACK] = {choose_stack, fill_attributes},
    [OP_UNSTACK] = {.fill = fill_attributes},
    [OP_PAD] = {choose_pad, fill_pad},
    [OP_REVERSE_SEQUENCE] = {.fill = fill_attributes},
};
