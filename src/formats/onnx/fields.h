/* Repeated numbers, and reading and writing a node's attributes. */
#ifndef NETFOLD_FORMATS_ONNX_FIELDS_H
#define NETFOLD_FORMATS_ONNX_FIELDS_H

#include "formats/onnx/schema.h"

/* Returns the encoded values of a repeated numeric field, packed or not. */
Str read_repeated_field(Arena *arena, Str message, uint32_t number);

/* Returns the AttributeProto `name` among the fields `number` of `message`, or an empty string. */
Str find_attribute(Context *cx, Str message, uint32_t number, Str name);

/* Returns operand `index`, or NULL if the node omits it. */
static inline Value *onnx_get_operand(const Node *node, int index)
{
    return index < node->in_count - node->capture_count ? node->in[index] : NULL;
}

/* Attributes of a foreign node. Lists live in the model's arena, and are empty if absent. */

Str onnx_get_attribute(const Node *node, const char *name);
int64_t onnx_get_int(const Node *node, const char *name, int64_t default_value);
float onnx_get_float(const Node *node, const char *name, float default_value);
Str onnx_get_string(const Node *node, const char *name, const char *default_value);
Ints onnx_get_ints(const Node *node, const char *name);

/* These return item `index` of a list attribute, or `default_value` if the list is shorter. */
float onnx_get_float_item(const Node *node, const char *name, int index, float default_value);
Str onnx_get_string_item(const Node *node, const char *name, int index, const char *default_value);

/* Returns an integer attribute. Fails with NF_INVALID unless it is in [0, INT_MAX]. */
int onnx_get_count(const Node *node, const char *name, int default_value);

/* Returns the index of a string attribute in the NULL-terminated `words`: 0 if it is absent, -1 if
 * it is not listed. */
int onnx_find_enum(const Node *node, const char *name, const char *const *words);

/* Returns the floats of `attribute` as a constant vector. */
Value *onnx_read_float_vector(Model *model, Str attribute);

static inline bool onnx_has_attribute(const Node *node, const char *name)
{
    return onnx_get_attribute(node, name).size > 0;
}

/* Each of these writes an attribute of a NodeProto. */

void onnx_put_int(ProtoWriter *out, const char *name, int64_t number);
void onnx_put_float(ProtoWriter *out, const char *name, float number);
void onnx_put_string(ProtoWriter *out, const char *name, Str text);
void onnx_put_ints(ProtoWriter *out, const char *name, Ints numbers);
void onnx_put_floats(ProtoWriter *out, const char *name, const float *numbers, int count);

/* Writes the value 1 if `set`, and otherwise nothing. */
static inline void onnx_put_flag(ProtoWriter *out, const char *name, bool set)
{
    if (set)
        onnx_put_int(out, name, 1);
}

static inline void onnx_put_c_string(ProtoWriter *out, const char *name, const char *word)
{
    onnx_put_string(out, name, str_from(word));
}

/* Begins an attribute of `type`. The caller writes its value and calls proto_end(). */
ProtoMark onnx_begin_attribute(ProtoWriter *out, const char *name, int type);

#endif
