#include "backend/profile.h"

#include <ctype.h>

#include "ops/notation.h"

enum { PROFILE_VERSION = 1 };

/* One supported variant of an op. A limit of zero selects the profile's limit. */
typedef struct OpConstraint {
    Attrs attrs;
    AttrSet fixed; /* The attributes that must equal `attrs`. */
    ElemSet types;
    int max_rank;
    struct OpConstraint *next;
} OpConstraint;

typedef struct Profile {
    NfBackend table;
    ElemSet types;
    bool only_static;
    OpConstraint *constraints[OP_COUNT];
    const char *type_reasons[ELEM_COUNT], *attr_reasons[ATTR_COUNT];
} Profile;

/* Support checks */

static const char *check_tensor(const Profile *profile, const OpConstraint *constraint,
                                const Value *value, ElemType elem)
{
    ElemSet types = constraint->types ? constraint->types : profile->types;
    if (types && !(types & ELEM_BIT(elem)))
        return profile->type_reasons[elem];
    if (constraint->max_rank && get_rank(value) > constraint->max_rank)
        return "the rank of a tensor exceeds `max_rank`";
    return profile->only_static && !shape_is_static(value->shape) ? "a shape is dynamic" : NULL;
}

static const char *check_constraint(const Profile *profile, const OpConstraint *constraint,
                                    const Node *node)
{
    for (AttrId id = 0; id < ATTR_COUNT; id++)
        if (constraint->fixed >> id & 1 &&
            !str_is_equal(attr_get_bytes(node->attrs, id), attr_get_bytes(&constraint->attrs, id)))
            return profile->attr_reasons[id];
    for (int i = 0; i < node->in_count + node->out_count; i++) {
        const Value *value = i < node->in_count ? node->in[i] : node->out[i - node->in_count];
        /* Constant sizes, axes and bounds are compiled in, whatever their type. */
        if (!value || (value->constant && i > 0 && get_operand_role(node->op, i) != 'D'))
            continue;
        bool is_dequantized = node->quant_mode == QUANT_INTEGER && elem_is_float(value->elem);
        const char *reason = check_tensor(profile, constraint, value,
                                          is_dequantized ? get_compute_elem(node) : value->elem);
        if (reason)
            return reason;
    }
    return NULL;
}

static const char *check_profile_support(NfHost *host, const NfNode *handle)
{
    const Profile *profile = host->state;
    const Node *node = (const Node *)handle;
    const char *reason = "the profile does not list it";
    for (const OpConstraint *constraint = profile->constraints[node->op->id]; constraint && reason;
         constraint = constraint->next)
        reason = check_constraint(profile, constraint, node);
    return reason;
}

/* Reading */

typedef struct ProfileReader {
    Lexer lexer;
    Arena *arena;
    Str text;
    Profile *profile;
    size_t line; /* The line of the current statement. */
    bool has_ops;
} ProfileReader;

/* Returns whether the line has another list item. Commas are optional. */
static bool has_more(Lexer *lexer)
{
    lexer_accept(lexer, ",");
    return lexer->kind != TOKEN_NEWLINE && lexer->kind != TOKEN_END;
}

static OpConstraint *add_constraint(ProfileReader *reader, const Op **op)
{
    *op = parse_op(&reader->lexer);
    OpConstraint *constraint = NEW(reader->arena, OpConstraint);
    constraint->next = reader->profile->constraints[(*op)->id];
    reader->has_ops = true;
    return reader->profile->constraints[(*op)->id] = constraint;
}

static void read_condition(Lexer *lexer, const Op *op, OpConstraint *constraint)
{
    Str key = lexer_parse_name(lexer);
    bool is_limit = str_is(key, "types") || str_is(key, "max_rank");
    AttrId id = is_limit ? ATTR_COUNT : require_attr(lexer->arena, op, key);
    lexer_expect(lexer, "=");
    if (!is_limit) {
        parse_attr(lexer, &constraint->attrs, id);
        constraint->fixed |= (AttrSet)1 << id;
    } else if (str_is(key, "max_rank")) {
        constraint->max_rank = (int)lexer_parse_int(lexer, 1, MAX_RANK);
    } else if (!lexer_is_at(lexer, "[")) {
        constraint->types |= ELEM_BIT(parse_elem(lexer));
    } else {
        for (int i = 0; parse_next_item(lexer, i); i++)
            constraint->types |= ELEM_BIT(parse_elem(lexer));
    }
}

