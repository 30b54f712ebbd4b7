/* The attributes of core ops: one flat record, of which each op uses a few fields. One name has one
 * meaning, so generic code can remap `axis` or print `pads` without knowing the op. */
#ifndef NETFOLD_IR_ATTRS_H
#define NETFOLD_IR_ATTRS_H

#include "base/table.h"
#include "ir/axes.h"

typedef struct Ints {
    const int64_t *at;
    int count;
} Ints;

#define INTS(...) \
    ((Ints){(const int64_t[]){__VA_ARGS__}, (int)COUNT_OF(((const int64_t[]){__VA_ARGS__}))})

/* Returns whether every entry equals `number`, which is true of an empty list. */
bool ints_are_all(Ints ints, int64_t number);

/* The position of the channel axis: after the batch axis, or last. */
typedef enum { CHANNELS_FIRST, CHANNELS_LAST } Layout;

/* An odd padding element goes at the end with SAME_UPPER, and at the beginning with SAME_LOWER. */
typedef enum { PADDING_EXPLICIT, PADDING_SAME_UPPER, PADDING_SAME_LOWER } Padding;

/* REFLECT mirrors without repeating the edge element; SYMMETRIC repeats it. */
typedef enum { BORDER_CONSTANT, BORDER_REFLECT, BORDER_SYMMETRIC, BORDER_EDGE, BORDER_WRAP } Border;

typedef enum { SAMPLING_NEAREST, SAMPLING_LINEAR, SAMPLING_CUBIC } Sampling;

/* The operand coordinate of result index i, at scale s. */
typedef enum {
    COORDINATES_HALF_PIXEL,          /* (i + 0.5) / s - 0.5 */
    COORDINATES_PYTORCH_HALF_PIXEL,  /* The same, but 0 if the result's size is 1. */
    COORDINATES_ALIGN_CORNERS,       /* i * (operand size - 1) / (result size - 1) */
    COORDINATES_ASYMMETRIC,          /* i / s */
    COORDINATES_TF_HALF_PIXEL,       /* (i + 0.5) / s */
    COORDINATES_HALF_PIXEL_SYMMETRIC /* Half pixel, centred when the size was rounded down. */
} Coordinates;

typedef enum { ROUND_HALF_DOWN, ROUND_HALF_UP, ROUND_FLOOR, ROUND_CEIL } Rounding;
typedef enum { COMBINE_REPLACE, COMBINE_ADD, COMBINE_MUL, COMBINE_MIN, COMBINE_MAX } Combine;
typedef enum { DIRECTION_FORWARD, DIRECTION_BACKWARD, DIRECTION_BOTH } Direction;

typedef struct Attrs {
#define ATTR(id, field, kind, type, words) type field;
#include "ir/attrs.def"
#undef ATTR
} Attrs;

/* ATTRS(.axis = 1, .keep_dims = true) */
#define ATTRS(...) (&(const Attrs){__VA_ARGS__})

typedef enum AttrId {
#define ATTR(id, field, kind, type, words) ATTR_##id,
#include "ir/attrs.def"
#undef ATTR
    ATTR_COUNT
} AttrId;

typedef uint64_t AttrSet;
#define ATTR_BIT(id) ((AttrSet)1 << ATTR_##id)

typedef enum {
    ATTR_KIND_INT,
    ATTR_KIND_BOOL,
    ATTR_KIND_FLOAT,
    ATTR_KIND_ENUM,
    ATTR_KIND_ELEM,
    ATTR_KIND_AXES,
    ATTR_KIND_PERM,
    ATTR_KIND_INTS,
    ATTR_KIND_TEXT
} AttrKind;

typedef struct AttrInfo {
    const char *name;
    AttrKind kind;
    size_t offset, size;
    const char *enum_names; /* An enumeration's values in order, separated by spaces. */
} AttrInfo;

extern const AttrInfo attr_info[ATTR_COUNT];

/* Returns the content of a field: the data of an Ints or a Str, else the bytes of the field. */
Str attr_get_bytes(const Attrs *attrs, AttrId id);

/* Get or set a scalar field: an integer, a bool, a float or an enumeration. */
double attr_get_number(const Attrs *attrs, AttrId id);
void attr_set_number(Attrs *attrs, AttrId id, double number);

/* Returns the unique copy of `attrs` with the fields outside `used` cleared. NULL means the
 * defaults. */
const Attrs *attrs_intern(Table *interned, const Attrs *attrs, AttrSet used);

#endif
