/* Separates a file's metadata from its weights without the schema: a long field is traversed for as
 * long as it parses as a message. A wrong guess only costs memory. */
#include "codecs/protobuf.h"

enum { MAX_DEPTH = 16, MAX_HEADER_BYTES = 20, MAX_CONSECUTIVE_SCALARS = 64 };

typedef struct Walk {
    Context *cx;
    const Mapping *file;
    Str message;
    int depth;
} Walk;

static void walk_message(void *data)
{
    Walk *walk = data;
    const char *retained_end = walk->message.data;
    for (int scalar_count = 0; scalar_count < MAX_CONSECUTIVE_SCALARS;) {
        const char *start = walk->message.data;
        if (retained_end < start + MIN(walk->message.size, MAX_HEADER_BYTES))
            retained_end =
                load_metadata_pages(walk->file, start, MIN(walk->message.size, MAX_HEADER_BYTES));
        ProtoField field;
        if (!proto_next(walk->cx, &walk->message, &field))
            return;
        scalar_count = field.wire == WIRE_BYTES ? 0 : scalar_count + 1;
        if (field.bytes.size > SMALL_DATA_BYTES && walk->depth < MAX_DEPTH)
            call_protected(walk->cx, walk_message,
                           &(Walk){walk->cx, walk->file, field.bytes, walk->depth + 1});
        else if (field.bytes.size <= SMALL_DATA_BYTES && retained_end < walk->message.data)
            retained_end = load_metadata_pages(walk->file, start, field.encoded.size);
    }
}

const Mapping *proto_map_metadata(Arena *arena, const Mapping *file)
{
    const Mapping *metadata = map_metadata(arena, file);
    if (metadata != file)
        call_protected(arena->cx, walk_message, &(Walk){arena->cx, metadata, metadata->bytes});
    return metadata;
}
