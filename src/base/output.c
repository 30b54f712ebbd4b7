/* Where the system allows it, a staged file is anonymous, so that even SIGKILL leaves nothing
 * behind. Otherwise it has a temporary name in its destination directory, which the context
 * removes. */
#include "base/output.h"

#include <errno.h>
#include <stdatomic.h>

#include "base/path.h"
#include "platform/process.h"

enum { BLOCK_BYTES = 4096, MAX_SYMLINKS = 40, MAX_NAME_ATTEMPTS = 1000 };
enum { LOCK_POLL_MILLISECONDS = 2, LOCK_TIMEOUT_SECONDS = 60 };

struct Output {
    Arena *arena;
    OutputTransaction *transaction; /* NULL for an output in memory. */
    OutputAllocator allocator;
    char *memory;
    size_t size;

    const char *path;          /* As the user gave it. */
    const char *resolved_path; /* The directory entry to replace. */
    bool is_removal, replaces_file;
    FileHandle file;
    char anonymous_path[ANONYMOUS_PATH_BYTES];
    const char *temp_path; /* NULL while the file is anonymous, and once it is published. */
    const char *alias;
    bool has_alias_entry;
    atomic_int error; /* The errno of a failed write. */
};

/* A directory that the commit changes. */
typedef struct Directory {
    const char *path;
    FileId id;
    FileHandle handle; /* NO_FILE unless it is locked. */
} Directory;

struct OutputTransaction {
    Arena *arena;
    const Mappings *sources;
    ARRAY(Output *) steps;
    ARRAY(const char *) created_directories;
    ARRAY(Directory) directories;
    size_t completed_count;
    int temp_name_count;
    bool replaces_source;
};

static _Noreturn void fail_to_write(const Arena *arena, const char *path, const char *cause)
{
    fail(arena->cx, NF_IO, "cannot write %s: %s", path, cause);
}

static void require_success(const Output *output, bool succeeded)
{
    if (!succeeded)
        fail_to_write(output->arena, output->path, strerror(errno));
}

static bool close_file(FileHandle *file)
{
    bool succeeded = *file == NO_FILE || os_close(*file);
    *file = NO_FILE;
    return succeeded;
}

/* Staging */

static void unlock_directories(OutputTransaction *transaction)
{
    FOR_EACH (directory, transaction->directories)
        close_file(&directory->handle);
}

static void release_transaction(void *data)
{
    OutputTransaction *transaction = data;
    /* After a partial commit, a published file may refer to an alias. */
    bool is_partial =
        transaction->completed_count > 0 && transaction->completed_count < transaction->steps.count;
    FOR_EACH (step, transaction->steps) {
        Output *output = *step;
        close_file(&output->file);
        if (output->temp_path)
            os_remove_file(output->temp_path);
        if (output->has_alias_entry && !is_partial)
            os_remove_file(output->alias);
    }
    unlock_directories(transaction);
    FOR_EACH (path, transaction->created_directories)
        os_remove_directory(*path);
}

OutputTransaction *transaction_new(Arena *arena, const Mappings *sources)
{
    OutputTransaction *transaction = NEW(arena, OutputTransaction);
    *transaction = (OutputTransaction){arena, sources};
    defer(arena->cx, release_transaction, transaction);
    return transaction;
}

void transaction_create_directory(OutputTransaction *transaction, const char *path)
{
    if (is_directory(path))
        return;
    PUSH(transaction->arena, transaction->created_directories, path);
    if (!os_create_directory(path) && errno != EEXIST)
        fail_to_write(transaction->arena, path, strerror(errno));
}

static Output *add_step(OutputTransaction *transaction, const char *path)
{
    Arena *arena = transaction->arena;
    Output *output = NEW(arena, Output);
    output->arena = arena;
    output->transaction = transaction;
    output->path = output->resolved_path = str_copy(arena, str_from(path)).data;
    output->file = NO_FILE;
    PUSH(arena, transaction->steps, output);
    return output;
}

void transaction_remove_file(OutputTransaction *transaction, const char *path)
{
    add_step(transaction, path)->is_removal = true;
}

/* Sets `resolved_path`, whose file need not exist. Returns whether it does. */
static bool resolve_destination(Output *output, SymlinkPolicy policy, FileStatus *status)
{
    for (int count = 0; count < MAX_SYMLINKS; count++) {
        if (!os_get_entry_status(output->resolved_path, status)) {
            require_success(output, errno == ENOENT);
            return false;
        }
        if (status->type != FILE_SYMLINK || policy == SYMLINK_REPLACE)
            return true;
        char *target = NEW_ARRAY(output->arena, char, MAX_PATH_BYTES);
        require_success(output, os_read_symlink(output->resolved_path, target));
        output->resolved_path =
            target[0] == '/'
                ? target
                : path_join_sibling(output->arena, output->resolved_path, str_from(target));
    }
    fail_to_write(output->arena, output->path, strerror(ELOOP));
}

