#include "formats/onnx/heads.h"

#include "ops/formula.h"

Value *onnx_split_heads(Builder *b, Value *tokens, int64_t heads)
{
    REQUIRE(b->cx, get_rank(tokens) == 3 && heads > 0,
            "expected an operand of rank 3 and a positive head count, got rank %d and %lld heads",
            get_rank(tokens), (long long)heads);
    Dim size = dim_floor_div(get_dim(tokens, 2), dim_from_int(heads));
    Shape split_shape = {4, {get_dim(tokens, 0), get_dim(tokens, 1), dim_from_int(heads), size}};
    return build_transpose(b, build_reshape(b, tokens, &split_shape), perm_make_swap(4, 1, 2));
}

Value *onnx_merge_heads(Builder *b, Value *heads)
{
    Shape merged_shape = {
        3, {get_dim(heads, 0), get_dim(heads, 2), dim_mul(get_dim(heads, 1), get_dim(heads, 3))}};
    return build_reshape(b, build_transpose(b, heads, perm_make_swap(4, 1, 2)), &merged_shape);
}

Value *onnx_build_unmasked_rows(Builder *b, Value *bias)
{
    const Attrs *rows = ATTRS(.axes = axes_from_range(MAX(get_rank(bias) - 1, 0), get_rank(bias)),
                              .keep_dims = true);
    return FORMULA_WITH(b, rows, "bias: reduce_max(bias) > -inf", bias);
}
