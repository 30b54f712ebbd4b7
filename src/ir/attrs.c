#include "ir/attrs.h"

_Static_assert(ATTR_COUNT <= 64, "an AttrSet has a bit per attribute");

const AttrInfo attr_info[ATTR_COUNT] = {
#define ATTR(id, field, kind, type, words) \
    {#field, ATTR_KIND_##kind, offsetof(Attrs, field), sizeof(type), words},
#include "ir/attrs.def"
#undef ATTR
};

static const Attrs defaults;

typedef struct InternedAttrs {
    const Attrs *attrs;
    AttrSet used;
} InternedAttrs;

bool ints_are_all(Ints ints, int64_t number)
{
    for (int i = 0; i < ints.count; i++)
        if (ints.at[i] != number)
            return false;
    return true;
}

Str attr_get_bytes(const Attrs *attrs, AttrId id)
{
    const void *field = (const char *)attrs + attr_info[id].offset;
    const Ints *ints = field;
    switch (attr_info[id].kind) {
    case ATTR_KIND_INTS:
        return (Str){(const char *)ints->at, (size_t)ints->count * sizeof *ints->at};
    case ATTR_KIND_TEXT:
        return *(const Str *)field;
    case ATTR_KIND_PERM:
        return (Str){field, 1 + (size_t)((const Perm *)field)->rank};
    default:
        return (Str){field, attr_info[id].size};
    }
}

double attr_get_number(const Attrs *attrs, AttrId id)
{
    const void *field = (const char *)attrs + attr_info[id].offset;
    if (attr_info[id].kind == ATTR_KIND_FLOAT)
        return *(const float *)field;
    return attr_info[id].kind == ATTR_KIND_BOOL ? *(const bool *)field : *(const int *)field;
}

void attr_set_number(Attrs *attrs, AttrId id, double number)
{
    void *field = (char *)attrs + attr_info[id].offset;
    if (attr_info[id].kind == ATTR_KIND_FLOAT)
        *(float *)field = (float)number;
    else if (attr_info[id].kind == ATTR_KIND_BOOL)
        *(bool *)field = number != 0;
    else
        *(int *)field = (int)number;
}

static AttrId get_first_attr(AttrSet set)
{
    return (AttrId)__builtin_ctzll(set);
}

static bool are_attrs_equal(const void *item, const void *key)
{
    const InternedAttrs *a = item, *b = key;
    if (a->used != b->used)
        return false;
    for (AttrSet rest = a->used; rest; rest &= rest - 1)
        if (!str_is_equal(attr_get_bytes(a->attrs, get_first_attr(rest)),
                          attr_get_bytes(b->attrs, get_first_attr(rest))))
            return false;
    return true;
}

static void copy_attr(Arena *arena, Attrs *to, const Attrs *from, AttrId id)
{
    void *field = (char *)to + attr_info[id].offset;
    Str bytes = attr_get_bytes(from, id);
    if (attr_info[id].kind == ATTR_KIND_INTS)
        *(Ints *)field = (Ints){arena_copy(arena, bytes.data, bytes.size, 1),
                                (int)(bytes.size / sizeof(int64_t))};
    else if (attr_info[id].kind == ATTR_KIND_TEXT)
        *(Str *)field = str_copy(arena, bytes);
    else
        memcpy(field, bytes.data, bytes.size);
}

const Attrs *attrs_intern(Table *interned, const Attrs *attrs, AttrSet used)
{
    if (!used)
        return &defaults;
    InternedAttrs key = {attrs ? attrs : &defaults, used};
    uint64_t hash = used;
    for (AttrSet rest = used; rest; rest &= rest - 1) {
        Str bytes = attr_get_bytes(key.attrs, get_first_attr(rest));
        hash = hash_bytes(hash, bytes.data, bytes.size);
    }
    const InternedAttrs *known = table_find(interned, hash, are_attrs_equal, &key);
    if (known)
        return known->attrs;

    Attrs *copy = NEW(interned->arena, Attrs);
    for (AttrSet rest = used; rest; rest &= rest - 1)
        copy_attr(interned->arena, copy, key.attrs, get_first_attr(rest));
    key.attrs = copy;
    table_add(interned, hash, arena_copy(interned->arena, &key, 1, sizeof key));
    return copy;
}