static const char *get_directory(const Output *output)
{
    return path_join_sibling(output->arena, output->resolved_path, STR("."));
}

/* Gives the anonymous file a temporary name, or creates the file under one. */
static void assign_temp_path(Output *output)
{
    for (int count = 0; !output->temp_path; count++) {
        Str name = str_format(output->arena, ".netfold-%ld-%d", os_get_process_id(),
                              output->transaction->temp_name_count++);
        const char *path = path_join_sibling(output->arena, output->resolved_path, name);
        bool succeeded =
            output->file != NO_FILE
                ? os_link(output->anonymous_path, path)
                : (output->file = os_create_file(path, output->replaces_file)) != NO_FILE;
        require_success(output, succeeded || (errno == EEXIST && count < MAX_NAME_ATTEMPTS));
        output->temp_path = succeeded ? path : NULL;
    }
}

Output *transaction_create_file(OutputTransaction *transaction, const char *path,
                                SymlinkPolicy policy)
{
    Output *output = add_step(transaction, path);
    bool is_source = mappings_contain(transaction->sources, path);
    FileStatus old;
    bool exists = resolve_destination(output, is_source ? SYMLINK_REPLACE : policy, &old);
    output->replaces_file = exists && old.type != FILE_SYMLINK;
    if (output->replaces_file && old.type != FILE_REGULAR)
        fail_to_write(output->arena, path,
                      old.type == FILE_DIRECTORY ? "it is a directory" : "not a regular file");
    require_success(output, !output->replaces_file || os_is_writable(output->resolved_path));
    transaction->replaces_source |= is_source;

    output->file = os_create_anonymous_file(get_directory(output), output->anonymous_path);
    if (output->file == NO_FILE)
        assign_temp_path(output);
    if (output->replaces_file)
        os_copy_permissions(output->file, &old);
    else if (exists)
        output_restrict_permissions(output, path);
    return output;
}

Output *output_new_in_memory(Arena *arena, OutputAllocator allocator)
{
    Output *output = NEW(arena, Output);
    output->arena = arena;
    output->allocator = allocator;
    return output;
}

void output_restrict_permissions(Output *output, const char *path)
{
    FileStatus status;
    if (os_get_status(path, &status))
        os_restrict_permissions(output->file, &status);
}

/* An inode is unique while its file exists, so the name need not be taken before the commit. */
const char *output_reserve_alias(Output *output)
{
    FileStatus status;
    require_success(output, os_get_handle_status(output->file, &status));
    output->alias = str_format(output->arena, "%s.%ld-%llu.tmp", output->resolved_path,
                               os_get_process_id(), (unsigned long long)status.id.inode)
                        .data;
    return output->alias;
}

/* Writing */

void output_resize(Output *output, uint64_t size)
{
    output->size = size;
    if (output->transaction)
        require_success(output, os_allocate(output->file, size));
    else
        output->memory = output->allocator.allocate(output->allocator.data, size);
}

void output_write(Output *output, uint64_t offset, Str bytes)
{
    if (!bytes.size || output->error)
        return;
    if (!output->transaction)
        memcpy(output->memory + offset, bytes.data, bytes.size);
    else if (!os_write_at(output->file, offset, bytes.data, bytes.size))
        output->error = errno;
}

bool output_can_share_blocks(const Output *output, uint64_t offset, const Mapping *source,
                             Str bytes)
{
    uint64_t source_offset = (uint64_t)(bytes.data - source->bytes.data);
    return output->transaction && source->file != NO_FILE &&
           (offset | source_offset) % BLOCK_BYTES == 0 && os_can_share_blocks(output->file);
}

void output_copy(Output *output, uint64_t offset, const Mapping *source, Str bytes)
{
    size_t copied = 0;
    if (output->transaction && source->file != NO_FILE)
        copied = os_copy_range(source->file, (uint64_t)(bytes.data - source->bytes.data),
                               output->file, offset, bytes.size);
    /* The kernel may copy nothing, for example across file systems. */
    output_write(output, offset + copied, (Str){bytes.data + copied, bytes.size - copied});
    release_pages(source, bytes.data + copied, bytes.size - copied);
}

void output_check(Output *output)
{
    if (output->error)
        fail_to_write(output->arena, output->path, strerror(output->error));
}

void output_fill(Output *output, Str bytes)
{
    output_resize(output, bytes.size);
    output_write(output, 0, bytes);
    output_check(output);
}

/* Network file systems report a full disk only when the file is closed. */
static void close_under_temp_path(Output *output)
{
    assign_temp_path(output);
    require_success(output, close_file(&output->file));
}

void output_finish(Output *output)
{
    output_check(output);
    if (output->transaction && os_is_near_handle_limit(output->file))
        close_under_temp_path(output);
}

