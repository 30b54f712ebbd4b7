#include "base/path.h"

#include <errno.h>
#include <stdlib.h>

#include "platform/file.h"

/* Returns the directory of `path`, which is empty or ends in a slash. */
static Str path_get_directory(const char *path)
{
    const char *slash = strrchr(path, '/');
    return (Str){path, slash ? (size_t)(slash + 1 - path) : 0};
}

Str path_get_name(const char *path)
{
    size_t end = strlen(path);
    while (end && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start && path[start - 1] != '/')
        start--;
    return (Str){path + start, end - start};
}

bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && str_is_equal_ignoring_case(str_from(dot), str_from(extension));
}

const char *path_join(Arena *arena, const char *directory, Str name)
{
    const char *slash = str_ends_with(str_from(directory), "/") ? "" : "/";
    return str_format(arena, "%s%s" STR_FMT, directory, slash, STR_ARG(name)).data;
}

const char *path_join_sibling(Arena *arena, const char *path, Str name)
{
    return str_format(arena, STR_FMT STR_FMT, STR_ARG(path_get_directory(path)), STR_ARG(name))
        .data;
}

bool is_directory(const char *path)
{
    FileStatus status;
    return os_get_status(path, &status) && status.type == FILE_DIRECTORY;
}

bool path_exists(const char *path)
{
    return os_get_status(path, &(FileStatus){0});
}

static int compare_names(const void *a, const void *b)
{
    return str_compare(*(const Str *)a, *(const Str *)b);
}

static void close_directory(void *data)
{
    DirectoryReader **directory = data;
    if (*directory)
        os_close_directory(*directory);
    *directory = NULL;
}

Strs list_directory(Arena *arena, const char *path)
{
    DirectoryReader **directory = NEW(arena, DirectoryReader *);
    defer(arena->cx, close_directory, directory);
    if (!(*directory = os_open_directory(path)))
        fail(arena->cx, NF_IO, "cannot read %s: %s", path, strerror(errno));
    Strs names = {0};
    for (const char *entry; (entry = os_read_directory(*directory));)
        if (entry[0] != '.')
            PUSH(arena, names, str_copy(arena, str_from(entry)));
    close_directory(directory);
    if (names.count)
        qsort(names.items, names.count, sizeof *names.items, compare_names);
    return names;
}
