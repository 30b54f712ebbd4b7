#include "base/str.h"

#include <ctype.h>
#include <stdio.h>

static int fold_case(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool str_is_equal_ignoring_case(Str a, Str b)
{
    for (size_t i = 0; a.size == b.size && i < a.size; i++)
        if (fold_case(a.data[i]) != fold_case(b.data[i]))
            return false;
    return a.size == b.size;
}

bool str_starts_with(Str text, const char *prefix)
{
    Str start = str_from(prefix);
    return text.size >= start.size && str_is_equal((Str){text.data, start.size}, start);
}

bool str_ends_with(Str text, const char *suffix)
{
    Str end = str_from(suffix);
    return end.size == 0 || (text.size >= end.size &&
                             str_is_equal((Str){text.data + text.size - end.size, end.size}, end));
}

int str_compare(Str a, Str b)
{
    size_t shared = MIN(a.size, b.size);
    int order = shared ? memcmp(a.data, b.data, shared) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

Str str_take_until(Str *rest, char separator)
{
    Str text = *rest;
    const char *found = text.size ? memchr(text.data, separator, text.size) : NULL;
    if (!found) {
        *rest = (Str){0};
        return text;
    }
    size_t size = (size_t)(found - text.data);
    *rest = (Str){found + 1, text.size - size - 1};
    return (Str){text.data, size};
}

Str str_trim(Str text)
{
    while (text.size && isspace((unsigned char)text.data[0]))
        text = (Str){text.data + 1, text.size - 1};
    while (text.size && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    return text;
}

Strs str_split_names(Arena *arena, Str text)
{
    Strs names = {0};
    char *unescaped = arena_alloc(arena, text.size + 1, 1);
    for (size_t i = 0, size = 0; i <= text.size; i++) {
        if (i < text.size && text.data[i] != ',') {
            i += str_starts_with((Str){text.data + i, text.size - i}, "\\,");
            unescaped[size++] = text.data[i];
            continue;
        }
        Str name = str_trim((Str){unescaped, size});
        if (name.size)
            PUSH(arena, names, name);
        unescaped += size;
        size = 0;
    }
    return names;
}

bool str_parse_int(Str text, int64_t *number)
{
    bool negative = text.size && text.data[0] == '-';
    if (text.size == negative)
        return false;
    int64_t sum = 0;
    for (size_t i = negative; i < text.size; i++) {
        int digit = text.data[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, negative ? -digit : digit, &sum))
            return false;
    }
    *number = sum;
    return true;
}

Str str_copy(Arena *arena, Str text)
{
    char *copy = arena_alloc(arena, text.size + 1, 1);
    if (text.size)
        memcpy(copy, text.data, text.size);
    return (Str){copy, text.size};
}

size_t measure_formatted(const char *format, va_list arguments)
{
    va_list copy;
    va_copy(copy, arguments);
    int size = vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    return (size_t)MAX(size, 0);
}

Str str_vformat(Arena *arena, const char *format, va_list arguments)
{
    size_t size = measure_formatted(format, arguments);
    char *text = arena_alloc(arena, size + 1, 1);
    vsnprintf(text, size + 1, format, arguments);
    return (Str){text, size};
}

Str str_format(Arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    Str text = str_vformat(arena, format, arguments);
    va_end(arguments);
    return text;
}

enum { MAX_SUGGESTION_LENGTH = 200 };

/* Returns the Levenshtein distance, ignoring case. */
static size_t compute_edit_distance(Str a, Str b)
{
    size_t row[MAX_SUGGESTION_LENGTH + 1];
    for (size_t j = 0; j <= b.size; j++)
        row[j] = j;
    for (size_t i = 0; i < a.size; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b.size; j++) {
            bool differs = fold_case(a.data[i]) != fold_case(b.data[j]);
            size_t replaced = diagonal + differs;
            diagonal = row[j + 1];
            row[j + 1] = MIN(replaced, MIN(row[j], diagonal) + 1);
        }
    }
    return row[b.size];
}

void suggestion_add_candidate(Suggestion *suggestion, Str candidate)
{
    Str typed = suggestion->typed;
    size_t limit = suggestion->best.size ? suggestion->distance : typed.size / 3 + 2;
    size_t longer = MAX(typed.size, candidate.size);
    if (longer > MAX_SUGGESTION_LENGTH || longer - MIN(typed.size, candidate.size) >= limit)
        return;
    size_t distance = compute_edit_distance(typed, candidate);
    if (distance < limit && distance < longer)
        *suggestion = (Suggestion){typed, candidate, distance};
}

const char *suggestion_format(Arena *arena, const Suggestion *suggestion)
{
    Str best = suggestion->best;
    return best.size ? str_format(arena, "; did you mean \"" STR_FMT "\"?", STR_ARG(best)).data
                     : "";
}

char *buffer_extend(Buffer *buffer, size_t size)
{
    if (size >= buffer->capacity - buffer->size) {
        size_t capacity = MAX(buffer->capacity * 2, buffer->size + MIN(size, PTRDIFF_MAX) + 256);
        char *data = heap_alloc(buffer->cx, capacity);
        if (buffer->size)
            memcpy(data, buffer->data, buffer->size);
        heap_free(buffer->cx, buffer->data);
        buffer->data = data;
        buffer->capacity = capacity;
    }
    char *start = buffer->data + buffer->size;
    buffer->size += size;
    start[size] = '\0';
    return start;
}

void buffer_append(Buffer *buffer, Str bytes)
{
    if (bytes.size)
        memcpy(buffer_extend(buffer, bytes.size), bytes.data, bytes.size);
}

void buffer_printf(Buffer *buffer, const char *format, ...)
{
    /* Most results are short, and are formatted only once. */
    char short_text[128];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(short_text, sizeof short_text, format, arguments);
    va_end(arguments);
    size_t size = (size_t)MAX(length, 0);
    if (size < sizeof short_text) {
        buffer_append(buffer, (Str){short_text, size});
        return;
    }
    char *destination = buffer_extend(buffer, size);
    va_start(arguments, format);
    vsnprintf(destination, size + 1, format, arguments);
    va_end(arguments);
}

void buffer_release(Buffer *buffer)
{
    heap_free(buffer->cx, buffer->data);
    *buffer = (Buffer){.cx = buffer->cx};
}
