/* The lexer for netfold's line-based text files. It skips a byte order mark, carriage returns,
 * blank lines, and comments that start with // or #. */
#ifndef NETFOLD_BASE_LEXER_H
#define NETFOLD_BASE_LEXER_H

#include "base/str.h"

typedef enum {
    TOKEN_END,
    TOKEN_NEWLINE,
    TOKEN_WORD, /* A name or a number. */
    TOKEN_STRING,
    TOKEN_PUNCTUATION /* One character of punctuation. */
} TokenKind;

typedef struct Lexer {
    Arena *arena;
    Str rest;
    size_t line; /* The line number of the current token. */
    TokenKind kind;
    Str text; /* The token's text, with escapes resolved. */
} Lexer;

/* Returns whether `text` is one TOKEN_WORD. */
bool is_word(Str text);

/* Returns the value of a hexadecimal digit, or -1. */
int parse_hex_digit(char c);

/* Initializes `lexer` at the first token of `text`. */
void lexer_init(Lexer *lexer, Arena *arena, Str text);

/* Returns the text of the current token and advances to the next. */
Str lexer_take(Lexer *lexer);

/* Return whether the current token is the word or punctuation `text`. lexer_accept() also consumes
 * it. */
bool lexer_is_at(const Lexer *lexer, const char *text);
bool lexer_accept(Lexer *lexer, const char *text);

/* These consume a token, or fail with NF_INVALID. The caller adds the line number to the
 * message. */
void lexer_expect(Lexer *lexer, const char *text);
void lexer_end_line(Lexer *lexer);
Str lexer_parse_name(Lexer *lexer); /* A word or a string. */
int64_t lexer_parse_int(Lexer *lexer, int64_t min, int64_t max);
double lexer_parse_float(Lexer *lexer);

_Noreturn void lexer_fail_expected(const Lexer *lexer, const char *expected);

/* Fails in the same way, and suggests the most similar valid word. */
_Noreturn void lexer_fail_with_suggestion(const Lexer *lexer, const char *expected,
                                          const Suggestion *nearest);

#endif
