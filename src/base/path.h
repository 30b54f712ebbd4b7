/* File paths and directory listings. */
#ifndef NETFOLD_BASE_PATH_H
#define NETFOLD_BASE_PATH_H

#include "base/str.h"

/* Returns the last component of `path`, without trailing slashes. */
Str path_get_name(const char *path);

/* Returns whether `path` has `extension`, which includes its dot, ignoring case. */
bool has_extension(const char *path, const char *extension);

/* Return the path of `name` in `directory`, and in the directory that contains `path`. */
const char *path_join(Arena *arena, const char *directory, Str name);
const char *path_join_sibling(Arena *arena, const char *path, Str name);

/* Return whether `path` resolves to a directory, and whether it resolves to any file. */
bool is_directory(const char *path);
bool path_exists(const char *path);

/* Returns the sorted names in a directory, except those that start with a dot. Fails with NF_IO. */
Strs list_directory(Arena *arena, const char *path);

#endif
