/* The operating system's files and directories.
 *
 * A function that returns false, NULL or NO_FILE has set errno. */
#ifndef NETFOLD_PLATFORM_FILE_H
#define NETFOLD_PLATFORM_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_PATH_BYTES = 4096 };

typedef int FileHandle;
enum { NO_FILE = -1 };

/* Identifies a file under any of its names. */
typedef struct FileId {
    uint64_t device, inode;
} FileId;

static inline bool file_id_is_equal(FileId a, FileId b)
{
    return a.device == b.device && a.inode == b.inode;
}

typedef enum { FILE_REGULAR, FILE_DIRECTORY, FILE_SYMLINK, FILE_SPECIAL } FileType;

typedef struct FileStatus {
    FileType type;
    FileId id;
    uint64_t size, modified_ns, link_count;
    uint32_t permissions, owner, group;
} FileStatus;

/* Paths */

/* Describes the file that `path` resolves to. */
bool os_get_status(const char *path, FileStatus *status);

/* Describes the directory entry at `path`, without following a symbolic link. */
bool os_get_entry_status(const char *path, FileStatus *status);

bool os_is_readable(const char *path);
bool os_is_writable(const char *path);

/* Stores the absolute path without links, or the target of one link, as a C string. */
bool os_resolve_path(const char *path, char resolved[MAX_PATH_BYTES]);
bool os_read_symlink(const char *path, char target[MAX_PATH_BYTES]);

/* Replaces `to` atomically. */
bool os_rename(const char *from, const char *to);

/* Gives the file a second name. Fails with EEXIST if `to` exists. */
bool os_link(const char *from, const char *to);
bool os_remove_file(const char *path);

/* Directories */

typedef struct DirectoryReader DirectoryReader;

bool os_create_directory(const char *path);

/* Fails unless the directory is empty. */
bool os_remove_directory(const char *path);

DirectoryReader *os_open_directory(const char *path);

/* Returns the next entry's name, valid until the next call, or NULL after the last. */
const char *os_read_directory(DirectoryReader *reader);
void os_close_directory(DirectoryReader *reader);

/* Open files */

/* Opens a file or a directory. It does not wait for the writer of a pipe. */
FileHandle os_open_for_reading(const char *path);

/* Creates a file for reading and writing. Fails with EEXIST if `path` exists. Only its owner can
 * open a private file; any other has the user's default permissions. */
FileHandle os_create_file(const char *path, bool is_private);

/* Creates a file in `directory` that has no name, and that the system deletes when the process
 * ends. Not all systems can. os_link() and os_open_for_reading() accept the stored `path`. */
enum { ANONYMOUS_PATH_BYTES = 32 };
FileHandle os_create_anonymous_file(const char *directory, char path[ANONYMOUS_PATH_BYTES]);

bool os_get_handle_status(FileHandle file, FileStatus *status);

/* Gives the file the owner, group and permissions of `reference`, as far as the user may. */
void os_copy_permissions(FileHandle file, const FileStatus *reference);

/* Takes from the file's group and from other users each permission that `reference` denies them. */
void os_restrict_permissions(FileHandle file, const FileStatus *reference);

/* Sets the file's size, and reserves its blocks where the file system can. */
bool os_allocate(FileHandle file, uint64_t size);

/* Transfer all `size` bytes, or fail. Several threads may use one handle at once. */
bool os_read_at(FileHandle file, uint64_t offset, void *bytes, size_t size);
bool os_write_at(FileHandle file, uint64_t offset, const void *bytes, size_t size);

/* Copies inside the kernel. Returns the number of bytes copied, which may be less than `size`. */
size_t os_copy_range(FileHandle source, uint64_t source_offset, FileHandle destination,
                     uint64_t destination_offset, size_t size);

/* Returns whether os_copy_range() to this file may share aligned blocks instead of copying them. */
bool os_can_share_blocks(FileHandle destination);

/* Waits until the file's content, or the directory's entries, are on the disk. */
bool os_flush(FileHandle file);

/* Takes an exclusive advisory lock until the handle is closed. Returns false only if another
 * handle holds the lock; on a file system without locks it returns true. */
bool os_try_lock(FileHandle file);

/* Returns whether the process has so many open files that this one should be closed soon. */
bool os_is_near_handle_limit(FileHandle file);

bool os_close(FileHandle file);

#endif
