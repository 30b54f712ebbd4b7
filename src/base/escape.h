/* Escaping of names from model files, so that they are displayed as plain text. */
#ifndef NETFOLD_BASE_ESCAPE_H
#define NETFOLD_BASE_ESCAPE_H

#include "base/str.h"

/* Returns whether `text` is valid UTF-8 without a zero byte. */
bool is_utf8_text(Str text);

/* Appends `text`. The bytes of control characters, of invisible format characters such as U+202E,
 * and of invalid UTF-8 become \xNN. */
void append_printable(Buffer *out, Str text);

/* Like append_printable(), in double quotes and with " and \ escaped, so that it can be parsed. */
void append_quoted(Buffer *out, Str text);

/* Appends a JSON string that is also safe inside HTML. Invalid UTF-8 bytes become U+FFFD. */
void append_json(Buffer *out, Str text);

#endif
