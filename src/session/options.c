#include "session/options.h"

typedef enum { SWITCH, TEXT, NUMBER, LIST, REPEATED } OptionKind;

static const NfOption descriptions[] = {
#define OPTION(field, name, kind, argument, topic, uses, help) {name, argument, topic, help},
#include "session/options.def"
#undef OPTION
    {0}};

enum { READING = CONVERTING | DESCRIBING | RUNNING | VERIFYING, ALWAYS = READING | LISTING };

/* Indexed by the bit position in CommandKind. */
static const char *const command_kind_names[] = {
    "a conversion", "`info`",      "`run`",       "--verify",  "`passes` and `targets`",
    "--quantize",   "ONNX output", "ONNX output", ".nf output"};

static const struct {
    OptionKind kind;
    unsigned uses;
    size_t offset;
} fields[] = {
#define OPTION(field, name, kind, argument, topic, uses, help) \
    {kind, uses, offsetof(Options, field)},
#include "session/options.def"
#undef OPTION
};

const NfOption *get_option_descriptions(void)
{
    return descriptions;
}

static size_t find_option(Arena *arena, const char *name)
{
    Suggestion suggestion = {str_from(name)};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (strcmp(name, descriptions[i].name) == 0)
            return i;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        suggestion_add_candidate(&suggestion, str_from(descriptions[i].name));
    fail(arena->cx, NF_USAGE, "unknown option --%s%s", name, suggestion_format(arena, &suggestion));
}

static void append_names(Arena *arena, Strs *list, const char *option, Str text)
{
    Strs names = str_split_names(arena, text);
    FOR_EACH (name, names)
        PUSH(arena, *list, *name);
    if (!names.count)
        fail(arena->cx, NF_USAGE, "--%s expects at least one name, got \"%s\"", option, text.data);
}

void options_set(Options *options, Arena *arena, const char *name, const char *value)
{
    size_t index = find_option(arena, name);
    const char *argument = descriptions[index].argument;
    if (argument && !value)
        fail(arena->cx, NF_USAGE, "--%s needs a value: --%s %s", name, name, argument);
    if (!argument && value)
        fail(arena->cx, NF_USAGE, "--%s takes no value, got \"%s\"", name, value);

    void *field = (char *)options + fields[index].offset;
    Str text = str_copy(arena, value ? str_from(value) : STR(""));
    int64_t number;
    switch (fields[index].kind) {
    case SWITCH:
        *(bool *)field = true;
        break;
    case TEXT:
        *(const char **)field = text.data;
        break;
    case NUMBER:
        if (!str_parse_int(str_trim(text), &number) || number < 0 || number > INT32_MAX)
            fail(arena->cx, NF_USAGE, "--%s expects an integer in [0, %d], got \"%s\"", name,
                 INT32_MAX, value);
        *(OptionalNumber *)field = (OptionalNumber){true, number};
        break;
    case LIST:
        append_names(arena, field, name, text);
        break;
    case REPEATED:
        PUSH(arena, *(Strs *)field, text);
        break;
    }
}

bool option_equals(const char *value, const char *word)
{
    return value && str_is_equal_ignoring_case(str_from(value), str_from(word));
}

Options get_interface_options(const Options *options)
{
    Options selected = {0};
#define OPTION(field, name, kind, argument, topic, uses, help) \
    if (strcmp(topic, "interface") == 0)                       \
        selected.field = options->field;
#include "session/options.def"
#undef OPTION
    return selected;
}

static bool is_option_set(const Options *options, size_t index)
{
    const void *field = (const char *)options + fields[index].offset;
    switch (fields[index].kind) {
    case SWITCH:
        return *(const bool *)field;
    case TEXT:
        return *(const char *const *)field;
    case NUMBER:
        return ((const OptionalNumber *)field)->is_set;
    default:
        return ((const Strs *)field)->count;
    }
}

void report_unused_options(const Options *options, Context *cx, unsigned command_kinds)
{
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if ((fields[i].uses & command_kinds) || !is_option_set(options, i))
            continue;
        Buffer text = {.cx = cx};
        buffer_printf(&text, "--%s has no effect here; it is for ", descriptions[i].name);
        for (size_t bit = 0; bit < COUNT_OF(command_kind_names); bit++)
            if (fields[i].uses >> bit & 1)
                buffer_printf(&text, "%s%s", command_kind_names[bit],
                              fields[i].uses >> bit > 1 ? " or " : "");
        if (command_kinds & CONVERTING)
            fail(cx, NF_USAGE, "%s", buffer_get_str(&text).data);
        add_note(cx, "%s", buffer_get_str(&text).data);
    }
}
