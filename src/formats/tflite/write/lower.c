/* The part of lowering that all ops share: checking a builtin against the operator table, and
 * building its node. */
#include "formats/tflite/write/lower.h"

#include "formats/registry.h"
#include "formats/tflite/write/quantized.h"

enum { ONERT_MAX_RANK = 6 };

static const OpLowering *get_op_lowering(const Node *node)
{
    static const OpLowering *const tables[] = {arithmetic_lowerings, window_lowerings,
                                               movement_lowerings, control_lowerings};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        const OpLowering *lowering = &tables[i][node->op->id];
        if (lowering->choose || lowering->fill || lowering->build)
            return lowering;
    }
    return &index_lowerings[node->op->id];
}

static BuiltinChoice choose_candidate(const Node *node)
{
    const OpLowering *lowering = get_op_lowering(node);
    if (lowering->choose)
        return lowering->choose(node);
    BuiltinId id = get_direct_builtin(node->op->id);
    return choose_if(id != TFL_NONE, id, "no builtin operator is equivalent");
}

/* Returns the element type that selects the kernel. */
static ElemType get_kernel_type(const Node *node)
{
    if (is_op(node, OP_LOOP))
        return ELEM_BOOL;
    if (is_op(node, OP_CAST) && node->in[0]->elem == ELEM_BF16)
        return node->attrs->elem;
    return is_op(node, OP_SELECT) || is_op(node, OP_ONE_HOT) ? node->out[0]->elem
                                                             : node->in[0]->elem;
}

static int get_max_rank(const Node *node)
{
    int rank = 0;
    for (int i = 0; i < node->in_count; i++)
        rank = MAX(rank, node->in[i] ? get_rank(node->in[i]) : 0);
    for (int i = 0; i < node->out_count; i++)
        rank = MAX(rank, get_rank(node->out[i]));
    return rank;
}

static const char *check_onert_kernel(const Builtin *builtin, const Node *node)
{
    if (builtin->id == TFL_CONV_2D && node->attrs->groups > 1)
        return "onert's CONV_2D requires groups 1";
    if (builtin->id == TFL_FULLY_CONNECTED && node->quant_mode == QUANT_NONE &&
        get_rank(node->in[0]) > 2)
        return "onert's FULLY_CONNECTED requires an input of rank 2";
    if (builtin->id == TFL_GATHER && (node->attrs->batch_dims || get_max_rank(node) > 4))
        return "onert's GATHER requires rank 4 or less and batch_dims 0";
    if (get_max_rank(node) > ONERT_MAX_RANK)
        return "onert requires rank 6 or less";
    if (is_op(node, OP_EXPAND) && !has_exact_target_shape(node))
        return "onert has no BROADCAST_ARGS to compute the result shape";
    if (builtin->id == TFL_SPLIT_V || builtin->id == TFL_ONE_HOT)
        return "onert 0.1 computes SPLIT_V and ONE_HOT wrongly";
    if (onert_has_kernel(builtin, get_kernel_type(node)))
        return NULL;
    return *builtin->onert ? "onert has no kernel for this element type"
                           : "onert has no such operator";
}

static const char *check_litert_kernel(const Node *node, BuiltinId id)
{
    const char *reason = check_empty_operand(node, id);
    return reason ? reason : check_old_runtime(node, id);
}

BuiltinChoice choose_builtin(const Node *node, Flavor flavor)
{
    BuiltinChoice choice = choose_candidate(node);
    const Builtin *builtin = &builtins[choice.id];
    if (choice.id != TFL_NONE && builtin->code < 0 && flavor != FLAVOR_CIRCLE)
        choice.reason = "only Circle has such an operator";
    if (choice.reason || is_op(node, OP_DEQUANTIZE))
        return choice;
    if (!get_kernel_version(builtin, get_kernel_type(node), false))
        choice.reason = "there is no kernel for this element type";
    else if (builtin->max_rank && get_max_rank(node) > builtin->max_rank)
        choice.reason = "the rank exceeds the maximum rank of the kernel";
    else if (flavor == FLAVOR_CIRCLE && node->quant_mode != QUANT_INTEGER)
        choice.reason = check_onert_kernel(builtin, node);
    else if (flavor == FLAVOR_TFLITE)
        choice.reason = check_litert_kernel(node, choice.id);
    if (!choice.reason && node->quant_mode != QUANT_NONE)
        choice.reason = check_quantized_kernel(node, choice.id);
    return choice;
}

const char *tflite_check_node(const Target *target, const Node *node)
{
    if (!node->foreign)
        return choose_builtin(node, get_flavor(target)).reason;
    BuiltinId id = get_node_builtin(node);
    if (get_flavor(target) == FLAVOR_CIRCLE)
        return id == TFL_NONE ? "Circle has no such operator" : NULL;
    return id == TFL_NONE || builtins[id].code < 0 ? "TFLite has no such operator" : NULL;
}

bool comes_from_tensorflow(const Model *model)
{
    return has_same_kernel_family(model, &tflite_format);
}

bool would_interrupt_delegate(const Node *node)
{
    return node->out[0]->elem == ELEM_F32 && node->quant_mode == QUANT_NONE &&
           !comes_from_tensorflow(node->graph->model);
}

