/* TensorFlow's messages: field numbers, types, shapes, tensors and the attributes of nodes. */
#ifndef NETFOLD_FORMATS_TF_READ_SCHEMA_H
#define NETFOLD_FORMATS_TF_READ_SCHEMA_H

#include "codecs/protobuf.h"
#include "ir/graph.h"

enum {
#define FIELD(message, name, number, type) message##_##name = (number),
#include "formats/tf/read/schema.def"
#undef FIELD
};

/* These convert a GraphDef or a SavedModel from text format to wire format, without the unused
 * fields. */
Str tf_parse_graph_text(Arena *arena, Str text);
Str tf_parse_saved_model_text(Arena *arena, Str text);

/* Types and shapes */

/* Returns the number of a DataType name such as DT_FLOAT, or 0 if it has no ElemType. */
int tf_get_type_number(Str name);

/* Returns the ElemType of a DataType: ELEM_OPAQUE for resources, variants and TensorFlow-only
 * types. */
ElemType tf_decode_elem(uint64_t type_number);

/* Decodes a TensorShapeProto. Unspecified dims are DIM_UNKNOWN. */
Shape tf_decode_shape(Context *cx, Str message);

/* Decodes a TensorProto to a constant. Returns NULL if it is not numeric. `mapping` holds
 * `message`, or is NULL. */
Value *tf_decode_tensor(Model *model, const Mapping *mapping, Str message);

/* Attributes of a NodeDef */

/* Returns field `number` of the attribute `name`, or a zeroed field if either is absent. */
ProtoField tf_find_attr_field(Context *cx, Str node, const char *name, uint32_t number);

/* Returns the integers or types in field `number` of the ListValue of the attribute `name`. */
Ints tf_read_attr_list(Arena *arena, Str node, const char *name, uint32_t number);

#endif
