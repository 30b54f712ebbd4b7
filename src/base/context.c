#include "base/context.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/str.h"
#include "platform/memory.h"

enum { HEAP_ALIGNMENT = 64 };

/* The page faults of a new large block cost more than filling it, and free() returns such blocks to
 * the system. So a few are cached, except under AddressSanitizer. */
enum { MAX_CACHED_BLOCKS = 8, MIN_CACHED_BYTES = 64 << 10 };
#ifdef __SANITIZE_ADDRESS__
enum { MAX_CACHED_BYTES = 0 };
#else
enum { MAX_CACHED_BYTES = 64 << 20 };
#endif

/* Precedes every heap block, so that the context can free the remaining blocks. */
typedef struct HeapHeader {
    struct HeapHeader *next, **link;
    size_t size;
} HeapHeader;

typedef struct Deferred {
    void (*release)(void *data);
    void *data;
} Deferred;

struct Context {
    jmp_buf *handler;
    NfStatus status;
    char *message; /* NULL if there was no memory for it. */
    HeapHeader *blocks;
    HeapHeader *block_cache[MAX_CACHED_BLOCKS]; /* Freed blocks, or NULL. */
    ThreadPool *thread_pool;
    Arena arena;
    ARRAY(Deferred) deferred;
    ARRAY(const char *) notes;
    ProgressCallback *progress_callback;
    void *progress_data;
    const atomic_bool *cancellation_flag;
};

Context *context_new(void)
{
    Context *cx = calloc(1, sizeof *cx);
    if (cx)
        cx->arena.cx = cx;
    return cx;
}

void context_free(Context *cx)
{
    if (!cx)
        return;
    while (cx->deferred.count) {
        Deferred last = POP(cx->deferred);
        last.release(last.data);
    }
    for (HeapHeader *block = cx->blocks, *next; block; block = next) {
        next = block->next;
        os_free_aligned(block);
    }
    for (int i = 0; i < MAX_CACHED_BLOCKS; i++)
        os_free_aligned(cx->block_cache[i]);
    free(cx->message);
    free(cx);
}

NfStatus call_protected(Context *cx, void (*function)(void *data), void *data)
{
    jmp_buf handler;
    jmp_buf *outer = cx->handler;
    cx->handler = &handler;
    if (setjmp(handler)) {
        cx->handler = outer;
        return cx->status;
    }
    function(data);
    cx->handler = outer;
    return NF_OK;
}

void fail(Context *cx, NfStatus status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = measure_formatted(format, arguments) + 1;
    char *message = malloc(size);
    if (message)
        vsnprintf(message, size, format, arguments);
    va_end(arguments);
    free(cx->message);
    cx->message = message;
    cx->status = status;
    rethrow(cx);
}

void rethrow_with_context(Context *cx, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    Str prefix = str_vformat(&cx->arena, format, arguments);
    va_end(arguments);
    fail(cx, cx->status, "%s: %s", prefix.data, get_error_message(cx));
}

void rethrow(Context *cx)
{
    assert(cx->handler);
    longjmp(*cx->handler, 1);
}

const char *get_error_message(const Context *cx)
{
    return cx->message ? cx->message : "out of memory";
}

static void reserve_deferred_slot(void *data)
{
    Context *cx = data;
    PUSH(&cx->arena, cx->deferred, (Deferred){0});
}

void defer(Context *cx, void (*release)(void *data), void *data)
{
    if (call_protected(cx, reserve_deferred_slot, cx) != NF_OK) {
        release(data);
        rethrow(cx);
    }
    cx->deferred.items[cx->deferred.count - 1] = (Deferred){release, data};
}

static void link_block(Context *cx, HeapHeader *header)
{
    *header = (HeapHeader){cx->blocks, &cx->blocks, header->size};
    if (cx->blocks)
        cx->blocks->link = &header->next;
    cx->blocks = header;
}

