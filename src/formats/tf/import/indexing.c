/* Converters for gather and scatter operators. TensorFlow does not allow negative indices. */
#include "formats/tf/import/import.h"
#include "ops/build_compound.h"

/* Matches select(i < 0, i + size, i), which Keras emits for negative indices. Returns i, or
 * NULL. */
static Value *match_index_wraparound(const Value *indices, Dim size)
{
    const Node *choice = match_producer(indices, OP_SELECT);
    if (!choice || !dim_is_const(size) || choice->in[2]->shape != indices->shape)
        return NULL;
    const Node *negative = match_producer(choice->in[0], OP_LESS);
    const Value *shift = get_other_operand(match_producer(choice->in[1], OP_ADD), choice->in[2]);
    bool wraps = negative && negative->in[0] == choice->in[2] && is_number(negative->in[1], 0) &&
                 is_number(shift, (double)size.offset);
    return wraps ? choice->in[2] : NULL;
}

static Value *convert_gather(Conversion *c)
{
    Builder *b = c->b;
    Value *indices = c->in[1], *x = c->in[0];
    int64_t batch = tf_get_int(c->node, "batch_dims", 0);
    Attrs attrs = {.batch_dims = tf_check_size(b, batch < 0 ? batch + get_rank(indices) : batch,
                                               "batch_dims")};
    attrs.axis = c->in[2] ? require_axis(b, c->in[2], get_rank(x)) : 0;
    attrs.axis = attrs.axis ? attrs.axis : attrs.batch_dims;
    REQUIRE(b->cx, attrs.axis < get_rank(x), "axis %d is out of range for an operand of rank %d",
            attrs.axis, get_rank(x));
    Value *unwrapped = match_index_wraparound(indices, get_dim(x, attrs.axis));
    attrs.wraps = true;
    attrs.wraps = unwrapped && target_supports_op(b, OP_GATHER, &attrs, OPERANDS(x, unwrapped));
    return BUILD_WITH(b, OP_GATHER, &attrs, x, attrs.wraps ? unwrapped : indices);
}

static void require_strict_indices(const Conversion *c)
{
    if (str_is(tf_get_string(c->node, "bad_indices_policy"), "IGNORE"))
        fail(c->b->cx, NF_UNSUPPORTED, "bad_indices_policy is IGNORE; expected ERROR or DEFAULT");
}

static Value *convert_gather_nd(Conversion *c)
{
    require_strict_indices(c);
    return convert_direct(c);
}

static Value *convert_one_hot(Conversion *c)
{
    Value *off = c->in[3], *indices = c->in[0];
    Attrs attrs = {
        .axis = axis_resolve(c->b->cx, tf_get_int(c->node, "axis", -1), get_rank(indices) + 1)};
    if (indices->elem != ELEM_I64)
        indices = build_cast(c->b, indices, ELEM_I32);
    return BUILD_WITH(c->b, OP_ONE_HOT, &attrs, indices, c->in[1], off, c->in[2]);
}

/* Scattering */

static Value *build_scatter(Conversion *c, Value *x, Value *indices, Value *updates)
{
    require_strict_indices(c);
    /* Indices of shape [n] are equivalent to [n, 1]. */
    if (get_rank(indices) == 1 && get_rank(updates) == get_rank(x))
        indices = build_unsqueeze(c->b, indices, AXIS(1));
    return BUILD_WITH(c->b, OP_SCATTER_ND, ATTRS(.combine = (Combine)c->row->argument), x, indices,
                      updates);
}

/* (x, indices, updates). The row's op, if any, is applied to the updates first. */
static Value *convert_tensor_scatter(Conversion *c)
{
    return build_scatter(c, c->in[0], c->in[1], c->op ? BUILD(c->b, c->op, c->in[2]) : c->in[2]);
}

