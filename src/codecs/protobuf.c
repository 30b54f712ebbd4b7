#include "codecs/protobuf.h"

enum { MAX_FIELD_NUMBER = (1 << 29) - 1 };

static Str take_bytes(Context *cx, Str *message, uint64_t size)
{
    REQUIRE(cx, size <= message->size,
            "the file is truncated or damaged: a field needs %llu bytes, but %zu are left",
            (unsigned long long)size, message->size);
    Str taken = {message->data, size};
    *message = (Str){message->data + size, message->size - size};
    return taken;
}

uint64_t proto_read_varint(Context *cx, Str *bytes)
{
    uint64_t number = 0;
    for (size_t i = 0; i < MIN(bytes->size, 10); i++) {
        uint8_t byte = (uint8_t)bytes->data[i];
        number |= (uint64_t)(byte & 0x7f) << (7 * i);
        if (byte < 0x80) {
            *bytes = (Str){bytes->data + i + 1, bytes->size - i - 1};
            return number;
        }
    }
    fail(cx, NF_INVALID, "the file is truncated or damaged: a varint does not end within %zu bytes",
         MIN(bytes->size, (size_t)10));
}

bool proto_next(Context *cx, Str *message, ProtoField *field)
{
    if (!message->size)
        return false;
    const char *start = message->data;
    uint64_t tag = proto_read_varint(cx, message);
    REQUIRE(cx, tag >> 3 >= 1 && tag >> 3 <= MAX_FIELD_NUMBER,
            "the file is damaged: field number %llu is outside [1, %d]",
            (unsigned long long)(tag >> 3), MAX_FIELD_NUMBER);
    *field = (ProtoField){.number = (uint32_t)(tag >> 3), .wire = (WireType)(tag & 7)};
    switch (field->wire) {
    case WIRE_VARINT:
        field->bytes.data = message->data;
        field->scalar = proto_read_varint(cx, message);
        field->bytes.size = (size_t)(message->data - field->bytes.data);
        break;
    case WIRE_BYTES:
        field->bytes = take_bytes(cx, message, proto_read_varint(cx, message));
        break;
    case WIRE_FIXED32:
    case WIRE_FIXED64:
        field->bytes = take_bytes(cx, message, field->wire == WIRE_FIXED32 ? 4 : 8);
        memcpy(&field->scalar, field->bytes.data, field->bytes.size);
        break;
    default:
        fail(cx, NF_INVALID, "the file is damaged: field %u has the invalid wire type %d",
             field->number, (int)field->wire);
    }
    field->encoded = (Str){start, (size_t)(message->data - start)};
    return true;
}

bool proto_next_numbered(Context *cx, Str *message, uint32_t number, ProtoField *field)
{
    while (proto_next(cx, message, field))
        if (field->number == number)
            return true;
    return false;
}

ProtoField proto_find(Context *cx, Str message, uint32_t number)
{
    ProtoField found = {0};
    for (ProtoField field; proto_next(cx, &message, &field);)
        if (field.number == number)
            found = field;
    return found;
}

Str proto_get_bytes(Context *cx, Str message, uint32_t number)
{
    return proto_find(cx, message, number).bytes;
}

Ints proto_get_ints(Arena *arena, Str message, uint32_t number)
{
    ARRAY(int64_t) numbers = {0};
    for (ProtoField run; proto_next_numbered(arena->cx, &message, number, &run);)
        while (run.bytes.size)
            PUSH(arena, numbers, (int64_t)proto_read_varint(arena->cx, &run.bytes));
    REQUIRE(arena->cx, numbers.count <= INT32_MAX,
            "repeated field %u has %zu values, more than the limit of %d", number, numbers.count,
            INT32_MAX);
    return (Ints){numbers.items, (int)numbers.count};
}

float proto_get_float(const ProtoField *field)
{
    uint32_t bits = (uint32_t)field->scalar;
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

void byte_run_append(Arena *arena, ByteRun *run, Str bytes)
{
    size_t size = run->bytes.size + bytes.size;
    if (!run->bytes.size) {
        run->bytes = bytes;
        return;
    }
    if (!bytes.size || (!run->capacity && run->bytes.data + run->bytes.size == bytes.data)) {
        run->bytes.size = size;
        return;
    }
    if (size > run->capacity) {
        run->capacity = 2 * size;
        run->bytes.data =
            memcpy(arena_alloc(arena, run->capacity, 1), run->bytes.data, run->bytes.size);
    }
    memcpy((char *)run->bytes.data + run->bytes.size, bytes.data, bytes.size);
    run->bytes.size = size;
}
