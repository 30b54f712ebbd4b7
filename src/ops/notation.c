#include "ops/notation.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/escape.h"

Str get_choice(const char *words, int index)
{
    Str rest = str_from(words);
    while (index--)
        str_take_until(&rest, ' ');
    return str_take_until(&rest, ' ');
}

void print_choice(Buffer *out, const char *words, int index)
{
    buffer_append(out, get_choice(words, index));
}

int parse_choice(Lexer *lexer, const char *words)
{
    Str rest = str_from(words);
    Suggestion suggestion = {lexer->text};
    for (int index = 0; rest.size; index++) {
        Str word = str_take_until(&rest, ' ');
        if (str_is_equal(word, lexer->text)) {
            lexer_take(lexer);
            return index;
        }
        suggestion_add_candidate(&suggestion, word);
    }
    lexer_fail_with_suggestion(lexer, str_format(lexer->arena, "one of: %s", words).data,
                               &suggestion);
}

ElemType parse_elem(Lexer *lexer)
{
    Suggestion suggestion = {lexer->text};
    for (int elem = 0; elem < ELEM_COUNT; elem++) {
        if (lexer_accept(lexer, elem_get_name((ElemType)elem)))
            return (ElemType)elem;
        suggestion_add_candidate(&suggestion, str_from(elem_get_name((ElemType)elem)));
    }
    lexer_fail_with_suggestion(lexer, "an element type such as f32", &suggestion);
}

bool parse_next_item(Lexer *lexer, int64_t index)
{
    if (index == 0)
        lexer_expect(lexer, "[");
    if (lexer_accept(lexer, "]"))
        return false;
    if (index > 0)
        lexer_expect(lexer, ",");
    return true;
}

void print_float(Buffer *out, double number, bool is_double)
{
    char text[32];
    snprintf(text, sizeof text, "%.6g", number);
    double parsed = strtod(text, NULL);
    if (is_double ? parsed == number : (float)parsed == (float)number)
        buffer_append(out, str_from(text));
    else
        buffer_printf(out, "%.*g", is_double ? 17 : 9, number);
}

static void print_ints(Buffer *out, Ints ints)
{
    buffer_append(out, STR("["));
    for (int i = 0; i < ints.count; i++)
        buffer_printf(out, "%s%" PRId64, i ? "," : "", ints.at[i]);
    buffer_append(out, STR("]"));
}

static Ints parse_ints(Lexer *lexer)
{
    ARRAY(int64_t) numbers = {0};
    while (parse_next_item(lexer, (int64_t)numbers.count))
        PUSH(lexer->arena, numbers, lexer_parse_int(lexer, INT64_MIN, INT64_MAX));
    return (Ints){numbers.items, (int)numbers.count};
}

void print_attr(Buffer *out, const Attrs *attrs, AttrId id)
{
    const void *field = (const char *)attrs + attr_info[id].offset;
    int64_t axes[MAX_RANK];
    int count = 0;
    switch (attr_info[id].kind) {
    case ATTR_KIND_INT:
        buffer_printf(out, "%d", *(const int *)field);
        break;
    case ATTR_KIND_BOOL:
        print_choice(out, "false true", *(const bool *)field);
        break;
    case ATTR_KIND_FLOAT:
        print_float(out, *(const float *)field, false);
        break;
    case ATTR_KIND_ENUM:
        print_choice(out, attr_info[id].enum_names, *(const int *)field);
        break;
    case ATTR_KIND_ELEM:
        buffer_append(out, str_from(elem_get_name(*(const ElemType *)field)));
        break;
    case ATTR_KIND_AXES:
        FOR_AXES (axis, *(const AxisSet *)field)
            axes[count++] = axis;
        print_ints(out, (Ints){axes, count});
        break;
    case ATTR_KIND_PERM:
        for (const Perm *perm = field; count < perm->rank; count++)
            axes[count] = perm->at[count];
        print_ints(out, (Ints){axes, count});
        break;
    case ATTR_KIND_INTS:
        print_ints(out, *(const Ints *)field);
        break;
    case ATTR_KIND_TEXT:
        append_quoted(out, *(const Str *)field);
        break;
    }
}

void parse_attr(Lexer *lexer, Attrs *attrs, AttrId id)
{
    void *field = (char *)attrs + attr_info[id].offset;
    Context *cx = lexer->arena->cx;
    Ints axes;
    switch (attr_info[id].kind) {
    case ATTR_KIND_INT:
        *(int *)field = (int)lexer_parse_int(lexer, 0, INT_MAX);
        break;
    case ATTR_KIND_BOOL:
        *(bool *)field = parse_choice(lexer, "false true");
        break;
    case ATTR_KIND_FLOAT:
        *(float *)field = (float)lexer_parse_float(lexer);
        break;
    case ATTR_KIND_ENUM:
        *(int *)field = parse_choice(lexer, attr_info[id].enum_names);
        break;
    case ATTR_KIND_ELEM:
        *(ElemType *)field = parse_elem(lexer);
        break;
    case ATTR_KIND_AXES:
        axes = parse_ints(lexer);
        for (int i = 0; i < axes.count; i++)
            REQUIRE(cx, axes.at[i] >= 0,
                    "an axis must not be negative in the text form, but is %lld",
                    (long long)axes.at[i]);
        *(AxisSet *)field = axes_resolve(cx, axes.at, axes.count, MAX_RANK);
        break;
    case ATTR_KIND_PERM:
        axes = parse_ints(lexer);
        *(Perm *)field = perm_resolve(cx, axes.at, axes.count);
        break;
    case ATTR_KIND_INTS:
        *(Ints *)field = parse_ints(lexer);
        break;
    case ATTR_KIND_TEXT:
        *(Str *)field = lexer_parse_name(lexer);
        break;
    }
}

const Op *parse_op(Lexer *lexer)
{
    Suggestion suggestion = {lexer_parse_name(lexer)};
    const Op *op = find_op(suggestion.typed);
    if (op && op->id != OP_RETURN)
        return op;
    for (int id = OP_IDENTITY; id < OP_COUNT; id++)
        suggestion_add_candidate(&suggestion, str_from(core_ops[id].name));
    fail(lexer->arena->cx, NF_INVALID, "there is no op \"" STR_FMT "\"%s",
         STR_ARG(suggestion.typed), suggestion_format(lexer->arena, &suggestion));
}

AttrId find_attr(const Op *op, Str name)
{
    AttrId id = 0;
    while (id < ATTR_COUNT && !(op->attrs >> id & 1 && str_is(name, attr_info[id].name)))
        id++;
    return id;
}

AttrId require_attr(Arena *arena, const Op *op, Str name)
{
    AttrId found = find_attr(op, name);
    if (found < ATTR_COUNT)
        return found;
    Suggestion suggestion = {name};
    for (AttrId id = 0; id < ATTR_COUNT; id++)
        if (op->attrs >> id & 1)
            suggestion_add_candidate(&suggestion, str_from(attr_info[id].name));
    fail(arena->cx, NF_INVALID, "%s has no attribute \"" STR_FMT "\"%s", op->name, STR_ARG(name),
         suggestion_format(arena, &suggestion));
}
