/* The FlatBuffers wire format. Reading is in place and checks every offset. Building proceeds from
 * the end of the file to the start, so an object is added before the objects that refer to it. */
#ifndef NETFOLD_CODECS_FLATBUFFERS_H
#define NETFOLD_CODECS_FLATBUFFERS_H

#include "base/file.h"
#include "base/table.h"

/* Reading. Every function fails with NF_INVALID if the data is corrupt. */

/* An absent table has position 0, and reads as one whose fields are all absent. */
typedef struct FlatTable {
    Context *cx;
    Str file;
    size_t position, vtable;
    int slot_count;
} FlatTable;

/* A vector of tables, or of vectors. */
typedef struct FlatList {
    Context *cx;
    Str file;
    size_t position, count;
} FlatList;

/* Returns the root table, which is absent if `file` is empty. */
FlatTable flat_get_root(Context *cx, Str file);

/* Returns the file position of a field, or 0 if it is absent. */
size_t flat_locate_field(const FlatTable *table, int slot);

/* Returns a sign-extended scalar of `size` bytes, or `default_value` if it is absent. */
int64_t flat_get_int(const FlatTable *table, int slot, size_t size, int64_t default_value);

/* Returns an unsigned scalar of `size` bytes, or 0 if it is absent. */
uint64_t flat_get_uint(const FlatTable *table, int slot, size_t size);

/* Returns the content of a string or a vector of scalars. Its data is NULL if it is absent. */
Str flat_get_vector(const FlatTable *table, int slot, size_t item_size);

/* These return the table or the list at `slot`, which is empty if the field is absent. */
FlatTable flat_get_table(const FlatTable *table, int slot);
FlatList flat_get_list(const FlatTable *table, int slot);

/* These return an item of `list`. `index` must be less than its count. */
FlatTable flat_list_get_table(const FlatList *list, size_t index);
Str flat_list_get_bytes(const FlatList *list, size_t index);

/* Retains in the metadata mapping the pages that are accessed to locate the byte vector at `slot`
 * of each table. */
void flat_retain_metadata(const Mapping *metadata, const FlatList *tables, int slot);

/* Returns a sign-extended item of `vector`, which can be unaligned. */
int64_t flat_get_item(Str vector, size_t index, size_t item_size);

/* Building */

/* An object's distance from the end of the file. 0 is the null reference. */
typedef size_t FlatRef;

/* Initialize with `FlatBuilder builder = {.cx = cx};`. */
typedef struct FlatBuilder {
    Context *cx;
    Table *vtables; /* If set, tables with the same layout share a vtable. */
    char *memory;
    size_t capacity;
    size_t stored; /* The bytes written, at the end of `memory`. */
    size_t size;   /* `stored` plus the gaps. */
    size_t alignment;
} FlatBuilder;

/* A field of size 0 is absent. */
typedef struct FlatField {
    uint8_t size;
    bool is_offset;
    uint64_t bits;
} FlatField;

static inline FlatField flat_scalar(size_t size, int64_t number)
{
    return (FlatField){(uint8_t)size, false, (uint64_t)number};
}

/* Returns a scalar field that is omitted if `number` is 0, its default. */
static inline FlatField flat_nonzero_scalar(size_t size, int64_t number)
{
    return flat_scalar(number ? size : 0, number);
}

static inline FlatField flat_reference(FlatRef target)
{
    return (FlatField){target ? 4 : 0, true, target};
}

enum { FLAT_MAX_SLOTS = 24 };

/* Adds a table. `fields` is indexed by slot. */
FlatRef flat_add_table(FlatBuilder *builder, const FlatField *fields, int count);

/* FLAT_TABLE(builder, [NAME] = flat_reference(name), [SIZE] = flat_scalar(4, 7)) */
#define FLAT_TABLE(builder, ...)                              \
    flat_add_table(builder, (const FlatField[]){__VA_ARGS__}, \
                   (int)COUNT_OF(((const FlatField[]){__VA_ARGS__})))

/* Adds a vector of scalars. Returns 0 if `items.data` is NULL. */
FlatRef flat_add_vector(FlatBuilder *builder, Str items, size_t item_size);

/* Adds `text` as a NUL-terminated string. */
FlatRef flat_add_string(FlatBuilder *builder, Str text);

/* Adds a vector of references to tables or vectors. */
FlatRef flat_add_list(FlatBuilder *builder, const FlatRef *items, size_t count);

/* Adds a byte vector whose content the caller inserts later, `*tail_size` stored bytes from the
 * end. */
FlatRef flat_add_gap(FlatBuilder *builder, size_t size, size_t alignment, size_t *tail_size);

/* Embeds another finished buffer. The object at its position p has the reference `result - p`. */
FlatRef flat_add_buffer(FlatBuilder *builder, Str bytes);

/* Returns the finished bytes, without the gaps, in the builder's memory. `identifier` can be
 * NULL. */
Str flat_finish(FlatBuilder *builder, FlatRef root, const char *identifier);

/* Returns the finished bytes in `arena` and frees the builder's memory. */
Str flat_finish_to_arena(Arena *arena, FlatBuilder *builder, FlatRef root);

#endif
