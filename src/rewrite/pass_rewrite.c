/* Single rewrites that a function pass makes, each in a transaction like a rule. */
#include "rewrite/rewriter.h"

typedef struct RewriteCall {
    Rewriter *rewriter;
    Value *(*apply)(Builder *b, Node *node, void *data);
    void *data;
    Value *result;
} RewriteCall;

static void call_rewrite(void *data)
{
    RewriteCall *call = data;
    Rewriter *rewriter = call->rewriter;
    call->result = call->apply(&rewriter->builder, rewriter->transaction.root, call->data);
}

static bool rewrite_in_pass(RewriteCall call, Node *node, const char *name, RuleKind kind,
                            const Rule *rule)
{
    Rewriter *rewriter = call.rewriter;
    Builder *b = &rewriter->builder;
    RewriteTransaction pass_transaction = rewriter->transaction;
    assert(!pass_transaction.root);
    if (!node->graph || (kind == RULE_OPTIMIZE && !can_optimize(rewriter)))
        return false;
    Graph *graph = b->graph;
    begin_rewrite(rewriter, node, name, kind, rule);
    NfStatus status = call_protected(b->cx, call_rewrite, &call);
    bool changed = status == NF_OK && finish_rewrite(rewriter, call.result);
    if (status != NF_OK)
        abandon_rewrite(rewriter, status);
    rewriter->transaction = pass_transaction;
    b->graph = graph;
    b->before = NULL;
    return changed;
}

bool rewrite_with_function(Builder *b, Node *node,
                           Value *(*apply)(Builder *b, Node *node, void *data), void *data)
{
    Rewriter *rewriter = b->rewriter;
    return rewrite_in_pass((RewriteCall){rewriter, apply, data}, node, rewriter->transaction.name,
                           rewriter->transaction.kind, NULL);
}

static Value *apply_current_rule(Builder *b, Node *node, void *data)
{
    (void)data;
    return get_current_rule(b)->apply(b, node);
}

bool rewrite_with_rules(Builder *b, Node *node, const RuleSet *set)
{
    Rewriter *rewriter = b->rewriter;
    RuleChoices choices = list_rule_choices(&rewriter->scratch, rewriter->settings.switches, set);
    FOR_EACH (choice, choices)
        if (choice->is_enabled &&
            rewrite_in_pass((RewriteCall){rewriter, apply_current_rule}, node, choice->rule->name,
                            choice->set->kind, choice->rule))
            return true;
    return false;
}
