/* The element types' traits, and the packing of those under 8 bits. */
#include "kernels/elem.h"

#include <math.h>

const ElemInfo elem_info[ELEM_COUNT] = {
#define X(id, name, bits, kind) [ELEM_##id] = {name, bits, KIND_##kind},
    ELEM_TYPES(X)
#undef X
};

bool elem_is_computable(ElemType elem)
{
    return elem == ELEM_BOOL || elem_is_integer(elem) ||
           (elem_is_float(elem) && elem_info[elem].bits >= 16);
}

/* Returns the number of binary digits in the significand or magnitude of a computable type. */
static int count_digits(ElemType elem)
{
    static const int special[ELEM_COUNT] = {
        [ELEM_BOOL] = 1, [ELEM_BF16] = 8, [ELEM_F16] = 11, [ELEM_F32] = 24, [ELEM_F64] = 53};
    return special[elem] ? special[elem]
                         : elem_info[elem].bits - (elem_info[elem].kind == KIND_SIGNED);
}

bool elem_can_represent(ElemType to, ElemType from)
{
    if (to == from)
        return true;
    if (!elem_is_computable(to) || !elem_is_computable(from) || to == ELEM_BOOL)
        return false;
    if (elem_is_float(from))
        return elem_is_float(to) && elem_info[to].bits > elem_info[from].bits;
    if (elem_info[from].kind == KIND_SIGNED && elem_info[to].kind == KIND_UNSIGNED)
        return false;
    return count_digits(to) >= count_digits(from);
}

double elem_get_epsilon(ElemType elem)
{
    return elem_is_float(elem) && elem_is_computable(elem) ? ldexp(1, 1 - count_digits(elem)) : 0;
}

int64_t elem_get_max(ElemType elem)
{
    return count_digits(elem) >= 63 ? INT64_MAX : ((int64_t)1 << count_digits(elem)) - 1;
}

int64_t elem_get_min(ElemType elem)
{
    return elem_info[elem].kind == KIND_SIGNED ? -elem_get_max(elem) - 1 : 0;
}

ElemType elem_get_unpacked(ElemType elem)
{
    if (!elem_is_packed(elem))
        return elem;
    return elem_info[elem].kind == KIND_SIGNED ? ELEM_I8 : ELEM_U8;
}

void unpack_elements(void *to, const void *from, ElemType elem, int64_t first, int64_t count)
{
    uint8_t *bytes = to;
    const uint8_t *packed = from;
    int bits = elem_info[elem].bits;
    int mask = (1 << bits) - 1, sign = elem_info[elem].kind == KIND_SIGNED ? 1 << (bits - 1) : 0;
    for (int64_t i = count - 1; i >= 0; i--) {
        uint64_t position = (uint64_t)(first + i) * (uint64_t)bits;
        int field = (packed[position / 8] >> (position % 8)) & mask;
        bytes[i] = (uint8_t)((field ^ sign) - sign);
    }
}

void pack_elements(void *to, const void *from, ElemType elem, int64_t count)
{
    uint8_t *packed = to;
    const uint8_t *bytes = from;
    int bits = elem_info[elem].bits, mask = (1 << bits) - 1;
    for (int64_t i = 0; i < count;) {
        int byte = 0;
        for (int shift = 0; shift < 8 && i < count; shift += bits)
            byte |= (bytes[i++] & mask) << shift;
        *packed++ = (uint8_t)byte;
    }
}