/* (indices, updates, shape): the updates are added to zeros. */
static Value *convert_scatter_nd(Conversion *c)
{
    Value *zeros = BUILD(c->b, OP_EXPAND, build_scalar(c->b, c->in[1]->elem, 0), c->in[2]);
    return build_scatter(c, zeros, c->in[0], c->in[1]);
}

/* (x, block, start): `start` is clamped so that the block is inside x. */
static Value *convert_update_slice(Conversion *c)
{
    Builder *b = c->b;
    Value *start = build_index_vector(b, c->in[2]), *x = c->in[0], *block = c->in[1];
    Value *sizes = build_shape_slice(b, block, 0, get_rank(x));
    Value *max_start = BUILD(b, OP_SUB, build_shape_slice(b, x, 0, get_rank(x)), sizes);
    start = BUILD(b, OP_MIN, build_with_scalar(b, OP_MAX, start, 0), max_start);
    Value *pads = BUILD(b, OP_CONCAT, start, BUILD(b, OP_SUB, max_start, start));
    Value *ones = BUILD(b, OP_EXPAND, build_scalar(b, ELEM_F32, 1), sizes);
    Value *inside = build_with_scalar(b, OP_GREATER, BUILD(b, OP_PAD, ones, pads), 0);
    Value *updated = BUILD(b, OP_SELECT, inside, BUILD(b, OP_PAD, block, pads), x);
    refine_type(b, updated, x->elem, x->shape);
    return updated;
}

/* Diagonals of matrices */

static void require_main_diagonal(Conversion *c, int index)
{
    if (c->in[index] && !is_number(c->in[index], 0))
        fail(c->b->cx, NF_UNSUPPORTED,
             "only the main diagonal is supported; expected the constant 0 for `k`");
}

/* (diagonal), or in later versions (diagonal, offset, rows, columns, background) */
static Value *convert_matrix_diag(Conversion *c)
{
    require_main_diagonal(c, 1);
    Value *default_value =
        c->node->in_count > 1 ? tf_get_operand(c->node, 4) : build_scalar(c->b, c->in[0]->elem, 0);
    if (c->node->in_count > 1 && !(is_number(c->in[2], -1) && is_number(c->in[3], -1)))
        return decline(c->b, "only square results are supported; expected the constant -1 for "
                             "num_rows and num_cols");
    return build_diagonal_matrices(c->b, c->in[0], default_value);
}

static Value *convert_matrix_set_diag(Conversion *c)
{
    require_main_diagonal(c, 2);
    return build_set_diagonal(c->b, c->in[0], c->in[1]);
}

/* In the flattened matrix, the diagonal has the stride width + 1. */
static Value *convert_matrix_diag_part(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];
    int rows = axis_resolve(b->cx, -2, get_rank(x));
    require_main_diagonal(c, 1);
    Dim height = get_dim(x, rows), width = get_dim(x, rows + 1);
    Dim step = dim_add(width, dim_from_int(1)), end = dim_mul(dim_min(height, width), step);
    Shape flat = shape_remove_axes(x->shape, AXIS(rows + 1));
    flat.dims[rows] = dim_mul(height, width);
    Value *starts = build_ints(b, INTS(0)), *ends = build_dims(b, &end, 1, x);
    Value *steps = build_dims(b, &step, 1, x);
    return BUILD_WITH(b, OP_SLICE, ATTRS(.axes = AXIS(rows)), build_reshape(b, x, &flat), starts,
                      ends, steps);
}

/* Keeps the given numbers of diagonals below and above the main diagonal. A negative number keeps
 * all. */
static Value *convert_band_part(Conversion *c)
{
    Builder *b = c->b;
    int64_t lower_count = tf_get_constant_int(b, c->node, 1, "num_lower");
    int64_t upper_count = tf_get_constant_int(b, c->node, 2, "num_upper");
    Value *x = c->in[0];
    if (lower_count >= 0)
        x = BUILD_WITH(b, OP_TRILU, ATTRS(.upper = true), x, build_int(b, ELEM_I64, -lower_count));
    return upper_count >= 0 ? BUILD(b, OP_TRILU, x, build_int(b, ELEM_I64, upper_count)) : x;
}

