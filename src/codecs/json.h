/* Writing JSON into a buffer, member by member. */
#ifndef NETFOLD_CODECS_JSON_H
#define NETFOLD_CODECS_JSON_H

#include "base/str.h"

/* Appends `"key": `, preceded by a comma if one is needed. A NULL `key` starts an array item. */
void json_put_key(Buffer *out, const char *key);

/* Like json_put_key(), for a key that is not a C string. */
void json_put_name(Buffer *out, Str key);

/* These append a member, or an array item if `key` is NULL. */
void json_put_string(Buffer *out, const char *key, Str text);
void json_put_int(Buffer *out, const char *key, int64_t number);
void json_put_float(Buffer *out, const char *key, double number); /* Non-finite is null. */
void json_put_bool(Buffer *out, const char *key, bool value);

/* Starts an object or array with `bracket`; the caller appends the closing one. */
void json_open(Buffer *out, const char *key, const char *bracket);

#endif
