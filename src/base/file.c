/* Files that are read through a mapping. */
#include "base/file.h"

#include <errno.h>

#include "platform/memory.h"

enum {
    /* A smaller file is prefaulted and closed. */
    SMALL_FILE_BYTES = 1 << 20,
    /* A smaller file may become fully resident. */
    LARGE_FILE_BYTES = 8 << 20,
    /* The maximum size that one page fault maps. */
    MAX_FOLIO_BYTES = 2 << 20,
};

static void release_mapping(void *data)
{
    Mapping *mapping = data;
    if (mapping->bytes.size > 0)
        os_unmap(mapping->bytes.data, mapping->bytes.size);
    if (mapping->file != NO_FILE && !mapping->parent)
        os_close(mapping->file);
}

static _Noreturn void fail_to_read(Context *cx, const char *path, const char *cause)
{
    fail(cx, NF_IO, "cannot read %s: %s", path, cause);
}

const Mapping *map_file(Arena *arena, const char *path)
{
    Context *cx = arena->cx;
    Mapping *mapping = NEW(arena, Mapping);
    *mapping = (Mapping){STR(""), str_copy(arena, str_from(path)).data, .file = NO_FILE};
    defer(cx, release_mapping, mapping);

    mapping->file = os_open_for_reading(path);
    FileStatus status;
    if (mapping->file == NO_FILE || !os_get_handle_status(mapping->file, &status))
        fail_to_read(cx, path, strerror(errno));
    if (status.type != FILE_REGULAR)
        fail_to_read(cx, path,
                     status.type == FILE_DIRECTORY ? "it is a directory" : "not a regular file");
    mapping->id = status.id;
    mapping->modified_ns = status.modified_ns;

    size_t size = (size_t)status.size;
    if (size > 0) {
        const char *bytes = os_map_file(
            mapping->file, size, size < SMALL_FILE_BYTES ? MAPPING_PREFAULTED : MAPPING_ON_DEMAND);
        if (!bytes)
            fail_to_read(cx, path, strerror(errno));
        mapping->bytes = (Str){bytes, size};
    }
    /* A model may have one file per tensor. */
    if (size < SMALL_FILE_BYTES || os_is_near_handle_limit(mapping->file)) {
        os_close(mapping->file);
        mapping->file = NO_FILE;
    }
    return mapping;
}

const Mapping *map_memory(Arena *arena, Str bytes)
{
    Mapping *mapping = NEW(arena, Mapping);
    *mapping = (Mapping){.bytes = bytes, .file = NO_FILE};
    return mapping;
}

const Mapping *mapping_if_contains(const Mapping *mapping, const char *byte)
{
    bool holds = mapping && (uintptr_t)byte - (uintptr_t)mapping->bytes.data < mapping->bytes.size;
    return holds ? mapping : NULL;
}

static bool get_mapped_file_status(const Mapping *mapping, const char *path, FileStatus *status)
{
    return mapping->path && os_get_status(path, status) &&
           file_id_is_equal(status->id, mapping->id);
}

bool is_mapped_file(const Mapping *mapping, const char *path)
{
    return get_mapped_file_status(mapping, path, &(FileStatus){0});
}

bool mappings_contain(const Mappings *mappings, const char *path)
{
    FileStatus status;
    if (os_get_status(path, &status))
        FOR_EACH (mapping, *mappings)
            if ((*mapping)->path && file_id_is_equal((*mapping)->id, status.id))
                return true;
    return false;
}

/* The mapping of a file that was replaced or removed keeps its old content. */
void require_unchanged(Context *cx, const Mapping *mapping)
{
    FileStatus status;
    if (get_mapped_file_status(mapping, mapping->path, &status) &&
        (status.size != mapping->bytes.size || status.modified_ns != mapping->modified_ns))
        fail_to_read(cx, mapping->path, "it changed while it was being read");
}

static bool is_large_file(const Mapping *mapping)
{
    return mapping->file != NO_FILE && mapping->bytes.size >= LARGE_FILE_BYTES;
}

const Mapping *map_metadata(Arena *arena, const Mapping *file)
{
    if (!is_large_file(file))
        return file;
    Mapping *metadata = NEW(arena, Mapping);
    *metadata = (Mapping){.file = NO_FILE, .parent = file};
    defer(arena->cx, release_mapping, metadata);
    const char *bytes = os_map_file(file->file, file->bytes.size, MAPPING_COPY_ON_WRITE);
    if (!bytes)
        return file;
    *metadata = (Mapping){{bytes, file->bytes.size}, .file = file->file, .parent = file};
    return metadata;
}

const char *load_metadata_pages(const Mapping *metadata, const char *start, size_t size)
{
    size_t page = os_get_page_size(), lead = (uintptr_t)start % page;
    if (metadata->parent)
        os_copy_pages(start - lead, lead + size);
    return start - lead + (lead + size + page - 1) / page * page;
}

const Mapping *select_backing_store(Arena *arena, const Mapping *mapping, Str *bytes)
{
    if (!mapping || !is_large_file(mapping))
        return mapping;
    if (bytes->size > SMALL_DATA_BYTES) {
        const Mapping *parent = mapping->parent ? mapping->parent : mapping;
        bytes->data = parent->bytes.data + (bytes->data - mapping->bytes.data);
        return parent;
    }
    if (!mapping->parent) {
        char *copy = arena_alloc(arena, bytes->size, 1);
        read_unmapped(mapping, copy, bytes->data, bytes->size);
        bytes->data = copy;
    }
    return NULL;
}

void release_pages(const Mapping *mapping, const void *start, size_t size)
{
    if (!mapping->path || mapping->bytes.size < SMALL_FILE_BYTES)
        return;
    size_t offset = (size_t)((const char *)start - mapping->bytes.data);
    size_t first = offset - offset % MAX_FOLIO_BYTES;
    size_t end = (offset + size + MAX_FOLIO_BYTES - 1) / MAX_FOLIO_BYTES * MAX_FOLIO_BYTES;
    os_release_pages(mapping->bytes.data + first, MIN(end, mapping->bytes.size) - first);
}

void read_unmapped(const Mapping *mapping, void *to, const void *start, size_t size)
{
    bool is_open = mapping && mapping->file != NO_FILE;
    if (is_open &&
        os_read_at(mapping->file, (uint64_t)((const char *)start - mapping->bytes.data), to, size))
        return;
    memcpy(to, start, size);
    if (mapping)
        release_pages(mapping, start, size);
}
