/* Memory that is freed all at once, and arrays that grow in it. */
#ifndef NETFOLD_BASE_ARENA_H
#define NETFOLD_BASE_ARENA_H

#include "base/context.h"

typedef struct ArenaBlock ArenaBlock;

/* Initialize with `Arena scratch = {.cx = cx};`. */
typedef struct Arena {
    Context *cx;
    ArenaBlock *blocks;
    char *next, *end;
} Arena;

/* Return memory for `count` items of `size` bytes, zeroed or copied from `items`, and aligned to 8
 * bytes. Fail with NF_NO_MEMORY; never return NULL. */
void *arena_alloc(Arena *arena, size_t count, size_t size);
void *arena_copy(Arena *arena, const void *items, size_t count, size_t size);

/* Frees all allocations. The arena can be used again. */
void arena_release(Arena *arena);

#define NEW(arena, T) ((T *)arena_alloc(arena, 1, sizeof(T)))
#define NEW_ARRAY(arena, T, count) ((T *)arena_alloc(arena, (size_t)(count), sizeof(T)))

/* A growable array, empty when zeroed. The macros evaluate `array` more than once. */
#define ARRAY(T)                \
    struct {                    \
        T *items;               \
        size_t count, capacity; \
    }

#define PUSH(arena, array, ...)                                                                  \
    do {                                                                                         \
        __typeof__(*(array).items) pushed_ = __VA_ARGS__;                                        \
        if ((array).count == (array).capacity)                                                   \
            (array).items = array_grow(arena, (array).items, &(array).capacity, sizeof pushed_); \
        (array).items[(array).count++] = pushed_;                                                \
    } while (0)

#define POP(array) ((array).items[--(array).count])

/* `item` points to each element in turn. The array must not grow meanwhile. */
#define FOR_EACH(item, array)                              \
    for (__typeof__(*(array).items) *item = (array).items; \
         item && item < (array).items + (array).count; item++)

/* Doubles `capacity` and returns the moved items. Only PUSH() calls it. */
void *array_grow(Arena *arena, void *items, size_t *capacity, size_t item_size);

#endif
