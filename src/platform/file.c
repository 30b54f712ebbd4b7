#include "platform/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/vfs.h>
#endif
#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

_Static_assert(PATH_MAX <= MAX_PATH_BYTES, "realpath() writes up to PATH_MAX bytes");

enum { DEFAULT_FILE_MODE = 0666, PRIVATE_FILE_MODE = 0600, DEFAULT_DIRECTORY_MODE = 0777 };

static bool convert_status(int result, const struct stat *native, FileStatus *status)
{
    if (result != 0)
        return false;
    *status = (FileStatus){
        .type = S_ISREG(native->st_mode)   ? FILE_REGULAR
                : S_ISDIR(native->st_mode) ? FILE_DIRECTORY
                : S_ISLNK(native->st_mode) ? FILE_SYMLINK
                                           : FILE_SPECIAL,
        .id = {(uint64_t)native->st_dev, native->st_ino},
        .size = (uint64_t)native->st_size,
        .modified_ns =
            (uint64_t)native->st_mtim.tv_sec * 1000000000 + (uint64_t)native->st_mtim.tv_nsec,
        .link_count = native->st_nlink,
        .permissions = native->st_mode & (S_IRWXU | S_IRWXG | S_IRWXO),
        .owner = native->st_uid,
        .group = native->st_gid,
    };
    return true;
}

bool os_get_status(const char *path, FileStatus *status)
{
    struct stat native;
    return convert_status(stat(path, &native), &native, status);
}

bool os_get_entry_status(const char *path, FileStatus *status)
{
    struct stat native;
    return convert_status(lstat(path, &native), &native, status);
}

bool os_get_handle_status(FileHandle file, FileStatus *status)
{
    struct stat native;
    return convert_status(fstat(file, &native), &native, status);
}

bool os_is_readable(const char *path)
{
    return access(path, R_OK) == 0;
}

bool os_is_writable(const char *path)
{
    return access(path, W_OK) == 0;
}

bool os_resolve_path(const char *path, char resolved[MAX_PATH_BYTES])
{
    return realpath(path, resolved) != NULL;
}

bool os_read_symlink(const char *path, char target[MAX_PATH_BYTES])
{
    ssize_t length = readlink(path, target, MAX_PATH_BYTES - 1);
    if (length >= 0)
        target[length] = '\0';
    return length >= 0;
}

bool os_rename(const char *from, const char *to)
{
    return rename(from, to) == 0;
}

bool os_link(const char *from, const char *to)
{
    return linkat(AT_FDCWD, from, AT_FDCWD, to, AT_SYMLINK_FOLLOW) == 0;
}

bool os_remove_file(const char *path)
{
    return unlink(path) == 0;
}

bool os_create_directory(const char *path)
{
    return mkdir(path, DEFAULT_DIRECTORY_MODE) == 0;
}

bool os_remove_directory(const char *path)
{
    return rmdir(path) == 0;
}

DirectoryReader *os_open_directory(const char *path)
{
    return (DirectoryReader *)opendir(path);
}

const char *os_read_directory(DirectoryReader *reader)
{
    const struct dirent *entry = readdir((DIR *)reader);
    return entry ? entry->d_name : NULL;
}

void os_close_directory(DirectoryReader *reader)
{
    closedir((DIR *)reader);
}

FileHandle os_open_for_reading(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

FileHandle os_create_file(const char *path, bool is_private)
{
    return open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                is_private ? PRIVATE_FILE_MODE : DEFAULT_FILE_MODE);
}

FileHandle os_create_anonymous_file(const char *directory, char path[ANONYMOUS_PATH_BYTES])
{
#ifdef O_TMPFILE
    if (access("/proc/self/fd", X_OK) != 0)
        return NO_FILE;
    FileHandle file = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, DEFAULT_FILE_MODE);
    snprintf(path, ANONYMOUS_PATH_BYTES, "/proc/self/fd/%d", file);
    return file;
#else
    (void)directory, (void)path;
    errno = ENOTSUP;
    return NO_FILE;
#endif
}

/* Returns what `reference` allows a file of `group`. Another group has the rights of other users.
 */
static mode_t get_allowed_permissions(const FileStatus *reference, uint32_t group)
{
    enum { GROUP_SHIFT = 3 };
    mode_t allowed = reference->permissions;
    return group == reference->group ? allowed
                                     : allowed & (~(mode_t)S_IRWXG | allowed << GROUP_SHIFT);
}

void os_copy_permissions(FileHandle file, const FileStatus *reference)
{
    bool has_group = fchown(file, reference->owner, reference->group) == 0 ||
                     fchown(file, (uid_t)-1, reference->group) == 0;
    fchmod(file,
           get_allowed_permissions(reference, has_group ? reference->group : ~reference->group));
}

void os_restrict_permissions(FileHandle file, const FileStatus *reference)
{
    FileStatus status;
    if (os_get_handle_status(file, &status))
        fchmod(file,
               status.permissions & (S_IRWXU | get_allowed_permissions(reference, status.group)));
}

bool os_allocate(FileHandle file, uint64_t size)
{
#ifdef __linux__
    /* Reserving detects a full disk early, makes writes cheaper, and avoids the flush that ext4
     * starts when a file with unallocated blocks replaces another. */
    if (size == 0 || fallocate(file, 0, 0, (off_t)size) == 0)
        return true;
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
        return false;
#endif
    return ftruncate(file, (off_t)size) == 0;
}

bool os_read_at(FileHandle file, uint64_t offset, void *bytes, size_t size)
{
    return pread(file, bytes, size, (off_t)offset) == (ssize_t)size;
}

bool os_write_at(FileHandle file, uint64_t offset, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written =
            pwrite(file, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (written == 0)
            errno = ENOSPC;
        if (written > 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

#ifdef __linux__
size_t os_copy_range(FileHandle source, uint64_t source_offset, FileHandle destination,
                     uint64_t destination_offset, size_t size)
{
    off_t from = (off_t)source_offset, to = (off_t)destination_offset;
    size_t done = 0;
    while (done < size) {
        ssize_t copied = copy_file_range(source, &from, destination, &to, size - done, 0);
        if (copied <= 0)
            break;
        done += (size_t)copied;
    }
    return done;
}

bool os_can_share_blocks(FileHandle destination)
{
    enum { EXT4_MAGIC = 0xef53 };
    struct statfs system;
    return fstatfs(destination, &system) == 0 && system.f_type != EXT4_MAGIC;
}
#else
size_t os_copy_range(FileHandle source, uint64_t source_offset, FileHandle destination,
                     uint64_t destination_offset, size_t size)
{
    (void)source, (void)source_offset, (void)destination, (void)destination_offset, (void)size;
    return 0;
}

bool os_can_share_blocks(FileHandle destination)
{
    (void)destination;
    return false;
}
#endif

bool os_flush(FileHandle file)
{
    /* EINVAL: the file system has nothing to flush. */
    return fsync(file) == 0 || errno == EINVAL;
}

bool os_try_lock(FileHandle file)
{
    return flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool os_is_near_handle_limit(FileHandle file)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)file >= limit.rlim_cur / 2;
}

bool os_close(FileHandle file)
{
    return close(file) == 0;
}
