/* Element types. Data is little-endian; types under 8 bits are packed, low bits first. */
#ifndef NETFOLD_KERNELS_ELEM_H
#define NETFOLD_KERNELS_ELEM_H

#include "base/context.h"

typedef enum { KIND_OTHER, KIND_BOOL, KIND_SIGNED, KIND_UNSIGNED, KIND_FLOAT } ElemKind;

/* OPAQUE is any value that is not a tensor: a sequence, a map or a resource. */
/* clang-format off */
#define ELEM_TYPES(X)                               \
    X(UNKNOWN,     "unknown",     0,   OTHER)       \
    X(BOOL,        "bool",        8,   BOOL)        \
    X(I2,          "i2",          2,   SIGNED)      \
    X(I4,          "i4",          4,   SIGNED)      \
    X(I8,          "i8",          8,   SIGNED)      \
    X(I16,         "i16",         16,  SIGNED)      \
    X(I32,         "i32",         32,  SIGNED)      \
    X(I64,         "i64",         64,  SIGNED)      \
    X(U2,          "u2",          2,   UNSIGNED)    \
    X(U4,          "u4",          4,   UNSIGNED)    \
    X(U8,          "u8",          8,   UNSIGNED)    \
    X(U16,         "u16",         16,  UNSIGNED)    \
    X(U32,         "u32",         32,  UNSIGNED)    \
    X(U64,         "u64",         64,  UNSIGNED)    \
    X(F4E2M1,      "f4e2m1",      4,   FLOAT)       \
    X(F8E4M3FN,    "f8e4m3fn",    8,   FLOAT)       \
    X(F8E4M3FNUZ,  "f8e4m3fnuz",  8,   FLOAT)       \
    X(F8E5M2,      "f8e5m2",      8,   FLOAT)       \
    X(F8E5M2FNUZ,  "f8e5m2fnuz",  8,   FLOAT)       \
    X(F8E8M0,      "f8e8m0",      8,   FLOAT)       \
    X(F16,         "f16",         16,  FLOAT)       \
    X(BF16,        "bf16",        16,  FLOAT)       \
    X(F32,         "f32",         32,  FLOAT)       \
    X(F64,         "f64",         64,  FLOAT)       \
    X(C64,         "c64",         64,  OTHER)       \
    X(C128,        "c128",        128, OTHER)       \
    X(STRING,      "string",      0,   OTHER)       \
    X(OPAQUE,      "opaque",      0,   OTHER)
/* clang-format on */

typedef enum ElemType {
#define X(id, name, bits, kind) ELEM_##id,
    ELEM_TYPES(X)
#undef X
        ELEM_COUNT
} ElemType;

/* A set of element types: ELEM_BIT(ELEM_F32) | ELEM_BIT(ELEM_I32). */
typedef uint64_t ElemSet;
#define ELEM_BIT(elem) ((ElemSet)1 << (elem))

typedef struct ElemInfo {
    const char *name;
    int bits;
    ElemKind kind;
} ElemInfo;

extern const ElemInfo elem_info[ELEM_COUNT];

static inline const char *elem_get_name(ElemType elem)
{
    return elem_info[elem].name;
}

static inline bool elem_is_float(ElemType elem)
{
    return elem_info[elem].kind == KIND_FLOAT;
}

static inline bool elem_is_integer(ElemType elem)
{
    return elem_info[elem].kind == KIND_SIGNED || elem_info[elem].kind == KIND_UNSIGNED;
}

/* Returns the size of `count` elements in bytes. */
static inline size_t elem_count_bytes(ElemType elem, int64_t count)
{
    size_t bits = (size_t)elem_info[elem].bits;
    return bits % 8 ? ((size_t)count * bits + 7) / 8 : (size_t)count * (bits / 8);
}

static inline bool elem_is_packed(ElemType elem)
{
    return elem_info[elem].bits % 8 != 0;
}

/* Returns i8 for a signed packed type, u8 for another packed type, and else `elem`. */
ElemType elem_get_unpacked(ElemType elem);

/* Convert between a packed type and one byte per element. Both can work in place. */
void unpack_elements(void *to, const void *from, ElemType elem, int64_t first, int64_t count);
void pack_elements(void *to, const void *from, ElemType elem, int64_t count);

/* Return the minimum and maximum of an integer type or bool, clamped to the range of i64. */
int64_t elem_get_min(ElemType elem);
int64_t elem_get_max(ElemType elem);

/* Returns the distance from 1 to the next value of a computable float type, or 0 for other
 * types. */
double elem_get_epsilon(ElemType elem);

/* Returns whether the kernels support `elem`: bool, integers, and floats of 16 bits or more. */
bool elem_is_computable(ElemType elem);

/* Returns whether `to` represents every value of `from` exactly. */
bool elem_can_represent(ElemType to, ElemType from);

/* Casts between computable types: floats round to nearest even, floats become integers by
 * truncation, integers wrap, and anything but zero is true. The source may be unaligned. */
void convert_elements(void *to, ElemType to_elem, const void *from, ElemType from_elem,
                      int64_t count);

#endif
