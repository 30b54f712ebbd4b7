/* The ZIP central directory. Entries are not decompressed, and ZIP64 is not supported.
 *
 * The directory holds absolute file offsets, so they must be adjusted when an archive moves. */
#ifndef NETFOLD_CODECS_ZIP_H
#define NETFOLD_CODECS_ZIP_H

#include "base/str.h"

typedef struct ZipEntry {
    Str name;
    Str content; /* Its data is NULL if the entry is compressed or out of bounds. */
} ZipEntry;

typedef ARRAY(ZipEntry) ZipEntries;

/* Returns whether `file` starts with the header of an entry. */
bool zip_has_signature(Str file);

/* Returns a copy of the archive that follows other data in `file`, with offsets relative to its
 * start, or an empty string if there is none. Fails with NF_INVALID if its offsets are corrupt. */
Str zip_extract_trailing(Arena *arena, Str file);

/* Returns the entries of `archive`, which they borrow. There are none without a valid directory. */
ZipEntries zip_list_entries(Arena *arena, Str archive);

/* Appends `archive` to `out`, with its offsets adjusted for the file position `position`. */
void zip_append_archive(Buffer *out, Str archive, uint64_t position);

#endif
