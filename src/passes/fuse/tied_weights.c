/* Removes the transposed copy of a matrix. Exporters create such copies for tied weights: an
 * embedding table and the matmul that computes the logits. */
#include "passes/fuse/fuse.h"
#include "passes/passes.h"

/* For smaller matrices the saving does not justify the search or an extra node. */
enum { MIN_MATRIX_BYTES = 64 << 10 };

typedef struct TiedWeights {
    Value *removed, *retained;
} TiedWeights;

static bool is_large_matrix(const Value *value)
{
    return is_constant(value) && get_rank(value) == 2 && !value->annotations &&
           elem_is_computable(value->elem) &&
           constant_get_bytes(value->constant) >= MIN_MATRIX_BYTES &&
           !shape_get_unit_axes(value->shape);
}

/* Hashes properties that are invariant under transposition: the sorted dimensions and the first two
 * diagonal elements. */
static uint64_t hash_matrix(const Value *matrix)
{
    int64_t rows = get_dim(matrix, 0).offset, columns = get_dim(matrix, 1).offset;
    double diagonal[] = {constant_get_float(matrix->constant, 0),
                         constant_get_float(matrix->constant, columns + 1)};
    return hash_bytes(hash_mix(MIN(rows, columns), MAX(rows, columns)), diagonal, sizeof diagonal);
}

typedef struct MatrixKey {
    Arena *arena;
    const Value *matrix;
} MatrixKey;

static bool is_transpose(Arena *arena, const Value *matrix, const Value *transpose)
{
    int64_t rows = get_dim(matrix, 0).offset, columns = get_dim(matrix, 1).offset;
    View view = {2, {columns, rows}, {1, columns}};
    return constant_is_equal(constant_apply_view(arena, matrix->constant, &view),
                             transpose->constant);
}

static bool is_transposed_copy(const void *item, const void *key)
{
    const MatrixKey *query = key;
    const Value *one = item, *other = query->matrix;
    int64_t rows = get_dim(one, 0).offset, columns = get_dim(one, 1).offset;
    if (one == other || !one->uses || !dim_is(get_dim(other, 0), columns) ||
        !dim_is(get_dim(other, 1), rows))
        return false;
    /* Transposes the matrix with fewer rows, because that view reads longer contiguous ranges. */
    return rows <= columns ? is_transpose(query->arena, one, other)
                           : is_transpose(query->arena, other, one);
}

/* matmul(x, w) = matmul(x, transpose(w)) with the flag toggled, which runtimes pack once */
static Value *build_transposed_matmul(Builder *b, const Node *matmul, Value *transposed)
{
    Attrs attrs = *matmul->attrs;
    attrs.transpose_b = !attrs.transpose_b;
    Value *operands[] = {matmul->in[0], transposed, matmul->in[2]};
    int last = get_rank(operands[0]) - 1;
    if (last < 2 || attrs.transpose_a || operands[2] ||
        target_supports_op(b, OP_MATMUL, &attrs, operands, 3))
        return build_copy(b, matmul, &attrs, operands)->out[0];
    /* The target may support the flag only at rank 2. */
    const Shape *shape = operands[0]->shape;
    Shape rows = {2, {shape_multiply_dims(shape, axes_from_range(0, last)), shape->dims[last]}};
    operands[0] = try_reshape(b, operands[0], &rows);
    if (!operands[0])
        return NULL;
    return try_reshape(b, build_copy(b, matmul, &attrs, operands)->out[0], matmul->out[0]->shape);
}

/* gather(table, i) = transpose(gather(transpose(table), i, axis 1)), which is cheap for few
 * indices */
static Value *build_transposed_gather(Builder *b, const Node *gather, Value *transposed)
{
    Attrs attrs = *gather->attrs;
    if (attrs.axis != 0)
        return NULL;
    attrs.axis = 1;
    Value *columns =
        build_copy(b, gather, &attrs, (Value *const[]){transposed, gather->in[1]})->out[0];
    int rank = get_rank(columns);
    return build_transpose(b, columns, perm_make_move(rank, 0, rank - 1));
}

static Value *rewrite_copy_user(Builder *b, Node *node, void *data)
{
    const TiedWeights *tied = data;
    if (is_op(node, OP_MATMUL) && node->in[1] == tied->removed)
        return build_transposed_matmul(b, node, tied->retained);
    if (is_op(node, OP_GATHER) && node->in[0] == tied->removed)
        return build_transposed_gather(b, node, tied->retained);
    return NULL;
}

static bool remove_copy(Builder *b, TiedWeights tied)
{
    Node *user = get_rewritable_user(tied.removed);
    if (!user || user->graph != b->graph ||
        !rewrite_with_function(b, user, rewrite_copy_user, &tied))
        return false;
    /* Excludes the freed bytes from the budget, so that other rules cannot recreate the copy. */
    b->model->constant_budget -= (int64_t)constant_get_bytes(tied.removed->constant);
    return true;
}

/* Prefers to rewrite a matmul, because its transpose flag costs nothing and a column gather
 * does. */
static void merge_tied_weights(Builder *b, Value *one, Value *other)
{
    const Node *user = get_rewritable_user(one);
    TiedWeights tied =
        user && is_op(user, OP_MATMUL) ? (TiedWeights){one, other} : (TiedWeights){other, one};
    if (!remove_copy(b, tied))
        remove_copy(b, (TiedWeights){tied.retained, tied.removed});
}

static void share_transposed_weights(Builder *b, Graph *graph)
{
    Arena *scratch = get_scratch(b);
    Values matrices = {0};
    FOR_NODES (node, graph) {
        int index = is_op(node, OP_MATMUL) ? 1 : 0;
        if ((index || is_op(node, OP_GATHER)) && is_large_matrix(node->in[index]) &&
            node->in[index]->uses == &node->uses[index])
            PUSH(scratch, matrices, node->in[index]);
    }
    Table seen = {.arena = scratch};
    FOR_EACH (matrix, matrices) {
        uint64_t hash = hash_matrix(*matrix);
        Value *transposed =
            table_find(&seen, hash, is_transposed_copy, &(MatrixKey){b->model->arena, *matrix});
        if (transposed)
            merge_tied_weights(b, *matrix, transposed);
        else
            table_add(&seen, hash, *matrix);
    }
}

const Pass share_transposed_weights_pass = {"share-transposed-weights",
                                            "Store a matrix and its transposed copy once",
                                            .run = share_transposed_weights};
