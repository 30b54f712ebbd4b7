/* Finds the rules for a node. The list for an op is built on first use, because a model uses few of
 * the ops that have rules. */
#include "rewrite/rewriter.h"

struct RuleIndex {
    Arena *arena;
    RuleChoices all;
    const RuleChoices *by_op[OP_COUNT];
    Table by_name;
};

RuleIndex *rule_index_new(Arena *arena, const RuleSwitches *switches, const RuleSet *set)
{
    RuleIndex *index = NEW(arena, RuleIndex);
    index->arena = index->by_name.arena = arena;
    index->all = list_rule_choices(arena, switches, set);
    return index;
}

static bool matches_root(const RuleChoice *choice, const Node *node)
{
    const Rule *rule = choice->rule;
    /* A format's rules would misread the payload of a plug-in's op. */
    if (choice->set->kind == RULE_CANONICALIZE && node->foreign && !rule->foreign &&
        !node_has_dialect(node, node->graph->model->dialect))
        return false;
    if (rule->foreign)
        return node->foreign && str_is(node_get_op_name(node), rule->foreign);
    for (size_t i = 0; i < COUNT_OF(rule->ops) && rule->ops[i]; i++)
        if (is_op(node, rule->ops[i]))
            return true;
    if (is_op(node, OP_FOREIGN))
        return false;
    return rule->traits ? has_trait(node, rule->traits) : !rule->ops[0];
}

static RuleChoices *collect_rules(RuleIndex *index, const Node *node)
{
    RuleChoices *found = NEW(index->arena, RuleChoices);
    FOR_EACH (choice, index->all)
        if (choice->is_enabled && matches_root(choice, node))
            PUSH(index->arena, *found, *choice);
    return found;
}

const RuleChoices *rule_index_find(RuleIndex *index, const Node *node)
{
    if (node->foreign) {
        void **slot = map_get_slot(&index->by_name, node_get_op_name(node));
        if (!*slot)
            *slot = collect_rules(index, node);
        return *slot;
    }
    const RuleChoices **slot = &index->by_op[node->op->id];
    if (!*slot)
        *slot = collect_rules(index, node);
    return *slot;
}
