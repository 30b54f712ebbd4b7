/* Scopes: from the names in a file to values. */
#include "formats/onnx/read/reader.h"

typedef struct Alias {
    Scope *scope;
    Str name;
} Alias;

Scope *onnx_scope_new(Reader *r, OpenGraph *open, Scope *outer, const InlinedCall *call)
{
    Scope *scope = NEW(r->scratch, Scope);
    *scope = (Scope){open, outer, call, {.arena = r->scratch}, {.arena = r->scratch}};
    return scope;
}

static void **add_name_slot(Reader *r, Table *names, const Table *other_names, Str name)
{
    void **slot = map_get_slot(names, name);
    REQUIRE(r->cx, !*slot && !(other_names->count && map_get(other_names, name)),
            "tensor \"" STR_FMT "\" is defined twice", STR_ARG(name));
    return slot;
}

void onnx_define_name(Reader *r, Scope *scope, Str name, Value *value)
{
    *add_name_slot(r, &scope->values, &scope->aliases, name) = value;
}

void onnx_add_alias(Reader *r, Scope *scope, Str name, Scope *other_scope, Str other_name)
{
    Value *value = map_get(&other_scope->values, other_name);
    if (value)
        onnx_define_name(r, scope, name, value);
    else
        *add_name_slot(r, &scope->aliases, &scope->values, name) =
            arena_copy(r->scratch, &(Alias){other_scope, other_name}, 1, sizeof(Alias));
}

static Value *capture_name(Reader *r, Scope *scope, Str name)
{
    REQUIRE(r->cx, scope->outer, "tensor \"" STR_FMT "\" is used, but nothing defines it",
            STR_ARG(name));
    Value *value = onnx_resolve_name(r, scope->outer, name);
    if (value && !value->constant)
        value = graph_capture(scope->open->graph, value);
    *map_get_slot(&scope->values, name) = value;
    return value;
}

Value *onnx_resolve_name(Reader *r, Scope *scope, Str name)
{
    while (name.size) {
        Value *value = map_get(&scope->values, name);
        if (value)
            return value;
        const Alias *alias = map_get(&scope->aliases, name);
        if (!alias)
            return capture_name(r, scope, name);
        onnx_consume_budget(r,
                            sizeof(Alias)); /* Calls that forward their inputs can form a cycle. */
        scope = alias->scope;
        name = alias->name;
    }
    return NULL;
}
