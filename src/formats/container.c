#include "formats/container.h"

#include <stdio.h>

#include "base/path.h"
#include "codecs/zip.h"

Container container_open(Arena *arena, const char *path)
{
    if (is_directory(path))
        return (Container){CONTAINER_DIRECTORY, path};
    return container_from_mapping(path, map_file(arena, path));
}

Container container_from_mapping(const char *path, const Mapping *file)
{
    return (Container){zip_has_signature(file->bytes) ? CONTAINER_ZIP : CONTAINER_FILE, path, file};
}

Str container_get_bytes(const Container *container)
{
    return container->kind == CONTAINER_FILE ? container->file->bytes : STR("");
}

bool container_has_entry(const Container *container, const char *name)
{
    char path[MAX_PATH_BYTES];
    return container->kind == CONTAINER_DIRECTORY &&
           snprintf(path, sizeof path, "%s/%s", container->path, name) < MAX_PATH_BYTES &&
           path_exists(path);
}
