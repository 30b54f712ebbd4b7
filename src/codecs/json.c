#include "codecs/json.h"

#include <inttypes.h>
#include <math.h>

#include "base/escape.h"

static void append_separator(Buffer *out)
{
    if (out->size && !strchr("{[", out->data[out->size - 1]))
        buffer_append(out, STR(", "));
}

void json_put_name(Buffer *out, Str key)
{
    append_separator(out);
    append_json(out, key);
    buffer_append(out, STR(": "));
}

void json_put_key(Buffer *out, const char *key)
{
    if (key)
        json_put_name(out, str_from(key));
    else
        append_separator(out);
}

void json_put_string(Buffer *out, const char *key, Str text)
{
    json_put_key(out, key);
    append_json(out, text);
}

void json_put_int(Buffer *out, const char *key, int64_t number)
{
    json_put_key(out, key);
    buffer_printf(out, "%" PRId64, number);
}

void json_put_float(Buffer *out, const char *key, double number)
{
    json_put_key(out, key);
    if (isfinite(number))
        buffer_printf(out, "%.9g", number);
    else
        buffer_append(out, STR("null"));
}

void json_open(Buffer *out, const char *key, const char *bracket)
{
    json_put_key(out, key);
    buffer_append(out, str_from(bracket));
}

void json_put_bool(Buffer *out, const char *key, bool value)
{
    json_put_key(out, key);
    buffer_append(out, value ? STR("true") : STR("false"));
}
