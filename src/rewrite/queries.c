/* Queries that rules and passes make of the rewriter and the target. */
#include "rewrite/match.h"
#include "rewrite/rewriter.h"

/* A constant up to this size may always be duplicated. */
enum { NEGLIGIBLE_BYTES = 1024 };

const Target *get_target(const Builder *b)
{
    return b->rewriter->settings.target;
}

const Rule *get_current_rule(const Builder *b)
{
    return b->rewriter->transaction.rule;
}

void *get_pass_data(const Builder *b)
{
    return b->rewriter->pass->data;
}

Arena *get_scratch(Builder *b)
{
    return &b->rewriter->scratch;
}

const char *query_unsupported_reason(const Builder *b, const Node *node)
{
    const Target *target = get_target(b);
    return is_op(node, OP_FOREIGN) ? NULL : target->get_unsupported_reason(target, node);
}

bool target_supports_node(const Builder *b, const Node *node)
{
    return !query_unsupported_reason(b, node);
}

typedef struct LegalityQuery {
    Builder *b;
    OpId op;
    const Attrs *attrs;
    Value *const *operands;
    int count;
    bool is_supported;
} LegalityQuery;

static void run_legality_query(void *data)
{
    LegalityQuery *query = data;
    int results = MAX(core_ops[query->op].results, 1);
    Node *node =
        build_node(query->b, query->op, query->attrs, query->operands, query->count, results);
    query->is_supported = target_supports_node(query->b, node);
}

bool target_supports_op(Builder *b, OpId op, const Attrs *attrs, Value *const *operands, int count)
{
    size_t built = b->built.count;
    LegalityQuery query = {b, op, attrs, operands, count, false};
    NfStatus status = call_protected(b->cx, run_legality_query, &query);
    if (status != NF_OK && !is_recoverable_status(status))
        rethrow(b->cx);
    erase_built_nodes(b, built);
    return query.is_supported;
}

bool fits_constant_budget(const Builder *b, int64_t bytes)
{
    return bytes <= 0 || b->model->constant_bytes + bytes <= b->model->constant_budget;
}

bool can_change_constant(const Builder *b, const Value *constant)
{
    if (!is_constant(constant))
        return false;
    int64_t bytes = (int64_t)constant_get_bytes(constant->constant);
    return constant->use_count <= 1 || bytes <= NEGLIGIBLE_BYTES || fits_constant_budget(b, bytes);
}
