/* The storage from which a model is read, before its format is known. */
#ifndef NETFOLD_FORMATS_CONTAINER_H
#define NETFOLD_FORMATS_CONTAINER_H

#include "base/file.h"

typedef enum ContainerKind { CONTAINER_FILE, CONTAINER_DIRECTORY, CONTAINER_ZIP } ContainerKind;

typedef struct Container {
    ContainerKind kind;
    const char *path;    /* NULL for a model in memory. */
    const Mapping *file; /* NULL for a directory. */
} Container;

/* Opens the file, directory or ZIP archive at `path`. Fails with NF_IO. */
Container container_open(Arena *arena, const char *path);

/* Returns the container whose bytes are those of `file`. `path` can be NULL. */
Container container_from_mapping(const char *path, const Mapping *file);

/* Returns the bytes of a plain file, and an empty string for the other kinds. */
Str container_get_bytes(const Container *container);

/* Returns whether `container` is a directory that has an entry `name`. */
bool container_has_entry(const Container *container, const char *name);

#endif
