/* The elements of a tensor that a message lists as a repeated field of numbers. */
#ifndef NETFOLD_CODECS_PROTOBUF_LIST_H
#define NETFOLD_CODECS_PROTOBUF_LIST_H

#include "codecs/protobuf.h"
#include "ir/constant.h"

/* Zero-initialize it. At most one of the two members is set. */
typedef struct ProtoList {
    ByteRun packed;
    Str tagged; /* Consecutive 32-bit entries, each with its tag. */
} ProtoList;

/* Adds `field`, which was just consumed from `rest`, and may consume the following fields of its
 * number. `file` is the mapping that contains the message, or NULL. */
void proto_list_add(Arena *arena, ProtoList *list, const Mapping *file, const ProtoField *field,
                    Str *rest);

/* Returns `list` as a constant. 32-bit and 64-bit floats and their complex types are stored
 * directly. For other types a varint holds the bits of one element, or one byte of packed elements.
 * A long list is decoded lazily. */
Constant *proto_list_to_constant(Arena *arena, ProtoList *list, const Mapping *file, ElemType elem);

#endif
