/* The `tflite` target, which is LiteRT with XNNPACK, and `circle`, which shares its lowering. */
#include "formats/tflite/write/quantized.h"
#include "ops/window.h"
#include "targets/registry.h"
#include "targets/xnnpack/tuning.h"

/* 2-D weights are [out, spatial, in] and 3-D weights [spatial, in, out]. A transposed convolution
 * swaps in and out only at 3-D. */
static Perm get_filter_order(const Target *target, const Node *node)
{
    (void)target;
    int rank = get_rank(node->in[1]);
    if (rank == 5)
        return (Perm){5, {2, 3, 4, 1, 0}};
    return perm_make_move(rank, is_op(node, OP_CONV) && !is_depthwise(node) ? 1 : 0, rank - 1);
}

static bool can_fuse_activation(const Target *target, const Node *node)
{
    /* 16-bit floats are widened later. */
    ElemSet floats = ELEM_BIT(ELEM_F32) | ELEM_BIT(ELEM_F16) | ELEM_BIT(ELEM_BF16);
    return !node->foreign && node->out_count == 1 && (floats & ELEM_BIT(node->out[0]->elem)) &&
           (builtins[choose_builtin(node, get_flavor(target)).id].flags & FUSES);
}

static IntegerKernel get_integer_kernel(const Target *target, const Node *node)
{
    BuiltinChoice choice = choose_builtin(node, get_flavor(target));
    if (choice.reason || !get_kernel_version(&builtins[choice.id], ELEM_I8, true))
        return NO_INTEGER_KERNEL;
    return builtins[choice.id].flags & KEEPS_SCALE ? KERNEL_KEEPS_SCALE : KERNEL_RESCALES;
}

static Foreign make_custom_operator(Model *model, Str domain, Str name, Str options)
{
    Operator op = operator_new(TFL_CUSTOM);
    op.version = 1;
    op.custom_name = str_format(model->arena, STR_FMT "." STR_FMT, STR_ARG(domain), STR_ARG(name));
    op.custom_options = options;
    return operator_pack(model->arena, &op);
}

static ElemType select_kernel_elem(const Target *target, const Node *node)
{
    BuiltinChoice choice = choose_builtin(node, get_flavor(target));
    return choice.reason ? get_storage_elem(node->in[0]->producer)
                         : get_kernel_elem(node, choice.id);
}

void tflite_describe_target(Target *target, Model *model)
{
    static const Pass *const fusing[] = {&tflite_early_pass, NULL};
    static const Pass *const lowering[] = {&tflite_empty_guard_pass,
                                           &tflite_integer_pass,
                                           &xnnpack_tuning_pass,
                                           &tflite_fusion_pass,
                                           &tflite_lowering_pass,
                                           &tflite_cleanup_pass,
                                           NULL};
    static const Pass *const finishing[] = {&tflite_quantization_pass, NULL};
    target->get_unsupported_reason = tflite_check_node;
    target->layout = CHANNELS_LAST;
    target->get_filter_order = get_filter_order;
    target->can_fuse_activation = can_fuse_activation;
    target->is_slow = has_possibly_empty_softmax_axis;
    target->get_integer_kernel = get_integer_kernel;
    target->get_kernel_elem = select_kernel_elem;
    target->max_rank = XNNPACK_MAX_RANK;
    target->dim_elem = ELEM_I32;
    /* Its interpolation rounds as TensorFlow's does. */
    target_disable(target, model->arena, "exact-bilinear");
    /* A model that was made for this runtime does not get additional operators. */
    if (comes_from_tensorflow(model))
        target_disable(target, model->arena, "xnnpack-more-operators");
    target->fusing = fusing;
    target->lowering = lowering;
    target->finishing = finishing;
    target->orders_for_memory = true;
    target->make_custom_operator = make_custom_operator;
}

void circle_describe_target(Target *target, Model *model)
{
    tflite_describe_target(target, model);
    target->flavor = FLAVOR_CIRCLE;
    target_disable(target, model->arena, "tune-for-xnnpack");
}
