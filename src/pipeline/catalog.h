/* All rule switches and their default state for each built-in target, collected from the rule
 * tables. */
#ifndef NETFOLD_PIPELINE_CATALOG_H
#define NETFOLD_PIPELINE_CATALOG_H

#include "backend/engine.h"
#include "session/session.h"

typedef enum SwitchState { SWITCH_ABSENT, SWITCH_OFF, SWITCH_ON } SwitchState;

typedef struct CatalogEntry {
    const char *name, *summary, *group;
    bool is_group;
    SwitchState *state; /* One per target. */
} CatalogEntry;

typedef struct Catalog {
    Arena *arena;
    Target *targets; /* One per row of `builtin_targets`. */
    size_t target_count;
    Table by_name;
    ARRAY(CatalogEntry *) entries;
} Catalog;

/* Returns the session's catalog. It is built on first use, because most conversions do not need
 * it. */
Catalog *get_catalog(Session *session);

/* Registers the rules of `engine` as rule switches. */
void catalog_add_engine(Session *session, const Engine *engine);

/* Returns the one-line summary of the rule or pass `name`, or "" if there is none. */
const char *get_rule_summary(Session *session, Str name);

/* Fails with NF_USAGE unless `name` is a rule, rule set or pass. The message starts with
 * `origin`. */
void require_rule_switch(Session *session, Str name, const char *origin);

#endif
