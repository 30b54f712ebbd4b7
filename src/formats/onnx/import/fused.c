/* Converters for the fused operators of ONNX Runtime. */
#include "formats/onnx/import/import.h"

Value *onnx_convert_bias_activation(Conversion *c)
{
    return BUILD(c->b, c->op, onnx_build_add(c->b, c->in[0], c->in[1]));
}

Value *onnx_convert_quick_gelu(Conversion *c)
{
    const Attrs *attrs = ATTRS(.alpha = onnx_get_float(c->node, "alpha", 1.702F));
    return BUILD_WITH(c->b, OP_SWISH, attrs, c->in[0]);
}

Value *onnx_convert_fused_conv(Conversion *c)
{
    Builder *b = c->b;
    Value *x = onnx_convert_conv(c);
    if (!x)
        return NULL;
    x = onnx_build_add(b, x, c->in[3]);
    Str name = onnx_get_string(c->node, "activation", "");
    float first = onnx_get_float_item(c->node, "activation_params", 0, 0);
    float second = onnx_get_float_item(c->node, "activation_params", 1, 0);
    if (str_is(name, "Clip"))
        return BUILD(b, OP_CLIP, x, build_scalar(b, x->elem, first),
                     build_scalar(b, x->elem, second));
    const Attrs *activation_attrs = ATTRS(.alpha = first, .beta = second);
    return name.size
               ? BUILD_WITH(b, onnx_find_activation(c, name, &(Attrs){0}), activation_attrs, x)
               : x;
}

Value *onnx_convert_fused_gemm(Conversion *c)
{
    Attrs attrs;
    OpId op = onnx_find_activation(c, onnx_get_string(c->node, "activation", ""), &attrs);
    attrs.alpha = onnx_get_float(c->node, "activation_alpha", attrs.alpha);
    attrs.beta = onnx_get_float(c->node, "activation_beta", attrs.beta);
    attrs.gamma = onnx_get_float(c->node, "activation_gamma", attrs.gamma);
    Value *product = onnx_convert_gemm(c);
    return product ? BUILD_WITH(c->b, op, &attrs, product) : NULL;
}

/* If the attribute `flag` is set, the row axis of the operand precedes its batch axes. */
static Value *move_batch_first(Conversion *c, Value *x, const char *flag)
{
    int rank = get_rank(x);
    return rank > 2 && onnx_get_int(c->node, flag, 0)
               ? build_transpose(c->b, x, perm_make_move(rank, 0, rank - 2))
               : x;
}

Value *onnx_convert_fused_matmul(Conversion *c)
{
    Builder *b = c->b;
    Value *left = move_batch_first(c, c->in[0], "transBatchA");
    Value *right = move_batch_first(c, c->in[1], "transBatchB");
    Attrs attrs = {.transpose_a = onnx_get_int(c->node, "transA", 0) && get_rank(left) > 1};
    attrs.transpose_b = onnx_get_int(c->node, "transB", 0) && get_rank(right) > 1;
    Value *product = BUILD_WITH(b, OP_MATMUL, &attrs, left, right);
    return onnx_build_scale(b, product, onnx_get_float(c->node, "alpha", 1));
}

/* norm(x + skip + bias). The fourth result is the sum. */
Value *onnx_convert_skip_norm(Conversion *c)
{
    Builder *b = c->b;
    bool centers = c->op == OP_LAYER_NORM;
    Value *sum = onnx_build_add(b, onnx_build_add(b, c->in[0], c->in[centers ? 4 : 3]), c->in[1]);
    require_operand_rank(b, sum, "an input", 1, MAX_RANK);
    Attrs attrs = {.axes = AXIS(get_rank(sum) - 1),
                   .epsilon = onnx_get_float(c->node, "epsilon", 1e-12F)};
    c->out[3] = sum;
    return build_op(b, c->op, &attrs, (Value *[]){sum, c->in[2], c->in[3]}, centers ? 3 : 2);
}

/* Normalizes the sum of the word, position and segment embeddings. The second result is the count
 * of unmasked tokens per sample, and the third is the sum. */
Value *onnx_convert_embed_norm(Conversion *c)
{
    enum {
        WORDS,
        SEGMENTS,
        WORD_TABLE,
        POSITION_TABLE,
        SEGMENT_TABLE,
        SCALE,
        BIAS,
        MASK,
        POSITIONS
    };
    Builder *b = c->b;
    Value **in = c->in;
    require_operand_rank(b, in[WORDS], "input_ids", 2, 2);
    Value *positions = in[POSITIONS] ? in[POSITIONS] : build_indices(b, in[WORDS], 1, ELEM_I64);
    Value *sum = BUILD(b, OP_GATHER, in[WORD_TABLE], in[WORDS]);
    sum = onnx_build_add(b, sum, BUILD(b, OP_GATHER, in[POSITION_TABLE], positions));
    if (in[SEGMENTS])
        sum = onnx_build_add(b, sum, BUILD(b, OP_GATHER, in[SEGMENT_TABLE], in[SEGMENTS]));
    Value *mask =
        in[MASK] ? in[MASK] : BUILD(b, OP_MUL, in[WORDS], build_int(b, in[WORDS]->elem, 0));
    Value *unmasked =
        build_cast(b, BUILD(b, OP_EQUAL, mask, build_int(b, mask->elem, 1)), ELEM_I32);
    c->out[1] = BUILD_WITH(b, OP_REDUCE_SUM, ATTRS(.axes = AXIS(1)), unmasked);
    c->out[2] = sum;
    const Attrs *attrs =
        ATTRS(.axes = AXIS(2), .epsilon = onnx_get_float(c->node, "epsilon", 1e-12F));
    return BUILD_WITH(b, OP_LAYER_NORM, attrs, sum, in[SCALE], in[BIAS]);
}
