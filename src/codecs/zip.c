#include "codecs/zip.h"

/* Sizes and field offsets of the directory's end record, and of one directory entry. */
enum { END_SIZE = 22, END_ENTRIES = 10, END_LENGTH = 12, END_OFFSET = 16, END_COMMENT = 20 };
enum {
    ENTRY_SIZE = 46,
    ENTRY_METHOD = 10,
    ENTRY_DATA_SIZE = 20,
    ENTRY_LENGTHS = 28,
    ENTRY_OFFSET = 42
};

/* The size and a field offset of the local header that precedes an entry's content. */
enum { HEADER_SIZE = 30, HEADER_LENGTHS = 26 };

static uint32_t read_le(const char *bytes, size_t size)
{
    uint32_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

/* Returns the position of the end record, or 0. */
static size_t find_end_record(Str file)
{
    for (size_t comment = 0; comment <= UINT16_MAX && comment + END_SIZE < file.size; comment++) {
        const char *end = file.data + file.size - END_SIZE - comment;
        if (memcmp(end, "PK\5\6", 4) == 0 && read_le(end + END_COMMENT, 2) == comment)
            return (size_t)(end - file.data);
    }
    return 0;
}

typedef ARRAY(size_t) Positions;

/* Returns the positions of all offset fields, first that of the directory, or none if there is no
 * archive. */
static Positions find_offsets(Arena *arena, Str file, size_t *directory)
{
    Positions offsets = {0};
    size_t end = find_end_record(file);
    if (!end || read_le(file.data + end + END_LENGTH, 4) > end)
        return offsets;
    size_t position = *directory = end - read_le(file.data + end + END_LENGTH, 4);
    PUSH(arena, offsets, end + END_OFFSET);
    for (uint32_t remaining = read_le(file.data + end + END_ENTRIES, 2); remaining; remaining--) {
        if (position + ENTRY_SIZE > end || memcmp(file.data + position, "PK\1\2", 4) != 0)
            return (Positions){0};
        PUSH(arena, offsets, position + ENTRY_OFFSET);
        const char *lengths = file.data + position + ENTRY_LENGTHS;
        position +=
            ENTRY_SIZE + read_le(lengths, 2) + read_le(lengths + 2, 2) + read_le(lengths + 4, 2);
    }
    return offsets;
}

static void shift_offset(char *field, int64_t delta)
{
    uint32_t moved = (uint32_t)(read_le(field, 4) + delta);
    memcpy(field, &moved, sizeof moved);
}

bool zip_has_signature(Str file)
{
    return str_starts_with(file, "PK\3\4");
}

Str zip_extract_trailing(Arena *arena, Str file)
{
    size_t directory;
    Positions offsets = find_offsets(arena, file, &directory);
    if (offsets.count < 2)
        return (Str){0};
    uint32_t directory_offset = read_le(file.data + offsets.items[0], 4), first = directory_offset;
    FOR_EACH (position, offsets)
        first = MIN(first, read_le(file.data + *position, 4));
    REQUIRE(arena->cx, directory_offset - first <= directory,
            "the appended ZIP archive is damaged: its entries take %u bytes, but only %zu precede "
            "its directory",
            directory_offset - first, directory);
    size_t start = directory - (directory_offset - first);
    char *copy = arena_copy(arena, file.data + start, file.size - start, 1);
    FOR_EACH (position, offsets)
        shift_offset(copy + *position - start, -(int64_t)first);
    return (Str){copy, file.size - start};
}

/* `entry` points into the directory of `archive`. */
static ZipEntry read_entry(Str archive, const char *entry)
{
    size_t name_size = read_le(entry + ENTRY_LENGTHS, 2);
    size_t remaining = (size_t)(archive.data + archive.size - entry) - ENTRY_SIZE;
    ZipEntry file = {{entry + ENTRY_SIZE, MIN(name_size, remaining)}};
    uint64_t header = read_le(entry + ENTRY_OFFSET, 4);
    if (read_le(entry + ENTRY_METHOD, 2) != 0 || header + HEADER_SIZE > archive.size)
        return file;
    const char *lengths = archive.data + header + HEADER_LENGTHS;
    uint64_t start = header + HEADER_SIZE + read_le(lengths, 2) + read_le(lengths + 2, 2);
    size_t size = read_le(entry + ENTRY_DATA_SIZE, 4);
    return start + size > archive.size ? file : (ZipEntry){file.name, {archive.data + start, size}};
}

ZipEntries zip_list_entries(Arena *arena, Str archive)
{
    ZipEntries entries = {0};
    size_t directory;
    Positions offsets = find_offsets(arena, archive, &directory);
    for (size_t i = 1; i < offsets.count; i++)
        PUSH(arena, entries, read_entry(archive, archive.data + offsets.items[i] - ENTRY_OFFSET));
    return entries;
}

void zip_append_archive(Buffer *out, Str archive, uint64_t position)
{
    Arena scratch = {.cx = out->cx};
    size_t directory, start = out->size;
    Positions offsets = find_offsets(&scratch, archive, &directory);
    buffer_append(out, archive);
    /* Past 4 GB the positions stay relative, which readers of self-extracting archives accept. */
    if (position + archive.size < UINT32_MAX)
        FOR_EACH (field, offsets)
            shift_offset(out->data + start + *field, (int64_t)position);
    arena_release(&scratch);
}
