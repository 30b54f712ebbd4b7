/* Hash tables. They cannot be iterated, so no output depends on hash order. */
#ifndef NETFOLD_BASE_TABLE_H
#define NETFOLD_BASE_TABLE_H

#include "base/str.h"

uint64_t hash_bytes(uint64_t seed, const void *data, size_t size);

static inline uint64_t hash_mix(uint64_t seed, uint64_t word)
{
    uint64_t mixed = (seed ^ word) * 0x9e3779b97f4a7c15u;
    return mixed ^ (mixed >> 29);
}

typedef struct TableSlot TableSlot;

/* A set of non-null pointers. Initialize with `Table table = {.arena = arena};`. */
typedef struct Table {
    Arena *arena;
    TableSlot *slots;
    size_t count, capacity;
} Table;

typedef bool TableMatch(const void *item, const void *key);

/* Returns the item that was added with `hash` and matches `key`, or NULL. */
void *table_find(const Table *table, uint64_t hash, TableMatch *matches, const void *key);

/* Adds `item` with `hash`. It does not check for duplicates. */
void table_add(Table *table, uint64_t hash, void *item);

/* Reserves capacity for `count` items, which avoids repeated growth. */
void table_reserve(Table *table, size_t count);

/* Uses the table as a map from borrowed names to pointers. Returns the pointer for `key`, or
 * NULL. */
void *map_get(const Table *map, Str key);

/* Returns the address of the pointer for `key`, which is NULL for a new key. The address stays
 * valid. */
void **map_get_slot(Table *map, Str key);

/* Like map_get_slot(), for mostly dense ids. Adjacent ids share a page, for cache locality. */
void **map_get_id_slot(Table *map, uint32_t id);

#endif
