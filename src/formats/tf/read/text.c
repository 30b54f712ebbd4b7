/* Translating protobuf's text format into its wire format, so that one reader serves both. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/lexer.h"
#include "formats/tf/read/schema.h"

enum { MAX_DEPTH = 100, MAX_NUMBER_LENGTH = 400, LENGTH_BYTES = 6 };

typedef struct Field {
    const char *message, *name;
    uint32_t number;
    const char *type;
} Field;

static const Field fields[] = {
#define FIELD(message, name, number, type) {#message, #name, number, #type},
#include "formats/tf/read/schema.def"
#undef FIELD
};

typedef struct Parser {
    Context *cx;
    const char *start, *at, *end;
    Buffer wire;
    int depth;
} Parser;

static _Noreturn void fail_expected(const Parser *parser, const char *description)
{
    size_t line = 1;
    for (const char *at = parser->start; at < parser->at; at++)
        line += *at == '\n';
    fail(parser->cx, NF_INVALID, "line %zu: expected %s%s", line, description,
         parser->at == parser->end ? ", but the file ends" : "");
}

/* Tokens */

/* Skips whitespace and comments. Returns the next character, or -1 at the end. */
static int peek_char(Parser *parser)
{
    for (bool in_comment = false; parser->at < parser->end; parser->at++) {
        unsigned char next = (unsigned char)*parser->at;
        in_comment = next == '#' || (in_comment && next != '\n');
        if (!in_comment && !isspace(next))
            return next;
    }
    return -1;
}

static bool accept_char(Parser *parser, char expected_char)
{
    bool found = peek_char(parser) == expected_char;
    parser->at += found;
    return found;
}

static bool is_at_string(Parser *parser)
{
    return peek_char(parser) == '"' || peek_char(parser) == '\'';
}

/* A name or a number. */
static Str read_word(Parser *parser, const char *description)
{
    peek_char(parser);
    const char *first = parser->at;
    while (parser->at < parser->end &&
           (isalnum((unsigned char)*parser->at) || (*parser->at && strchr("_.+-", *parser->at))))
        parser->at++;
    if (parser->at == first)
        fail_expected(parser, description);
    return (Str){first, (size_t)(parser->at - first)};
}

/* The wire format */

static void put_varint(Parser *parser, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *buffer_extend(&parser->wire, 1) = (char)(number | 0x80);
    *buffer_extend(&parser->wire, 1) = (char)number;
}

static void put_tag(Parser *parser, const Field *field, WireType wire)
{
    put_varint(parser, (uint64_t)(field ? field->number : 0) << 3 | wire);
}

/* A length is a varint padded to a fixed width, so that it can be filled in afterwards. */
static size_t begin_bytes(Parser *parser, const Field *field)
{
    put_tag(parser, field, WIRE_BYTES);
    buffer_extend(&parser->wire, LENGTH_BYTES);
    return parser->wire.size;
}

