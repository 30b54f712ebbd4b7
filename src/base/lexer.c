#include "base/lexer.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

enum { MAX_QUOTED_BYTES = 40 };

static bool is_word_char(char c)
{
    return isalnum((unsigned char)c) || (c && strchr("_.-+", c));
}

static size_t measure_word(Str text)
{
    size_t length = 0;
    while (length < text.size && is_word_char(text.data[length]))
        length++;
    return length;
}

bool is_word(Str text)
{
    return text.size && measure_word(text) == text.size;
}

int parse_hex_digit(char c)
{
    int lower = c | 0x20;
    if (c >= '0' && c <= '9')
        return c - '0';
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

static Str consume_bytes(Lexer *lexer, size_t size)
{
    Str taken = {lexer->rest.data, size};
    lexer->rest = (Str){taken.data + size, lexer->rest.size - size};
    return taken;
}

static void skip_blanks(Lexer *lexer)
{
    while (lexer->rest.size && *lexer->rest.data != '\n' &&
           isspace((unsigned char)*lexer->rest.data))
        consume_bytes(lexer, 1);
    if (str_starts_with(lexer->rest, "//") || str_starts_with(lexer->rest, "#")) {
        Str ahead = lexer->rest;
        consume_bytes(lexer, str_take_until(&ahead, '\n').size);
    }
}

static Str unescape_string(Lexer *lexer, Str raw)
{
    char *text = arena_alloc(lexer->arena, raw.size, 1);
    size_t size = 0;
    for (size_t index = 0; index < raw.size; index++) {
        const char *c = raw.data + index;
        if (*c != '\\') {
            text[size++] = *c;
        } else if (c[1] == '"' || c[1] == '\\') {
            text[size++] = raw.data[++index];
        } else {
            REQUIRE(lexer->arena->cx,
                    raw.size - index >= 4 && c[1] == 'x' && parse_hex_digit(c[2]) >= 0 &&
                        parse_hex_digit(c[3]) >= 0,
                    "invalid escape \\%c in a string; expected \\\", \\\\ or \\xNN", c[1]);
            text[size++] = (char)(parse_hex_digit(c[2]) * 16 + parse_hex_digit(c[3]));
            index += 3;
        }
    }
    return (Str){text, size};
}

/* Returns the length of `text` before the first quote, backslash or newline. Strings can be very
 * large, so it searches in cache-sized blocks. */
static size_t measure_unescaped_prefix(Str text)
{
    enum { CACHED_BYTES = 1 << 14 };
    size_t length = 0;
    for (size_t size = CACHED_BYTES; size == CACHED_BYTES; length += size) {
        size = MIN(text.size - length, CACHED_BYTES);
        for (const char *stop = "\"\\\n"; *stop; stop++) {
            const char *found = memchr(text.data + length, *stop, size);
            size = found ? (size_t)(found - text.data) - length : size;
        }
    }
    return length;
}

static Str scan_string(Lexer *lexer)
{
    Str rest = lexer->rest;
    size_t prefix_size = measure_unescaped_prefix((Str){rest.data + 1, rest.size - 1}),
           end = 1 + prefix_size;
    while (end < rest.size && rest.data[end] != '"' && rest.data[end] != '\n')
        end += rest.data[end] == '\\' ? 2 : 1;
    REQUIRE(lexer->arena->cx, end < rest.size && rest.data[end] == '"',
            "expected a closing quote for the string \"" STR_FMT "\"",
            (int)MIN(prefix_size, MAX_QUOTED_BYTES), rest.data + 1);
    consume_bytes(lexer, end + 1);
    Str raw = {rest.data + 1, end - 1};
    return raw.size == prefix_size ? raw : unescape_string(lexer, raw);
}

Str lexer_take(Lexer *lexer)
{
    Str taken = lexer->text;
    skip_blanks(lexer);
    if (lexer->kind == TOKEN_NEWLINE)
        for (; str_starts_with(lexer->rest, "\n"); lexer->line++) {
            consume_bytes(lexer, 1);
            skip_blanks(lexer);
        }

    size_t word = measure_word(lexer->rest);
    if (!lexer->rest.size || *lexer->rest.data == '\n') {
        lexer->kind = lexer->rest.size ? TOKEN_NEWLINE : TOKEN_END;
        lexer->text = STR("");
    } else if (*lexer->rest.data == '"') {
        lexer->kind = TOKEN_STRING;
        lexer->text = scan_string(lexer);
    } else {
        lexer->kind = word ? TOKEN_WORD : TOKEN_PUNCTUATION;
        lexer->text = consume_bytes(lexer, MAX(word, 1));
    }
    return taken;
}

void lexer_init(Lexer *lexer, Arena *arena, Str text)
{
    *lexer = (Lexer){.arena = arena, .rest = text, .line = 1, .kind = TOKEN_NEWLINE};
    REQUIRE(arena->cx, !str_starts_with(text, "\xff\xfe") && !str_starts_with(text, "\xfe\xff"),
            "the file is UTF-16; save it as UTF-8");
    if (str_starts_with(text, "\xef\xbb\xbf"))
        consume_bytes(lexer, 3);
    lexer_take(lexer);
}

bool lexer_is_at(const Lexer *lexer, const char *text)
{
    return lexer->kind != TOKEN_STRING && str_is(lexer->text, text);
}

bool lexer_accept(Lexer *lexer, const char *text)
{
    if (!lexer_is_at(lexer, text))
        return false;
    lexer_take(lexer);
    return true;
}

void lexer_fail_with_suggestion(const Lexer *lexer, const char *expected, const Suggestion *nearest)
{
    Context *cx = lexer->arena->cx;
    if (lexer->kind == TOKEN_END || lexer->kind == TOKEN_NEWLINE)
        fail(cx, NF_INVALID, "expected %s before the end of the %s", expected,
             lexer->kind == TOKEN_END ? "file" : "line");
    Str shown = {lexer->text.data, MIN(lexer->text.size, MAX_QUOTED_BYTES)};
    fail(cx, NF_INVALID, "expected %s, not \"" STR_FMT "\"%s", expected, STR_ARG(shown),
         suggestion_format(lexer->arena, nearest));
}

void lexer_fail_expected(const Lexer *lexer, const char *expected)
{
    lexer_fail_with_suggestion(lexer, expected, &(Suggestion){0});
}

void lexer_expect(Lexer *lexer, const char *text)
{
    if (!lexer_accept(lexer, text))
        lexer_fail_expected(lexer, str_format(lexer->arena, "\"%s\"", text).data);
}

void lexer_end_line(Lexer *lexer)
{
    if (lexer->kind != TOKEN_NEWLINE && lexer->kind != TOKEN_END)
        lexer_fail_expected(lexer, "the end of the line");
    lexer_take(lexer);
}

Str lexer_parse_name(Lexer *lexer)
{
    if (lexer->kind != TOKEN_WORD && lexer->kind != TOKEN_STRING)
        lexer_fail_expected(lexer, "a name");
    return lexer_take(lexer);
}

int64_t lexer_parse_int(Lexer *lexer, int64_t min, int64_t max)
{
    int64_t number;
    if (lexer->kind != TOKEN_WORD || !str_parse_int(lexer->text, &number))
        lexer_fail_expected(lexer, "an integer");
    REQUIRE(lexer->arena->cx, number >= min && number <= max,
            "expected an integer in [%" PRId64 ", %" PRId64 "], got %" PRId64, min, max, number);
    lexer_take(lexer);
    return number;
}

double lexer_parse_float(Lexer *lexer)
{
    Str text = str_copy(lexer->arena, lexer->text);
    char *end;
    double number = strtod(text.data, &end);
    if (lexer->kind != TOKEN_WORD || end != text.data + text.size)
        lexer_fail_expected(lexer, "a number");
    lexer_take(lexer);
    return number;
}