void set_operands(PendingOperator *pending, Value *const *operands, int count)
{
    pending->in = arena_copy(get_scratch(pending->b), operands, (size_t)count, sizeof(Value *));
    pending->in_count = count;
}

int find_rank_raising_scalar(const Node *node)
{
    for (int i = 0; has_trait(node, ELEMENTWISE) && node->in_count == 2 && i < 2; i++)
        if (node->in[i] && node->in[1 - i] && dim_is(shape_get_count(node->in[i]->shape), 1) &&
            get_rank(node->in[i]) > get_rank(node->in[1 - i]))
            return i;
    return -1;
}

/* XNNPACK drops the axes of floats only between quantized tensors, which may be several operators
 * away. */
int find_operand_to_unsqueeze(const Node *node)
{
    int number = find_rank_raising_scalar(node);
    if (number < 0 || node->quant_mode != QUANT_NONE || node->out[0]->elem != ELEM_F32)
        return -1;
    const Value *data = node->in[1 - number];
    bool may_keep_rank = get_rank(data) == 0 && !match_producer(data, OP_DEQUANTIZE);
    return may_keep_rank || is_constant(data) ? -1 : 1 - number;
}

PendingOperator prepare_operator(Builder *b, const Node *node)
{
    PendingOperator pending = {b, node, operator_new(choose_candidate(node).id)};
    set_operands(&pending, node->in, node->in_count);
    int index = find_operand_to_unsqueeze(node);
    if (index >= 0)
        pending.in[index] = build_to_rank(b, node->in[index], get_rank(node->out[0]));
    const OpLowering *lowering = get_op_lowering(node);
    if (lowering->fill)
        lowering->fill(&pending);
    if (node->quant_mode == QUANT_HYBRID)
        use_integer_weights(&pending);
    return pending;
}

/* The 2-D convolutions require a bias. FULLY_CONNECTED keeps an absent one, since omitting the
 * operand needs a newer kernel. The others omit it. */
static void complete_bias(PendingOperator *pending)
{
    BuiltinId id = pending->op.builtin->id;
    int slot = builtin_find_operand(pending->op.builtin, 'B');
    if (slot < 0 || pending->in[slot] || id == TFL_FULLY_CONNECTED)
        return;
    if (id != TFL_CONV_2D && id != TFL_DEPTHWISE_CONV_2D) {
        pending->in_count--;
        return;
    }
    Shape shape = {1, {get_dim(pending->in[1], id == TFL_CONV_2D ? 0 : 3)}};
    ElemType elem = pending->in[0]->elem == ELEM_F32 ? ELEM_F32 : prepare_integer_bias(pending);
    pending->in[slot] = build_splat(pending->b, elem, &shape, 0);
}

Node *emit_operator(PendingOperator *pending, Value *const *like, int count)
{
    Builder *b = pending->b;
    complete_bias(pending);
    EmptyGuard guard = count ? pad_empty_operands(pending, like[0]) : (EmptyGuard){0};
    pending->op.version = get_operator_version(pending);
    Node *node = build_foreign(b, operator_pack(b->model->arena, &pending->op), pending->in,
                               pending->in_count, count);
    for (int i = 0; i < count; i++)
        value_set_type(b->model, node->out[i], like[i]->elem, like[i]->shape);
    return slice_guarded_result(b, node, &guard);
}

Value *lower_to_operator(Builder *b, Node *node)
{
    const OpLowering *lowering = get_op_lowering(node);
    if (lowering->build)
        return lowering->build(b, node);
    PendingOperator pending = prepare_operator(b, node);
    Node *built = emit_operator(&pending, node->out, node->out_count);
    if (node->body_count)
        node_set_bodies(built, node->bodies, node->body_count, node->capture_count);
    return replace_results(b, node, built);
}

Value *make_i32_vector(Builder *b, const int64_t *numbers, int count)
{
    int64_t *clamped = NEW_ARRAY(get_scratch(b), int64_t, count);
    for (int i = 0; i < count; i++)
        clamped[i] = MIN(MAX(numbers[i], -INT32_MAX), INT32_MAX);
    return build_vector(b, ELEM_I32, clamped, count);
}

Value *cast_to_i32(Builder *b, Value *parameter)
{
    if (parameter->elem == ELEM_I32)
        return parameter;
    if (parameter->constant) {
        Constant *narrow = constant_cast(b->model->arena, parameter->constant, ELEM_I32);
        return value_from_constant(b->model, narrow, parameter->shape);
    }
    const Node *cast = match_producer(parameter, OP_CAST);
    return cast && cast->in[0]->elem == ELEM_I32 ? cast->in[0] : build_cast(b, parameter, ELEM_I32);
}

Value *fold_reshape(Builder *b, Value *value, const Shape *shape)
{
    if (shape_is_equal(value->shape, shape))
        return value;
    return value->constant ? value_from_constant(b->model, value->constant, shape)
                           : build_reshape(b, value, shape);
}

Value *get_stored_weights(const Value *weights)
{
    const Node *conversion = weights->producer;
    if (conversion && (is_op(conversion, OP_DEQUANTIZE) || is_op(conversion, OP_CAST)))
        weights = conversion->in[0];
    return weights->constant ? (Value *)weights : NULL;
}
