/* Names, types, tensor data and annotations in the text form. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/escape.h"
#include "formats/repeated.h"
#include "formats/text/text.h"

/* Longer tensors are printed in hexadecimal. */
enum { MAX_DECIMAL_ELEMENTS = 64 };

void print_name(Buffer *out, Str name)
{
    if (is_word(name))
        buffer_append(out, name);
    else
        append_quoted(out, name);
}

static void print_dim(Buffer *out, Dim dim)
{
    Str name = dim_get_name(dim);
    int64_t number;
    if (dim_is_const(dim))
        buffer_printf(out, "%" PRId64, dim.offset);
    else if (!name.size)
        buffer_append(out, STR("?"));
    else if (str_parse_int(name, &number))
        append_quoted(out, name);
    else
        print_name(out, name);
    if (dim_get_ordinal(dim) > 1)
        buffer_printf(out, ":%" PRId64, dim_get_ordinal(dim));
}

void print_type(Buffer *out, const Value *value)
{
    buffer_printf(out, "%s[%s", elem_get_name(value->elem),
                  get_rank(value) == RANK_UNKNOWN ? "*" : "");
    for (int axis = 0; axis < get_rank(value); axis++) {
        buffer_append(out, axis ? STR(",") : STR(""));
        print_dim(out, get_dim(value, axis));
    }
    buffer_append(out, STR("]"));
}

static Dim parse_dim(Lexer *lexer, Model *model, bool is_input)
{
    int64_t number;
    if (lexer_accept(lexer, "?"))
        return is_input ? dim_new_input_symbol(model->dims, STR("")) : DIM_UNKNOWN;
    if (lexer->kind == TOKEN_WORD && str_parse_int(lexer->text, &number))
        return dim_from_int(lexer_parse_int(lexer, 0, MAX_ELEMENT_COUNT));
    Str name = lexer_parse_name(lexer);
    int64_t ordinal = lexer_accept(lexer, ":") ? lexer_parse_int(lexer, 1, INT32_MAX) : 1;
    return dim_intern_symbol(model->dims, name, ordinal);
}

ElemType parse_type(Lexer *lexer, Model *model, bool is_input, Shape *shape)
{
    ElemType elem = parse_elem(lexer);
    *shape = (Shape){0};
    while (parse_next_item(lexer, shape->rank)) {
        if (shape->rank == 0 && lexer_accept(lexer, "*")) {
            lexer_expect(lexer, "]");
            shape->rank = RANK_UNKNOWN;
            break;
        }
        shape_append(model->cx, shape, parse_dim(lexer, model, is_input));
    }
    require_valid_dims(model->cx, shape);
    return elem;
}

static void print_element(Buffer *out, Constant *constant, int64_t index)
{
    ElemType elem = constant_get_elem(constant);
    if (elem_is_float(elem))
        print_float(out, constant_get_float(constant, index), elem == ELEM_F64);
    else
        buffer_printf(out, "%" PRId64, constant_get_int(constant, index));
}

/* Decimal notation would lose NaN payloads and large u64 values. */
static bool can_print_decimal(Constant *constant, int64_t count)
{
    ElemType elem = constant_get_elem(constant);
    if (count > MAX_DECIMAL_ELEMENTS || !elem_is_computable(elem) || elem == ELEM_U64)
        return false;
    for (int64_t i = 0; i < count; i++)
        if (isnan(constant_get_float(constant, i)))
            return false;
    return true;
}

bool print_decimal(Buffer *out, Constant *constant)
{
    int64_t count = constant_get_count(constant);
    if (can_print_decimal(constant, 0) && constant_is_uniform(constant) &&
        can_print_decimal(constant, 1)) {
        print_element(out, constant, 0);
    } else if (can_print_decimal(constant, count)) {
        buffer_append(out, STR("["));
        for (int64_t i = 0; i < count; i++) {
            buffer_append(out, i ? STR(",") : STR(""));
            print_element(out, constant, i);
        }
        buffer_append(out, STR("]"));
    } else {
        return false;
    }
    return true;
}

static void parse_element(Lexer *lexer, ElemType elem, void *to)
{
    Context *cx = lexer->arena->cx;
    REQUIRE(cx, elem_is_computable(elem), "%s data must be in hexadecimal", elem_get_name(elem));
    if (elem_is_float(elem)) {
        double number = lexer_parse_float(lexer);
        convert_elements(to, elem, &number, ELEM_F64, 1);
        return;
    }
    int64_t number = lexer_parse_int(lexer, INT64_MIN, INT64_MAX), round_trip;
    convert_elements(to, elem, &number, ELEM_I64, 1);
    convert_elements(&round_trip, ELEM_I64, to, elem, 1);
    REQUIRE(cx, round_trip == number, "%" PRId64 " does not fit %s", number, elem_get_name(elem));
}

static void *parse_list(Lexer *lexer, ElemType elem, int64_t count)
{
    Context *cx = lexer->arena->cx;
    REQUIRE(cx, (uint64_t)count <= lexer->rest.size,
            "the list is too short: expected %" PRId64 " elements, but only %zu bytes remain",
            count, lexer->rest.size);
    size_t size = elem_count_bytes(elem, 1); /* One byte per element until pack(). */
    char *data = arena_alloc(lexer->arena, (size_t)count, size);
    int64_t index = 0;
    for (; parse_next_item(lexer, index); index++) {
        REQUIRE(cx, index < count, "the list is too long: expected %" PRId64 " elements", count);
        parse_element(lexer, elem, data + (size_t)index * size);
    }
    REQUIRE(cx, index == count,
            "the list is too short: expected %" PRId64 " elements, got %" PRId64, count, index);
    if (elem_is_packed(elem))
        pack_elements(data, data, elem, count);
    return data;
}

Constant *parse_data(Lexer *lexer, const Mapping *file, ElemType elem, const Shape *shape)
{
    Arena *arena = lexer->arena;
    REQUIRE(arena->cx, shape_is_static(shape) && elem_info[elem].bits,
            "a constant needs a numeric type and a static shape, got %s%s", elem_get_name(elem),
            shape_format(arena, shape));
    REQUIRE(arena->cx, !lexer_is_at(lexer, "..."),
            "the weights were left out with --elide-weights");
    int64_t count = shape_get_count(shape).offset;
    if (lexer->kind == TOKEN_STRING)
        return parse_digits(lexer, file, elem, count);
    if (lexer_is_at(lexer, "["))
        return constant_borrow(arena, elem, count, parse_list(lexer, elem, count));
    void *element = arena_alloc(arena, 1, sizeof(double));
    parse_element(lexer, elem, element);
    return create_repeated_constant(arena, elem, element, count);
}

void print_annotations(Buffer *out, const Annotation *list)
{
    for (; list; list = list->next) {
        buffer_append(out, STR(" @"));
        print_name(out, list->key);
        buffer_append(out, STR("="));
        append_quoted(out, list->bytes);
    }
}

void parse_annotations(Lexer *lexer, Model *model, Annotation **list)
{
    while (lexer_accept(lexer, "@")) {
        Str key = lexer_parse_name(lexer);
        lexer_expect(lexer, "=");
        annotation_add(model, list, key, lexer_parse_name(lexer));
        list = &(*list)->next;
    }
}
