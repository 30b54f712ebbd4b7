#include "pipeline/targets.h"

#include "backend/profile.h"
#include "base/path.h"
#include "formats/registry.h"
#include "pipeline/catalog.h"
#include "targets/registry.h"

/* Returns NULL if no built-in target has this name. */
static const BuiltinTarget *find_builtin_target(const char *name, Suggestion *nearest)
{
    for (size_t i = 0; i < builtin_target_count; i++) {
        if (option_equals(name, builtin_targets[i].name))
            return &builtin_targets[i];
        suggestion_add_candidate(nearest, str_from(builtin_targets[i].name));
    }
    return NULL;
}

/* Returns NULL if `name` is a built-in target or a plug-in. */
static Engine *load_target_profile(Session *session, const Engines *plugins, const char *name)
{
    Suggestion nearest = {str_from(name)};
    if (find_builtin_target(name, &nearest))
        return NULL;
    FOR_EACH (engine, *plugins) {
        if (option_equals(name, (*engine)->table.name))
            return NULL;
        suggestion_add_candidate(&nearest, str_from((*engine)->table.name));
    }
    if (!strpbrk(name, "./") && !path_exists(name))
        fail(session->cx, NF_USAGE, "\"%s\" is neither in `netfold targets` nor a profile file%s",
             name, suggestion_format(&session->arena, &nearest));
    return read_profile(&session->arena, name);
}

Engines load_requested_engines(Session *session)
{
    Engines plugins = {0}, engines = {0};
    FOR_EACH (path, session->options->plugins) {
        Engine *engine = engine_load(&session->arena, path->data);
        /* The plug-in's ops would be mistaken for foreign nodes of that format. */
        for (const Format *const *format = all_formats; *format; format++)
            REQUIRE(session->cx,
                    !(*format)->dialect || strcmp((*format)->dialect, engine->table.name) != 0,
                    "the plug-in %s has the name of a format", path->data);
        PUSH(&session->arena, plugins, engine);
        PUSH(&session->arena, engines, engine);
    }
    FOR_EACH (name, session->options->targets) {
        Engine *profile = load_target_profile(session, &plugins, name->data);
        if (profile)
            PUSH(&session->arena, engines, profile);
    }
    return engines;
}

static const char *accept_any_node(const Target *target, const Node *node)
{
    (void)target, (void)node;
    return NULL;
}

typedef ARRAY(const BuiltinTarget *) BuiltinTargets;

/* Returns the CPU's target, or NULL if neither `format` nor --target implies one. Appends the
 * built-in accelerators to `accelerators`. */
static const BuiltinTarget *select_builtin_targets(Session *session, const Format *format,
                                                   BuiltinTargets *accelerators)
{
    const BuiltinTarget *cpu = find_default_target(format);
    FOR_EACH (name, session->options->targets) {
        const BuiltinTarget *named = find_builtin_target(name->data, &(Suggestion){0});
        if (!named)
            continue;
        cpu = cpu ? cpu : find_default_target(named->format);
        if (named->format != cpu->format)
            fail(session->cx, NF_USAGE, "the target %s cannot be written as %s", name->data,
                 cpu->format->title);
        if (named->role == TARGET_ACCELERATOR)
            PUSH(&session->arena, *accelerators, named);
        else if (cpu->role == TARGET_DEFAULT)
            cpu = named;
        else if (named->role == TARGET_RUNTIME && named != cpu)
            fail(session->cx, NF_USAGE,
                 "--target: choose either %s or %s; only one CPU target is allowed", cpu->name,
                 named->name);
    }
    return cpu;
}

/* Returns the extensions of the formats that can store a model in `layout`. */
static const char *list_formats_with_layout(Session *session, Layout layout)
{
    const Catalog *catalog = get_catalog(session);
    Buffer list = {.cx = session->cx};
    for (const Format *const *format = all_formats; *format; format++) {
        bool fits = (*format)->read && (*format)->write;
        for (size_t i = 0; i < catalog->target_count; i++)
            if (strcmp(catalog->targets[i].name, (*format)->name) == 0)
                fits &= catalog->targets[i].layout == layout;
        if (fits)
            buffer_printf(&list, "%s%s", list.size ? " or " : "", (*format)->extensions[0]);
    }
    return buffer_get_str(&list).data;
}

static void trace_hook(void *session, const char *hook, const char *backend)
{
    session_trace(session, "hook %s %s", hook, backend);
}

static void add_backends(Session *session, Target *cpu, const BuiltinTargets *accelerators,
                         Backends *backends)
{
    Arena *arena = &session->arena;
    backends->cpu = engine_from_target(arena, cpu, "cpu");
    backends->options = session->options->target_options;
    Engines engines = load_requested_engines(session);
    FOR_EACH (builtin, *accelerators) {
        Target *target = arena_copy(arena, cpu, 1, sizeof(Target));
        (*builtin)->describe(target, backends->model);
        cpu->disabled = target->disabled;
        PUSH(arena, engines, engine_from_target(arena, target, (*builtin)->name));
    }
    FOR_EACH (engine, engines) {
        backends_add(backends, *engine);
        catalog_add_engine(session, *engine);
    }
}

/* A graph has one layout. Returns whether `engine` requires one, and then sets it in `target`. */
static bool apply_engine_layout(Session *session, const Engine *engine, Target *target,
                                bool is_fixed)
{
    Layout required = engine->table.layout == NF_CHANNELS_LAST ? CHANNELS_LAST : CHANNELS_FIRST;
    if (engine->table.layout == NF_ANY_LAYOUT)
        return false;
    if (is_fixed && target->layout != required)
        fail(session->cx, NF_USAGE, "%s needs its channels %s, which %s does not allow; write %s",
             engine->table.name, required == CHANNELS_LAST ? "last" : "first", target->name,
             list_formats_with_layout(session, required));
    target->layout = required;
    return true;
}

bool select_targets(Session *session, Model *model, const Format *output_format, Target *target,
                    Backends *backends)
{
    const Options *options = session->options;
    BuiltinTargets accelerators = {0};
    const BuiltinTarget *cpu =
        output_format ? select_builtin_targets(session, output_format, &accelerators) : NULL;
    const Format *format = cpu ? cpu->format : output_format;
    bool has_target = cpu != NULL;
    *target = (Target){
        .name = "any",
        .get_unsupported_reason = accept_any_node,
        .max_rank = MAX_RANK,
        .quant_scheme = !options->quantize                         ? SCHEME_NONE
                        : option_equals(options->quantize, "int8") ? SCHEME_INT8
                                                                   : SCHEME_WEIGHTS,
        .has_int16_outputs = option_equals(options->output_type, "int16"),
        .opset = format && format->has_opsets ? (int)options->opset.value : 0,
        .keeps_foreign = format && (!has_target || str_is(model->dialect, format->dialect)),
    };
    if (cpu)
        describe_builtin_target(cpu, target, model);
    *backends = (Backends){model, .on_hook = trace_hook, .on_hook_data = session};
    if (format)
        add_backends(session, target, &accelerators, backends);
    FOR_EACH (engine, backends->all)
        has_target |= apply_engine_layout(session, *engine, target, has_target);
    return has_target;
}