static const Rule rules[] = {
    IMPORT("Gather", "gather", 2, convert_gather, 0),
    IMPORT("GatherV2", "gather", 2, convert_gather, 0),
    IMPORT("ResourceGather", "gather", 2, convert_gather, 0),
    IMPORT("GatherNd", "gather-nd", 2, convert_gather_nd, 0, OP_GATHER_ND),
    IMPORT("ResourceGatherNd", "gather-nd", 2, convert_gather_nd, 0, OP_GATHER_ND),
    IMPORT("OneHot", "one-hot", 4, convert_one_hot, 0),
    IMPORT("Where", "where", 1, convert_direct, 0, OP_NON_ZERO),

    IMPORT("ScatterNd", "scatter-nd", 3, convert_scatter_nd, 0, .argument = COMBINE_ADD),
    IMPORT("XlaDynamicUpdateSlice", "update-slice", 3, convert_update_slice, 0),
    IMPORT("SparseToDense", "sparse-to-dense", 4, convert_sparse_to_dense, 0),
    IMPORT("TensorScatterSub", "tensor-scatter", 3, convert_tensor_scatter, 0, OP_NEG, COMBINE_ADD),
    IMPORT("TensorScatterAdd", "tensor-scatter", 3, convert_tensor_scatter, 0,
           .argument = COMBINE_ADD),
    IMPORT("TensorScatterMax", "tensor-scatter", 3, convert_tensor_scatter, 0,
           .argument = COMBINE_MAX),
    IMPORT("TensorScatterMin", "tensor-scatter", 3, convert_tensor_scatter, 0,
           .argument = COMBINE_MIN),
    IMPORT("TensorScatterUpdate", "tensor-scatter", 3, convert_tensor_scatter, 0,
           .argument = COMBINE_REPLACE),

    IMPORT("SegmentProd", "segments", 2, convert_segments, 0, .argument = COMBINE_MUL),
    IMPORT("SegmentSum", "segments", 2, convert_segments, 0, .argument = COMBINE_ADD),
    IMPORT("UnsortedSegmentMax", "segments", 2, convert_segments, 0, .argument = COMBINE_MAX),
    IMPORT("UnsortedSegmentMin", "segments", 2, convert_segments, 0, .argument = COMBINE_MIN),
    IMPORT("UnsortedSegmentProd", "segments", 2, convert_segments, 0, .argument = COMBINE_MUL),
    IMPORT("UnsortedSegmentSum", "segments", 2, convert_segments, 0, .argument = COMBINE_ADD),

    IMPORT("MatrixBandPart", "matrix-band-part", 3, convert_band_part, 0),
    IMPORT("MatrixDiag", "matrix-diag", 1, convert_matrix_diag, 0),
    IMPORT("MatrixDiagV2", "matrix-diag", 1, convert_matrix_diag, 0),
    IMPORT("MatrixDiagV3", "matrix-diag", 1, convert_matrix_diag, 0),
    IMPORT("MatrixDiagPart", "matrix-diag-part", 1, convert_matrix_diag_part, 0),
    IMPORT("MatrixDiagPartV2", "matrix-diag-part", 1, convert_matrix_diag_part, 0),
    IMPORT("MatrixDiagPartV3", "matrix-diag-part", 1, convert_matrix_diag_part, 0),
    IMPORT("MatrixSetDiag", "matrix-set-diag", 2, convert_matrix_set_diag, 0),
    IMPORT("MatrixSetDiagV2", "matrix-set-diag", 2, convert_matrix_set_diag, 0),
    IMPORT("MatrixSetDiagV3", "matrix-set-diag", 2, convert_matrix_set_diag, 0),
};

const RuleSet tf_index_rules = {"canon-tf-indices", RULE_CANONICALIZE, RULES(rules)};
