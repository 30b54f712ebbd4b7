/* Operators that netfold cannot evaluate, but that both models have. */
#include "verify/check.h"

typedef struct ForeignOpSet {
    Table operators;
    const Table *other; /* The other model's, once it is known. */
    bool has_unshared;
} ForeignOpSet;

static bool is_same_operator(const void *item, const void *key)
{
    const Foreign *a = item, *b = key;
    return str_is_equal(a->name, b->name) && str_is_equal(a->payload, b->payload);
}

static void collect_foreign_ops(Graph *graph, void *data)
{
    ForeignOpSet *set = data;
    FOR_NODES (node, graph) {
        const Foreign *foreign = node->foreign;
        uint64_t hash = foreign ? foreign_hash(foreign) : 0;
        if (!foreign || table_find(&set->operators, hash, is_same_operator, foreign))
            continue;
        table_add(&set->operators, hash, (void *)foreign);
        set->has_unshared |= set->other && !table_find(set->other, hash, is_same_operator, foreign);
    }
}

bool have_same_foreign_operators(Arena *arena, Model *a, Model *b)
{
    ForeignOpSet first = {{arena}}, second = {{arena}, &first.operators};
    visit_graphs(a, collect_foreign_ops, &first);
    visit_graphs(b, collect_foreign_ops, &second);
    return !second.has_unshared && first.operators.count == second.operators.count;
}
