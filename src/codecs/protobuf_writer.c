#include "codecs/protobuf_writer.h"

enum {
    MAX_VARINT_BYTES = 10,
    /* Below this, copying a constant costs less than tracking it. */
    MIN_SPLICE_BYTES = 256
};

static size_t encode_varint(char *to, uint64_t number)
{
    size_t size = 0;
    for (; number >= 0x80; number >>= 7)
        to[size++] = (char)(number | 0x80);
    to[size++] = (char)number;
    return size;
}

static size_t encode_tag(char *to, uint32_t field, WireType wire)
{
    return encode_varint(to, (uint64_t)field << 3 | wire);
}

/* Writes a tag and the value or length that follows it. */
static void put_header(ProtoWriter *writer, uint32_t field, WireType wire, uint64_t number)
{
    char header[2 * MAX_VARINT_BYTES];
    size_t size = encode_tag(header, field, wire);
    size += encode_varint(header + size, number);
    proto_put_raw(writer, (Str){header, size});
}

ProtoWriter proto_writer_new(Arena *arena)
{
    return (ProtoWriter){.arena = arena, .metadata = {.cx = arena->cx}};
}

uint64_t proto_get_size(const ProtoWriter *writer)
{
    return writer->metadata.size + writer->spliced_bytes;
}

Str proto_finish(ProtoWriter *writer)
{
    assert(!writer->splices.count);
    Str bytes = str_copy(writer->arena, buffer_get_str(&writer->metadata));
    buffer_release(&writer->metadata);
    return bytes;
}

void proto_put_raw(ProtoWriter *writer, Str fields)
{
    buffer_append(&writer->metadata, fields);
}

void proto_put_int(ProtoWriter *writer, uint32_t field, int64_t number)
{
    put_header(writer, field, WIRE_VARINT, (uint64_t)number);
}

void proto_put_float(ProtoWriter *writer, uint32_t field, float number)
{
    char bytes[MAX_VARINT_BYTES + sizeof number];
    size_t size = encode_tag(bytes, field, WIRE_FIXED32);
    memcpy(bytes + size, &number, sizeof number);
    proto_put_raw(writer, (Str){bytes, size + sizeof number});
}

void proto_put_bytes(ProtoWriter *writer, uint32_t field, Str bytes)
{
    put_header(writer, field, WIRE_BYTES, bytes.size);
    proto_put_raw(writer, bytes);
}

void proto_splice(ProtoWriter *writer, Constant *constant)
{
    PUSH(writer->arena, writer->splices, (Splice){writer->metadata.size, constant});
    writer->spliced_bytes += constant_get_bytes(constant);
}

void proto_put_constant(ProtoWriter *writer, uint32_t field, Constant *constant)
{
    size_t size = constant_get_bytes(constant);
    put_header(writer, field, WIRE_BYTES, size);
    if (size >= MIN_SPLICE_BYTES)
        proto_splice(writer, constant);
    else if (size)
        proto_put_raw(writer, (Str){constant_load(constant), size});
}

/* Most messages are short, so this reserves one byte for the length. proto_end() moves the content
 * if it needs more. */
ProtoMark proto_begin(ProtoWriter *writer, uint32_t field)
{
    put_header(writer, field, WIRE_BYTES, 0);
    return (ProtoMark){writer->metadata.size, writer->spliced_bytes};
}

void proto_end(ProtoWriter *writer, ProtoMark mark)
{
    size_t content_size = writer->metadata.size - mark.position;
    char length[MAX_VARINT_BYTES];
    size_t extra =
        encode_varint(length, content_size + writer->spliced_bytes - mark.spliced_bytes) - 1;
    if (extra) {
        buffer_extend(&writer->metadata, extra);
        char *start = writer->metadata.data + mark.position;
        memmove(start + extra, start, content_size);
        Splice *splices = writer->splices.items;
        for (size_t i = writer->splices.count; i > 0 && splices[i - 1].position >= mark.position;
             i--)
            splices[i - 1].position += extra;
    }
    memcpy(writer->metadata.data + mark.position - 1, length, extra + 1);
}
