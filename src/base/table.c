/* Open addressing with linear probing, at most half full. */
#include "base/table.h"

struct TableSlot {
    uint64_t hash;
    void *item;
};

typedef struct MapEntry {
    Str key;
    void *pointer;
} MapEntry;

uint64_t hash_bytes(uint64_t seed, const void *data, size_t size)
{
    const unsigned char *bytes = data;
    uint64_t hash = hash_mix(seed, size);
    uint64_t word = 0;
    if (size < sizeof word) {
        for (size_t i = 0; i < size; i++)
            word = word << 8 | bytes[i];
        return hash_mix(hash, word);
    }
    for (size_t index = 0; index + sizeof word < size; index += sizeof word) {
        memcpy(&word, bytes + index, sizeof word);
        hash = hash_mix(hash, word);
    }
    memcpy(&word, bytes + size - sizeof word, sizeof word);
    return hash_mix(hash, word);
}

/* The top bits of a product depend on all bits of the hash. The capacity is a power of two. */
static size_t get_first_slot_index(const Table *table, uint64_t hash)
{
    return (size_t)((hash * 0x9e3779b97f4a7c15u) >> (64 - __builtin_ctzll(table->capacity)));
}

void *table_find(const Table *table, uint64_t hash, TableMatch *matches, const void *key)
{
    if (!table->count)
        return NULL;
    for (size_t index = get_first_slot_index(table, hash);;
         index = (index + 1) & (table->capacity - 1)) {
        const TableSlot *slot = &table->slots[index];
        if (!slot->item || (slot->hash == hash && matches(slot->item, key)))
            return slot->item;
    }
}

static void insert_slot(Table *table, TableSlot slot)
{
    size_t index = get_first_slot_index(table, slot.hash);
    while (table->slots[index].item)
        index = (index + 1) & (table->capacity - 1);
    table->slots[index] = slot;
}

void table_reserve(Table *table, size_t count)
{
    if (count <= table->capacity / 2)
        return;
    size_t capacity = 16;
    while (capacity / 2 < count)
        capacity *= 2;
    Table old = *table;
    table->slots = NEW_ARRAY(table->arena, TableSlot, capacity);
    table->capacity = capacity;
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].item)
            insert_slot(table, old.slots[i]);
}

void table_add(Table *table, uint64_t hash, void *item)
{
    table_reserve(table, table->count + 1);
    insert_slot(table, (TableSlot){hash, item});
    table->count++;
}

static bool has_key(const void *entry, const void *key)
{
    return str_is_equal(((const MapEntry *)entry)->key, *(const Str *)key);
}

void *map_get(const Table *map, Str key)
{
    const MapEntry *entry = table_find(map, hash_bytes(0, key.data, key.size), has_key, &key);
    return entry ? entry->pointer : NULL;
}

void **map_get_slot(Table *map, Str key)
{
    uint64_t hash = hash_bytes(0, key.data, key.size);
    MapEntry *entry = table_find(map, hash, has_key, &key);
    if (!entry) {
        entry = NEW(map->arena, MapEntry);
        entry->key = key;
        table_add(map, hash, entry);
    }
    return &entry->pointer;
}

enum { IDS_PER_PAGE = 32 };

/* A page's number is its hash. */
static bool is_page(const void *page, const void *key)
{
    (void)page, (void)key;
    return true;
}

void **map_get_id_slot(Table *map, uint32_t id)
{
    void **page = table_find(map, id / IDS_PER_PAGE, is_page, NULL);
    if (!page) {
        page = NEW_ARRAY(map->arena, void *, IDS_PER_PAGE);
        table_add(map, id / IDS_PER_PAGE, page);
    }
    return &page[id % IDS_PER_PAGE];
}
