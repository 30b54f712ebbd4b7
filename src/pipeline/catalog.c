#include "pipeline/catalog.h"

#include "backend/memory.h"
#include "formats/registry.h"
#include "pipeline/shared_passes.h"
#include "targets/registry.h"

static CatalogEntry *intern_entry(Catalog *catalog, const char *name, const char *summary,
                                  const char *group)
{
    void **slot = map_get_slot(&catalog->by_name, str_from(name));
    if (!*slot) {
        CatalogEntry entry = {name, summary, group, !group,
                              NEW_ARRAY(catalog->arena, SwitchState, catalog->target_count)};
        *slot = arena_copy(catalog->arena, &entry, 1, sizeof entry);
        PUSH(catalog->arena, catalog->entries, *slot);
    }
    CatalogEntry *entry = *slot;
    if (!entry->summary)
        entry->summary = summary;
    return entry;
}

static void add_groups(Catalog *catalog, const RuleSet *set)
{
    if (set->name)
        intern_entry(catalog, set->name, NULL, NULL);
    for (const RuleSet *const *part = set->parts; part && *part; part++)
        add_groups(catalog, *part);
}

static void add_pass(Catalog *catalog, size_t target, const RuleSwitches *switches,
                     const Pass *pass)
{
    bool on = is_pass_enabled(switches, pass);
    if (!pass->rules) {
        intern_entry(catalog, pass->name, pass->summary, "")->state[target] =
            on ? SWITCH_ON : SWITCH_OFF;
        return;
    }
    RuleChoices choices = list_rule_choices(catalog->arena, switches, pass->rules);
    FOR_EACH (choice, choices) {
        const char *group = choice->set->name ? choice->set->name : "";
        CatalogEntry *entry =
            intern_entry(catalog, choice->rule->name, choice->rule->summary, group);
        entry->state[target] = on && choice->is_enabled ? SWITCH_ON : SWITCH_OFF;
    }
    add_groups(catalog, pass->rules);
    if (pass->name)
        intern_entry(catalog, pass->name, NULL, NULL);
}

static void add_target(Catalog *catalog, size_t index)
{
    Target *target = &catalog->targets[index];
    Model *model = model_new(catalog->arena);
    PUSH(catalog->arena, model->graphs, graph_new(model));
    describe_builtin_target(&builtin_targets[index], target, model);

    RuleSwitches switches = switches_from_target(catalog->arena, target);
    const Pass *const *lists[] = {shared_passes, target->fusing, target->lowering,
                                  target->finishing};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const Pass *const *pass = lists[i]; pass && *pass; pass++)
            add_pass(catalog, index, &switches, *pass);
    if (target->orders_for_memory)
        add_pass(catalog, index, &switches, &order_for_memory_pass);
    for (const Format *const *source = all_formats; *source; source++)
        if ((*source)->canonicalize)
            add_pass(catalog, index, &switches, &(Pass){.rules = (*source)->canonicalize});
}

Catalog *get_catalog(Session *session)
{
    if (session->catalog)
        return session->catalog;
    Arena *arena = &session->arena;
    Catalog *catalog = session->catalog = NEW(arena, Catalog);
    *catalog = (Catalog){arena,
                         NEW_ARRAY(arena, Target, builtin_target_count),
                         builtin_target_count,
                         {.arena = arena}};
    for (size_t i = 0; i < builtin_target_count; i++)
        add_target(catalog, i);
    return catalog;
}

void catalog_add_engine(Session *session, const Engine *engine)
{
    for (size_t i = 0; i < engine->table.rule_count; i++) {
        Catalog *catalog = get_catalog(session);
        for (size_t target = 0; target < catalog->target_count; target++)
            add_pass(catalog, target, &(RuleSwitches){0}, &(Pass){.rules = &engine->rules[i].set});
    }
}

const char *get_rule_summary(Session *session, Str name)
{
    const CatalogEntry *entry = map_get(&get_catalog(session)->by_name, name);
    return entry && entry->summary ? entry->summary : "";
}

void require_rule_switch(Session *session, Str name, const char *origin)
{
    const Catalog *catalog = get_catalog(session);
    if (map_get(&catalog->by_name, name))
        return;
    Suggestion suggestion = {name};
    FOR_EACH (entry, catalog->entries)
        suggestion_add_candidate(&suggestion, str_from((*entry)->name));
    fail(session->cx, NF_USAGE, "%s: `netfold passes` has no \"" STR_FMT "\"%s", origin,
         STR_ARG(name), suggestion_format(&session->arena, &suggestion));
}