static void read_statement(ProfileReader *reader)
{
    enum { VERSION, NAME, COST, STREAMS, LAYOUT, RANK, TYPES, SHAPES, OPS, OP };
    Lexer *lexer = &reader->lexer;
    Profile *profile = reader->profile;
    int statement =
        parse_choice(lexer, "version name cost streams layout max_rank types shapes ops op");
    if (!lexer_accept(lexer, ":"))
        lexer_accept(lexer, "=");
    const Op *op;
    switch (statement) {
    case VERSION: {
        int version = (int)lexer_parse_int(lexer, 1, INT32_MAX);
        REQUIRE(reader->arena->cx, version <= PROFILE_VERSION,
                "the profile has version %d, but this netfold reads profiles up to version %d; "
                "update netfold",
                version, PROFILE_VERSION);
        break;
    }
    case NAME:
        profile->table.name = str_copy(reader->arena, lexer_parse_name(lexer)).data;
        break;
    case COST:
        profile->table.cost = (int)lexer_parse_int(lexer, 0, INT32_MAX);
        break;
    case STREAMS:
        profile->table.streams = (int)lexer_parse_int(lexer, 1, MAX_STREAMS);
        break;
    case LAYOUT:
        profile->table.layout = parse_choice(lexer, "channels_first channels_last nchw nhwc") % 2
                                    ? NF_CHANNELS_LAST
                                    : NF_CHANNELS_FIRST;
        break;
    case RANK:
        profile->table.max_rank = (int)lexer_parse_int(lexer, 1, MAX_RANK);
        break;
    case TYPES:
        do
            profile->types |= ELEM_BIT(parse_elem(lexer));
        while (has_more(lexer));
        break;
    case SHAPES:
        profile->only_static = parse_choice(lexer, "dynamic static");
        break;
    case OPS:
        do
            add_constraint(reader, &op);
        while (has_more(lexer));
        break;
    default:
        for (OpConstraint *constraint = add_constraint(reader, &op); has_more(lexer);)
            read_condition(lexer, op, constraint);
    }
    lexer_end_line(lexer);
}

static void read_statements(void *data)
{
    ProfileReader *reader = data;
    lexer_init(&reader->lexer, reader->arena, reader->text);
    while (reader->lexer.kind != TOKEN_END) {
        reader->line = reader->lexer.line;
        read_statement(reader);
    }
}

/* Converts `text` to lowercase and replaces each lone carriage return with a line feed. */
static Str normalize_text(Arena *arena, Str text)
{
    char *copy = arena_copy(arena, text.data, text.size, 1);
    for (size_t i = 0; i < text.size; i++) {
        bool ends_line = copy[i] == '\r' && (i + 1 == text.size || copy[i + 1] != '\n');
        copy[i] = (char)(ends_line ? '\n' : tolower((unsigned char)copy[i]));
    }
    return (Str){copy, text.size};
}

Engine *read_profile(Arena *arena, const char *path)
{
    Profile *profile = NEW(arena, Profile);
    profile->table = (NfBackend){NF_BACKEND_HEADER, .name = "accelerator", .summary = path,
                                 .rejects = check_profile_support};
    ProfileReader reader = {.arena = arena,
                            .text = normalize_text(arena, map_file(arena, path)->bytes),
                            .profile = profile,
                            .line = 1};
    if (call_protected(arena->cx, read_statements, &reader) != NF_OK)
        rethrow_with_context(arena->cx, "%s: line %zu", path, reader.line);
    REQUIRE(arena->cx, reader.has_ops, "%s: the profile lists no ops", path);
    REQUIRE(arena->cx, is_engine_name(profile->table.name),
            "%s: `name` is \"%s\", expected letters, digits, - and _", path, profile->table.name);

    for (ElemType elem = 0; elem < ELEM_COUNT; elem++)
        profile->type_reasons[elem] =
            str_format(arena, "the profile lacks %s", elem_get_name(elem)).data;
    for (AttrId id = 0; id < ATTR_COUNT; id++)
        profile->attr_reasons[id] =
            str_format(arena, "the profile has other values for `%s`", attr_info[id].name).data;
    return engine_new(arena, &profile->table, profile);
}