static const char *get_staged_path(const Output *output)
{
    return output->temp_path         ? output->temp_path
           : output->file != NO_FILE ? output->anonymous_path
                                     : output->alias;
}

/* On a file system without hard links, the alias becomes the file's only name. */
static void create_aliases(OutputTransaction *transaction)
{
    FOR_EACH (step, transaction->steps) {
        Output *output = *step;
        if (!output->alias || output->has_alias_entry)
            continue;
        if (!os_link(get_staged_path(output), output->alias)) {
            require_success(output, output->temp_path && close_file(&output->file) &&
                                        os_rename(output->temp_path, output->alias));
            output->temp_path = NULL;
        }
        output->has_alias_entry = true;
    }
}

const Mapping *output_read_back(Output *output)
{
    if (!output->transaction)
        return map_memory(output->arena, (Str){output->memory, output->size});
    create_aliases(output->transaction);
    return map_file(output->arena, get_staged_path(output));
}

/* Committing */

static bool flush_path(const char *path)
{
    FileHandle file = os_open_for_reading(path);
    bool succeeded = file != NO_FILE && os_flush(file);
    int error = errno;
    close_file(&file);
    errno = error;
    return succeeded;
}

static void collect_directories(OutputTransaction *transaction)
{
    FOR_EACH (step, transaction->steps) {
        const char *path = get_directory(*step);
        FileStatus status;
        require_success(*step, os_get_status(path, &status));
        bool is_known = false;
        FOR_EACH (directory, transaction->directories)
            is_known |= file_id_is_equal(directory->id, status.id);
        if (!is_known)
            PUSH(transaction->arena, transaction->directories,
                 (Directory){path, status.id, NO_FILE});
    }
}

/* Locks all directories or none, which rules out a deadlock. Returns the one that is busy. */
static const Directory *try_lock_directories(OutputTransaction *transaction)
{
    FOR_EACH (directory, transaction->directories) {
        directory->handle = os_open_for_reading(directory->path);
        if (directory->handle != NO_FILE && !os_try_lock(directory->handle)) {
            unlock_directories(transaction);
            return directory;
        }
    }
    return NULL;
}

static void lock_directories(OutputTransaction *transaction)
{
    Context *cx = transaction->arena->cx;
    double deadline = os_get_seconds() + LOCK_TIMEOUT_SECONDS;
    collect_directories(transaction);
    for (const Directory *busy; (busy = try_lock_directories(transaction));) {
        if (os_get_seconds() > deadline)
            fail(cx, NF_IO, "cannot write to %s: another process has locked it for %d seconds",
                 busy->path, LOCK_TIMEOUT_SECONDS);
        report_progress(cx, "writing", 1, 1);
        os_sleep(LOCK_POLL_MILLISECONDS);
    }
}

/* A failure is not an error: the entries are in place, and some systems cannot flush them. */
static void flush_directories(const OutputTransaction *transaction)
{
    FOR_EACH (directory, transaction->directories)
        if (transaction->replaces_source && directory->handle != NO_FILE)
            os_flush(directory->handle);
}

static bool perform_step(Output *output)
{
    if (output->is_removal)
        return os_remove_file(output->resolved_path) || errno == ENOENT;
    if (!os_rename(get_staged_path(output), output->resolved_path))
        return false;
    output->temp_path = NULL;
    return true;
}

/* Everything that can fail for lack of space or memory comes before the first step. */
static void perform_steps(void *data)
{
    OutputTransaction *transaction = data;
    create_aliases(transaction);
    FOR_EACH (step, transaction->steps)
        if ((*step)->file != NO_FILE)
            close_under_temp_path(*step);
    FOR_EACH (step, transaction->steps) {
        flush_directories(transaction);
        require_success(*step, perform_step(*step));
        transaction->completed_count++;
    }
    flush_directories(transaction);
}

typedef struct Commit {
    OutputTransaction *transaction;
    NfStatus status;
} Commit;

static void commit_and_clean_up(void *data)
{
    Commit *commit = data;
    OutputTransaction *transaction = commit->transaction;
    commit->status = call_protected(transaction->arena->cx, perform_steps, transaction);
    release_transaction(transaction);
    *transaction = (OutputTransaction){transaction->arena, transaction->sources};
}

void transaction_commit(OutputTransaction *transaction)
{
    Context *cx = transaction->arena->cx;
    FOR_EACH (step, transaction->steps) {
        output_check(*step);
        if (transaction->replaces_source && !(*step)->is_removal)
            require_success(*step, flush_path(get_staged_path(*step)));
    }
    if (transaction->steps.count > 1 || transaction->replaces_source)
        lock_directories(transaction);
    FOR_EACH (source, *transaction->sources)
        require_unchanged(cx, *source);

    /* A signal waits until no temporary name is left. */
    Commit commit = {transaction};
    os_call_without_signals(commit_and_clean_up, &commit);
    if (commit.status != NF_OK)
        rethrow(cx);
}
