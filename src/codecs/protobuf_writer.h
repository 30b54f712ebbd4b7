/* Writing the protobuf wire format. Large constants are not copied: the result is the metadata
 * bytes and a list of splices, for write_spliced(). */
#ifndef NETFOLD_CODECS_PROTOBUF_WRITER_H
#define NETFOLD_CODECS_PROTOBUF_WRITER_H

#include "codecs/protobuf.h"
#include "ir/constant.h"

typedef struct ProtoWriter {
    Arena *arena;
    Buffer metadata;
    ARRAY(Splice) splices;
    uint64_t spliced_bytes;
} ProtoWriter;

/* The start of an unfinished nested message. */
typedef struct ProtoMark {
    size_t position;
    uint64_t spliced_bytes;
} ProtoMark;

/* Returns an empty writer that allocates from `arena`. */
ProtoWriter proto_writer_new(Arena *arena);

/* Returns the number of bytes written, including splices. */
uint64_t proto_get_size(const ProtoWriter *writer);

/* Ends a writer that has no splices, and returns its bytes, which live in its arena. */
Str proto_finish(ProtoWriter *writer);

/* These append one field with the number `field`. A large constant is spliced, not copied. */
void proto_put_int(ProtoWriter *writer, uint32_t field, int64_t number);
void proto_put_float(ProtoWriter *writer, uint32_t field, float number);
void proto_put_bytes(ProtoWriter *writer, uint32_t field, Str bytes);
void proto_put_constant(ProtoWriter *writer, uint32_t field, Constant *constant);

/* Appends fields that are already encoded. */
void proto_put_raw(ProtoWriter *writer, Str fields);

/* Appends the bytes of `constant` without a tag or a length. */
void proto_splice(ProtoWriter *writer, Constant *constant);

/* The fields written between these two calls form a nested message. */
ProtoMark proto_begin(ProtoWriter *writer, uint32_t field);
void proto_end(ProtoWriter *writer, ProtoMark mark);

#endif
