/* Output files, which are staged in a transaction and then published together.
 *
 * Nothing at a destination path changes before transaction_commit(). A transaction that is not
 * committed when its context is freed leaves no files. */
#ifndef NETFOLD_BASE_OUTPUT_H
#define NETFOLD_BASE_OUTPUT_H

#include "base/file.h"

typedef struct OutputTransaction OutputTransaction;
typedef struct Output Output;

/* Transactions */

/* `sources` are the files that the outputs are computed from. The array is borrowed. */
OutputTransaction *transaction_new(Arena *arena, const Mappings *sources);

/* Creates the directory now, unless it exists. It is removed again if it stays empty. */
void transaction_create_directory(OutputTransaction *transaction, const char *path);

/* What happens if the destination path is a symbolic link. A link to a source is always replaced:
 * its target may be shared, as in a download cache. */
typedef enum { SYMLINK_FOLLOW, SYMLINK_REPLACE } SymlinkPolicy;

/* Stages an empty file that will replace `path`, with the permissions of the file that it replaces.
 * Fails with NF_IO if `path` cannot be written. */
Output *transaction_create_file(OutputTransaction *transaction, const char *path,
                                SymlinkPolicy policy);

/* Stages the removal of `path`. */
void transaction_remove_file(OutputTransaction *transaction, const char *path);

/* Performs the staged steps in the order in which they were staged. Each step is atomic, and the
 * steps of concurrent transactions in one directory do not interleave. If a step replaces a source,
 * every step reaches the disk before the next begins. Fails with NF_IO, before the first step, if a
 * source has changed. */
void transaction_commit(OutputTransaction *transaction);

/* Outputs */

/* Provides the memory for an output once its size is known, or fails. */
typedef struct OutputAllocator {
    char *(*allocate)(void *data, size_t size);
    void *data;
} OutputAllocator;

/* Returns an output that writes to memory and belongs to no transaction. */
Output *output_new_in_memory(Arena *arena, OutputAllocator allocator);

/* Denies the group and other users whatever the file at `path`, if there is one, denies them. */
void output_restrict_permissions(Output *output, const char *path);

/* Returns a second, unique path in the output's directory. The file has that path from
 * output_read_back() or the start of the commit, until the commit is complete. */
const char *output_reserve_alias(Output *output);

/* Sets the final size. Call it once, before writing. */
void output_resize(Output *output, uint64_t size);

/* Returns whether output_copy() may let the two files share these blocks. If not, output_write() of
 * large aligned ranges is faster. */
bool output_can_share_blocks(const Output *output, uint64_t offset, const Mapping *source,
                             Str bytes);

/* Workers may call these two concurrently on disjoint ranges. output_check() reports errors. */
void output_write(Output *output, uint64_t offset, Str bytes);
void output_copy(Output *output, uint64_t offset, const Mapping *source, Str bytes);
void output_check(Output *output);

/* Resizes the output, writes `bytes` as its content, and checks it. */
void output_fill(Output *output, Str bytes);

/* Declares the content complete, so that a process that is short of handles can close the file. */
void output_finish(Output *output);

/* Maps the staged content, and makes the aliases of its transaction visible. */
const Mapping *output_read_back(Output *output);

#endif
