#include "base/arena.h"

#include <string.h>

/* AddressSanitizer tracks only whole blocks, unless the items in them are annotated. */
#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { GUARD_BYTES = 8 };
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
enum { GUARD_BYTES = 0 };
#endif

enum { ALIGNMENT = 8, FIRST_BLOCK_BYTES = 16 << 10, MAX_BLOCK_BYTES = 16 << 20 };

struct ArenaBlock {
    _Alignas(ALIGNMENT) ArenaBlock *previous;
    size_t regular_size; /* Blocks double, so that small arenas stay small. */
};

static char *add_block(Arena *arena, size_t bytes)
{
    size_t regular =
        arena->blocks ? MIN(arena->blocks->regular_size * 2, MAX_BLOCK_BYTES) : FIRST_BLOCK_BYTES;
    ArenaBlock *block = heap_alloc(arena->cx, sizeof *block + MAX(bytes, regular));
    *block = (ArenaBlock){arena->blocks, regular};
    arena->blocks = block;
    char *start = (char *)(block + 1);
    ASAN_POISON_MEMORY_REGION(start, MAX(bytes, regular));
    /* An oversized request leaves the current block in use. */
    if (bytes < regular) {
        arena->next = start + bytes;
        arena->end = start + regular;
    }
    return start;
}

static void *allocate_uninitialized(Arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX)
        fail(arena->cx, NF_NO_MEMORY, "out of memory: cannot allocate %zu items of %zu bytes",
             count, size);
    size_t padded = (bytes + GUARD_BYTES + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    char *start = arena->next;
    if (start && padded <= (size_t)(arena->end - start))
        arena->next += padded;
    else
        start = add_block(arena, padded);
    ASAN_UNPOISON_MEMORY_REGION(start, bytes);
    return start;
}

void *arena_alloc(Arena *arena, size_t count, size_t size)
{
    return memset(allocate_uninitialized(arena, count, size), 0, count * size);
}

void *arena_copy(Arena *arena, const void *items, size_t count, size_t size)
{
    void *copy = allocate_uninitialized(arena, count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

void arena_release(Arena *arena)
{
    for (ArenaBlock *block = arena->blocks, *previous; block; block = previous) {
        previous = block->previous;
        heap_free(arena->cx, block);
    }
    *arena = (Arena){.cx = arena->cx};
}

void *array_grow(Arena *arena, void *items, size_t *capacity, size_t item_size)
{
    size_t old = *capacity;
    size_t grown = old ? old * 2 : 4;
    void *moved = allocate_uninitialized(arena, grown, item_size);
    *capacity = grown;
    return old ? memcpy(moved, items, old * item_size) : moved;
}