static HeapHeader *unlink_block(void *block)
{
    HeapHeader *header = (HeapHeader *)((char *)block - HEAP_ALIGNMENT);
    *header->link = header->next;
    if (header->next)
        header->next->link = header->link;
    return header;
}

static HeapHeader *new_block(Context *cx, size_t size)
{
    size_t alignment = size >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : HEAP_ALIGNMENT;
    HeapHeader *block =
        size <= PTRDIFF_MAX ? os_allocate_aligned(alignment, HEAP_ALIGNMENT + size) : NULL;
    if (!block)
        fail(cx, NF_NO_MEMORY, "out of memory: cannot allocate %zu bytes", size);
    os_request_huge_pages((char *)block, size);
    block->size = size;
    return block;
}

/* Returns the smallest cached block that fits with bounded waste. If there is none, frees the
 * smaller blocks to limit peak memory, and returns NULL. */
static HeapHeader *take_cached_block(Context *cx, size_t size)
{
    enum { MAX_OVERSIZE_FACTOR = 4 };
    HeapHeader **cache = cx->block_cache, *best = NULL;
    for (int i = 0; i < MAX_CACHED_BLOCKS; i++)
        if (cache[i] && cache[i]->size >= size && cache[i]->size / MAX_OVERSIZE_FACTOR <= size &&
            (!best || cache[i]->size < best->size))
            best = cache[i];
    for (int i = 0; i < MAX_CACHED_BLOCKS; i++) {
        bool is_evicted = !best && cache[i] && cache[i]->size < size;
        if (is_evicted)
            os_free_aligned(cache[i]);
        if (is_evicted || cache[i] == best)
            cache[i] = NULL;
    }
    return best;
}

void *heap_alloc(Context *cx, size_t size)
{
    check_cancellation(cx);
    HeapHeader *block = size >= MIN_CACHED_BYTES ? take_cached_block(cx, size) : NULL;
    block = block ? block : new_block(cx, size);
    link_block(cx, block);
    return (char *)block + HEAP_ALIGNMENT;
}

void heap_free(Context *cx, void *block)
{
    HeapHeader *header = block ? unlink_block(block) : NULL;
    bool is_cacheable =
        header && header->size >= MIN_CACHED_BYTES && header->size <= MAX_CACHED_BYTES;
    for (int i = 0; is_cacheable && header && i < MAX_CACHED_BLOCKS; i++) {
        /* Evicts the smallest block. */
        HeapHeader *other = cx->block_cache[i];
        if (!other || other->size < header->size) {
            cx->block_cache[i] = header;
            header = other;
        }
    }
    os_free_aligned(header);
}

void heap_adopt(Context *cx, void *block)
{
    if (block)
        link_block(cx, unlink_block(block));
}

ThreadPool **context_get_pool_slot(Context *cx)
{
    return &cx->thread_pool;
}

void add_note(Context *cx, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    Str line = str_vformat(&cx->arena, format, arguments);
    va_end(arguments);
    PUSH(&cx->arena, cx->notes, line.data);
}

size_t count_notes(const Context *cx)
{
    return cx->notes.count;
}

const char *get_note(const Context *cx, size_t index)
{
    return cx->notes.items[index];
}

void check_cancellation(Context *cx)
{
    if (cx->cancellation_flag && *cx->cancellation_flag)
        fail(cx, NF_CANCELLED, "cancelled");
}

void context_set_cancellation_flag(Context *cx, const atomic_bool *flag)
{
    cx->cancellation_flag = flag;
}

const atomic_bool *context_get_cancellation_flag(const Context *cx)
{
    return cx->cancellation_flag;
}

void report_progress(Context *cx, const char *stage, uint64_t done, uint64_t total)
{
    check_cancellation(cx);
    if (cx->progress_callback && !cx->progress_callback(cx->progress_data, stage, done, total))
        fail(cx, NF_CANCELLED, "cancelled");
}

void set_progress_callback(Context *cx, ProgressCallback *progress_callback, void *data)
{
    cx->progress_callback = progress_callback;
    cx->progress_data = data;
}
