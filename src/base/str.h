/* String views, and a growable byte buffer. */
#ifndef NETFOLD_BASE_STR_H
#define NETFOLD_BASE_STR_H

#include <stdarg.h>
#include <string.h>

#include "base/arena.h"

/* Borrowed bytes, not terminated. Empty when zeroed. */
typedef struct Str {
    const char *data;
    size_t size;
} Str;

typedef ARRAY(Str) Strs;

#define STR(literal) ((Str){"" literal, sizeof(literal) - 1})

/* printf("node \"" STR_FMT "\"", STR_ARG(name)) */
#define STR_FMT "%.*s"
#define STR_ARG(s) (int)(s).size, ((s).data ? (s).data : "")

/* Returns a view of the zero-terminated `text`. */
static inline Str str_from(const char *text)
{
    return (Str){text, strlen(text)};
}

static inline bool str_is_equal(Str a, Str b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool str_is(Str a, const char *text)
{
    return str_is_equal(a, str_from(text));
}

/* Returns whether `a` equals `b`, ignoring the case of ASCII letters in any locale. */
bool str_is_equal_ignoring_case(Str a, Str b);

bool str_starts_with(Str text, const char *prefix);
bool str_ends_with(Str text, const char *suffix);

/* Compares bytewise. Returns a negative number, 0 or a positive number, like strcmp(). */
int str_compare(Str a, Str b);

/* Removes and returns what precedes the first separator, or everything if there is none. */
Str str_take_until(Str *rest, char separator);

/* Returns `text` without leading and trailing white space. */
Str str_trim(Str text);

/* Returns the non-empty, trimmed names between the commas of `text`. `\,` is a comma in a name. */
Strs str_split_names(Arena *arena, Str text);

/* Parses all of `text` as a decimal integer. Returns false if it is not one or overflows. */
bool str_parse_int(Str text, int64_t *number);

/* Returns the length of the text that vprintf() would print. It does not consume `arguments`. */
size_t measure_formatted(const char *format, va_list arguments) PRINTF_LIKE(1, 0);

/* These return zero-terminated strings in `arena`. */
Str str_copy(Arena *arena, Str text);
Str str_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
Str str_vformat(Arena *arena, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

/* Finds the name that is most similar to a mistyped one. Add every candidate, then read `best`,
 * which is empty if none is similar. */
typedef struct Suggestion {
    Str typed, best;
    size_t distance;
} Suggestion;

void suggestion_add_candidate(Suggestion *suggestion, Str candidate);

/* Returns `; did you mean "best"?`, or an empty string. */
const char *suggestion_format(Arena *arena, const Suggestion *suggestion);

/* Initialize with `Buffer out = {.cx = cx};`. The content is zero-terminated. */
typedef struct Buffer {
    Context *cx;
    char *data;
    size_t size, capacity;
} Buffer;

/* Appends `size` bytes for the caller to fill. The pointer lasts until the buffer next grows. */
char *buffer_extend(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, Str bytes);
void buffer_printf(Buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

/* Frees the content. The buffer can be used again. */
void buffer_release(Buffer *buffer);

static inline Str buffer_get_str(const Buffer *buffer)
{
    return (Str){buffer->data ? buffer->data : "", buffer->size};
}

#endif
