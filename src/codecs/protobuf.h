/* Reading the protobuf wire format in place. Nothing is copied, and nothing read past the end. */
#ifndef NETFOLD_CODECS_PROTOBUF_H
#define NETFOLD_CODECS_PROTOBUF_H

#include "base/file.h"
#include "ir/op.h"

typedef enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } WireType;

typedef struct ProtoField {
    uint32_t number;
    WireType wire;
    uint64_t scalar; /* A number's bits; 0 for WIRE_BYTES. */
    Str bytes;       /* What follows the tag and any length. */
    Str encoded;     /* With the tag, for passing a field through. */
} ProtoField;

/* Consumes the next field of `message`. Returns false at its end and fails if it is corrupt.
 *     for (ProtoField field; proto_next(cx, &message, &field);) */
bool proto_next(Context *cx, Str *message, ProtoField *field);

/* Like proto_next(), but skips the fields whose number is not `number`. */
bool proto_next_numbered(Context *cx, Str *message, uint32_t number, ProtoField *field);

/* Returns the last field with `number`, as protobuf specifies for singular fields, or a zeroed
 * field if there is none. */
ProtoField proto_find(Context *cx, Str message, uint32_t number);

/* Returns the content of the field that proto_find() returns. */
Str proto_get_bytes(Context *cx, Str message, uint32_t number);

/* Returns all values of a repeated integer field, packed or not. */
Ints proto_get_ints(Arena *arena, Str message, uint32_t number);

/* Consumes one varint from a packed list or from the `bytes` of a varint field. */
uint64_t proto_read_varint(Context *cx, Str *bytes);

/* Returns the value of a fixed32 `field` as a float. */
float proto_get_float(const ProtoField *field);

/* Concatenated bytes. They remain a view of the file while they are contiguous in it. */
typedef struct ByteRun {
    Str bytes;
    size_t capacity; /* 0 while it is a view. */
} ByteRun;

void byte_run_append(Arena *arena, ByteRun *run, Str bytes);

/* Returns the metadata mapping through which to parse the protobuf `file`. */
const Mapping *proto_map_metadata(Arena *arena, const Mapping *file);

#endif
