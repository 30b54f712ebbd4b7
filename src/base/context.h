/* The errors and resources of one job.
 *
 * fail() unwinds to the nearest call_protected(), so the code in between has no error paths. That
 * is safe because the context owns every resource and releases it: allocate from an arena or with
 * heap_alloc(), and register any other resource with defer(). Worker threads must not fail or
 * allocate. */
#ifndef NETFOLD_BASE_CONTEXT_H
#define NETFOLD_BASE_CONTEXT_H

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "netfold/status.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

typedef struct Context Context;

/* context_new() returns NULL when out of memory. context_free() runs the deferred calls in reverse
 * order, and then frees all memory. */
Context *context_new(void);
void context_free(Context *cx);

/* Calls function(data). Returns NF_OK, or the status of the fail() that ended the call. */
NfStatus call_protected(Context *cx, void (*function)(void *data), void *data);

/* Records an error and unwinds. A message starts in lower case and has no final period. It names
 * the parameter with its expected and actual values, and a remedy if there is one. */
_Noreturn void fail(Context *cx, NfStatus status, const char *format, ...) PRINTF_LIKE(3, 4);

/* Rethrows the error that call_protected() caught, with a prefix such as `node "a": `. */
_Noreturn void rethrow_with_context(Context *cx, const char *format, ...) PRINTF_LIKE(2, 3);

/* Rethrows the error that call_protected() caught, unchanged. */
_Noreturn void rethrow(Context *cx);

/* Returns the message of the latest error. It is valid until the next error. */
const char *get_error_message(const Context *cx);

/* Fails with NF_INVALID unless the condition holds. */
#define REQUIRE(cx, condition, ...) ((condition) ? (void)0 : fail(cx, NF_INVALID, __VA_ARGS__))

/* Registers release(data) to run when the context is freed. If registering fails, it runs at
 * once. */
void defer(Context *cx, void (*release)(void *data), void *data);

/* Allocate and free a block that should not live as long as the context. It is aligned to 64 bytes
 * and uninitialized. heap_alloc() fails with NF_NO_MEMORY. */
void *heap_alloc(Context *cx, size_t size);
void heap_free(Context *cx, void *block);

/* Transfers ownership of `block`, which may be NULL, from another context to `cx`. */
void heap_adopt(Context *cx, void *block);

/* The slot in which parallel_for() stores the context's thread pool. */
typedef struct ThreadPool ThreadPool;
ThreadPool **context_get_pool_slot(Context *cx);

/* Adds a line to the job's summary. The next two functions read these lines. */
void add_note(Context *cx, const char *format, ...) PRINTF_LIKE(2, 3);
size_t count_notes(const Context *cx);
const char *get_note(const Context *cx, size_t index);

/* Reports the progress of `stage`. Fails with NF_CANCELLED if the progress callback returns
 * false. */
void report_progress(Context *cx, const char *stage, uint64_t done, uint64_t total);

/* Fails with NF_CANCELLED if the context's cancellation flag is set. heap_alloc() calls it, so only
 * a long loop that does not allocate needs to. */
void check_cancellation(Context *cx);

/* The flag may be NULL. Another thread or a signal handler may set it. */
void context_set_cancellation_flag(Context *cx, const atomic_bool *flag);
const atomic_bool *context_get_cancellation_flag(const Context *cx);

typedef bool ProgressCallback(void *data, const char *stage, uint64_t done, uint64_t total);
void set_progress_callback(Context *cx, ProgressCallback *progress_callback, void *data);

#endif