static void end_bytes(Parser *parser, size_t start)
{
    uint64_t size = parser->wire.size - start;
    char *length = parser->wire.data + start - LENGTH_BYTES;
    for (int i = 0; i < LENGTH_BYTES; i++, size >>= 7)
        length[i] = (char)((size & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

/* Strings */

static char read_char_code(Parser *parser, int base, int max_digits)
{
    const char *first = parser->at;
    int code = 0;
    while (parser->at < parser->end && parser->at - first < max_digits &&
           (unsigned)parse_hex_digit(*parser->at) < (unsigned)base)
        code = code * base + parse_hex_digit(*parser->at++);
    if (parser->at == first)
        fail_expected(parser, "an escape sequence");
    return (char)code;
}

static char read_escape(Parser *parser)
{
    static const char letters[] = "abfnrtv\\'\"?", meanings[] = "\a\b\f\n\r\t\v\\'\"?";
    char letter = parser->at < parser->end ? *parser->at : '0';
    const char *known = memchr(letters, letter, sizeof letters - 1);
    if (!known && letter != 'x')
        return read_char_code(parser, 8, 3);
    parser->at++;
    return known ? meanings[known - letters] : read_char_code(parser, 16, 2);
}

/* Adjacent string literals are concatenated. */
static void parse_string(Parser *parser, const Field *field)
{
    if (!is_at_string(parser))
        fail_expected(parser, "a string");
    size_t start = begin_bytes(parser, field);
    while (is_at_string(parser)) {
        for (char quote = *parser->at++;;) {
            if (parser->at == parser->end || *parser->at == '\n')
                fail_expected(parser, "a closing quote");
            char next = *parser->at++;
            if (next == quote)
                break;
            next = next == '\\' ? read_escape(parser) : next;
            *buffer_extend(&parser->wire, 1) = next;
        }
    }
    end_bytes(parser, start);
}

/* Numbers */

static void copy_as_c_string(const Parser *parser, Str word, char text[MAX_NUMBER_LENGTH])
{
    if (word.size >= MAX_NUMBER_LENGTH)
        fail_expected(parser, "a shorter number");
    memcpy(text, word.data, word.size);
    text[word.size] = '\0';
}

static uint64_t parse_integer(const Parser *parser, Str word)
{
    char text[MAX_NUMBER_LENGTH], *end;
    copy_as_c_string(parser, word, text);
    errno = 0;
    uint64_t number = strtoull(text, &end, 0);
    if (*end || errno)
        fail_expected(parser, "an integer");
    return number;
}

static double parse_float(const Parser *parser, Str word)
{
    char text[MAX_NUMBER_LENGTH], *end;
    copy_as_c_string(parser, word, text);
    double number = strtod(text, &end);
    if (end == text || end[tolower((unsigned char)*end) == 'f'])
        fail_expected(parser, "a number");
    return number;
}

static uint64_t parse_bool(const Parser *parser, Str word)
{
    if (str_is(word, "true") || str_is(word, "True") || str_is(word, "t"))
        return 1;
    if (str_is(word, "false") || str_is(word, "False") || str_is(word, "f"))
        return 0;
    return parse_integer(parser, word) != 0;
}

static bool has_type(const Field *field, const char *type)
{
    return strcmp(field->type, type) == 0;
}

static void parse_number(Parser *parser, const Field *field)
{
    Str word = read_word(parser, "a value");
    if (has_type(field, "Float")) {
        float number = (float)parse_float(parser, word);
        put_tag(parser, field, WIRE_FIXED32);
        buffer_append(&parser->wire, (Str){(const char *)&number, sizeof number});
    } else if (has_type(field, "Double")) {
        double number = parse_float(parser, word);
        put_tag(parser, field, WIRE_FIXED64);
        buffer_append(&parser->wire, (Str){(const char *)&number, sizeof number});
    } else {
        bool named = has_type(field, "DataType") && str_starts_with(word, "DT_");
        put_tag(parser, field, WIRE_VARINT);
        put_varint(parser, named                     ? (uint64_t)tf_get_type_number(word)
                           : has_type(field, "Bool") ? parse_bool(parser, word)
                                                     : parse_integer(parser, word));
    }
}

/* Messages. A field that is not read is NULL, and so is the name of its message. */

static const Field *find_field(const char *message, Str name)
{
    for (size_t i = 0; message && i < COUNT_OF(fields); i++)
        if (fields[i].name[0] == name.data[0] && str_is(name, fields[i].name) &&
            strcmp(fields[i].message, message) == 0)
            return &fields[i];
    return NULL;
}

static bool is_numeric(const Field *field)
{
    return has_type(field, "Int") || has_type(field, "Float") || has_type(field, "Double") ||
           has_type(field, "Bool") || has_type(field, "DataType");
}

static void parse_fields(Parser *parser, const char *message, int closer);

static void parse_message(Parser *parser, const Field *field)
{
    int closer = accept_char(parser, '{') ? '}' : accept_char(parser, '<') ? '>' : 0;
    if (!closer)
        fail_expected(parser, "`{`");
    if (++parser->depth > MAX_DEPTH)
        fail_expected(parser, "messages that nest less deeply");
    size_t start = begin_bytes(parser, field);
    parse_fields(parser, field ? field->type : NULL, closer);
    end_bytes(parser, start);
    parser->at++;
    parser->depth--;
}

static void skip_value(Parser *parser)
{
    size_t size = parser->wire.size;
    if (is_at_string(parser))
        parse_string(parser, NULL);
    else if (peek_char(parser) == '{' || peek_char(parser) == '<')
        parse_message(parser, NULL);
    else
        read_word(parser, "a value");
    parser->wire.size = size;
}

static void parse_value(Parser *parser, const Field *field)
{
    if (!field)
        skip_value(parser);
    else if (has_type(field, "Bytes"))
        parse_string(parser, field);
    else if (is_numeric(field))
        parse_number(parser, field);
    else
        parse_message(parser, field);
}

static void parse_list(Parser *parser, const Field *field)
{
    if (accept_char(parser, ']'))
        return;
    do
        parse_value(parser, field);
    while (accept_char(parser, ','));
    if (!accept_char(parser, ']'))
        fail_expected(parser, "`]`");
}

static void parse_fields(Parser *parser, const char *message, int closer)
{
    while (peek_char(parser) != closer) {
        const Field *field = find_field(message, read_word(parser, "the name of a field"));
        accept_char(parser, ':');
        if (accept_char(parser, '['))
            parse_list(parser, field);
        else
            parse_value(parser, field);
        if (!accept_char(parser, ','))
            accept_char(parser, ';');
    }
}

/* The context keeps the buffer, because the model points into it. */
static Str convert_text_to_wire(Arena *arena, Str text, const char *message)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    Parser parser = {arena->cx, text.data, text.data, text.data + text.size, {.cx = arena->cx}};
    if (str_starts_with(text, byte_order_mark))
        parser.at += strlen(byte_order_mark);
    parse_fields(&parser, message, -1);
    return buffer_get_str(&parser.wire);
}

Str tf_parse_graph_text(Arena *arena, Str text)
{
    return convert_text_to_wire(arena, text, "GraphDef");
}

Str tf_parse_saved_model_text(Arena *arena, Str text)
{
    return convert_text_to_wire(arena, text, "SavedModel");
}
