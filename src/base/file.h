/* Files that are read through a memory mapping. */
#ifndef NETFOLD_BASE_FILE_H
#define NETFOLD_BASE_FILE_H

#include "base/str.h"
#include "platform/file.h"

/* A mapping lives as long as its context. `path` is NULL for the caller's memory. `file` is NO_FILE
 * for such memory and for a file that is not kept open. */
typedef struct Mapping {
    Str bytes;
    const char *path;
    FileHandle file;
    FileId id;
    uint64_t modified_ns;
    const struct Mapping *parent; /* The mapping through which a metadata mapping reads weights. */
} Mapping;

typedef ARRAY(const Mapping *) Mappings;

/* Maps the file at `path`. Fails with NF_IO unless it is a readable regular file. */
const Mapping *map_file(Arena *arena, const char *path);

/* Returns a mapping that borrows `bytes`. */
const Mapping *map_memory(Arena *arena, Str bytes);

/* Returns `mapping`, which may be NULL, if it contains `byte`, else NULL. */
const Mapping *mapping_if_contains(const Mapping *mapping, const char *byte);

/* Returns whether `path` resolves to the mapped file. */
bool is_mapped_file(const Mapping *mapping, const char *path);

/* Returns whether `path` resolves to any of the mapped files. */
bool mappings_contain(const Mappings *mappings, const char *path);

/* Fails with NF_IO if the file has been written to since it was mapped. */
void require_unchanged(Context *cx, const Mapping *mapping);

/* Returns a second mapping of `file` for parsing its metadata, or `file` itself if it is small. One
 * page fault can make megabytes resident, so parsing between the weights of a large file would load
 * them all. A reader avoids that by calling load_metadata_pages() before each access. */
const Mapping *map_metadata(Arena *arena, const Mapping *file);

/* Gives a metadata mapping a private copy of the pages of this range. Returns the end of these
 * pages. */
const char *load_metadata_pages(const Mapping *metadata, const char *start, size_t size);

/* Data up to this size counts as metadata, and stays in memory. */
enum { SMALL_DATA_BYTES = 1 << 14 };

/* Points `bytes` of `mapping` at the best place to read them: large data in the parent mapping,
 * small data in memory. Returns their mapping, or NULL for memory. */
const Mapping *select_backing_store(Arena *arena, const Mapping *mapping, Str *bytes);

/* Removes this range, and the pages that were mapped with it, from resident memory. The range stays
 * readable. */
void release_pages(const Mapping *mapping, const void *start, size_t size);

/* Copies `size` bytes at `start` without making pages of `mapping`, which may be NULL, resident.
 * Workers may call it. */
void read_unmapped(const Mapping *mapping, void *to, const void *start, size_t size);

#endif
