#include "kernels/minifloat.h"

#include <math.h>

enum { BLOCK = 512 };

/* The codes are those of positive numbers. In the FNUZ types, NaN has the code of -0. */
typedef struct Encoding {
    int mantissa_bits, bias;
    int largest, infinity, nan;
} Encoding;

static const Encoding encodings[ELEM_COUNT] = {
    [ELEM_F4E2M1] = {1, 1, 0x07, -1, 0x07},      [ELEM_F8E4M3FN] = {3, 7, 0x7e, -1, 0x7f},
    [ELEM_F8E4M3FNUZ] = {3, 8, 0x7f, -1, 0x80},  [ELEM_F8E5M2] = {2, 15, 0x7b, 0x7c, 0x7f},
    [ELEM_F8E5M2FNUZ] = {2, 16, 0x7f, -1, 0x80},
};

bool elem_is_minifloat(ElemType elem)
{
    return encodings[elem].largest != 0;
}

static float decode_number(const Encoding *e, int sign_bit, int code)
{
    int magnitude = code & (sign_bit - 1), exponent = magnitude >> e->mantissa_bits;
    int one = 1 << e->mantissa_bits, significand = magnitude % one + (exponent ? one : 0);
    float size = ldexpf((float)significand, MAX(exponent, 1) - e->bias - e->mantissa_bits);
    if (magnitude > e->largest || (code == sign_bit && e->nan == sign_bit))
        size = magnitude == e->infinity ? INFINITY : NAN;
    return code & sign_bit ? -size : size;
}

static uint8_t encode_number(const Encoding *e, int sign_bit, float number)
{
    if (isnan(number))
        return (uint8_t)e->nan;
    float size = fminf(fabsf(number), decode_number(e, sign_bit, e->largest));
    int exponent = size > 0 ? MAX(ilogbf(size), 1 - e->bias) : 1 - e->bias;
    /* The significand's leading one, and a carry out of it, add to the exponent's field. */
    int magnitude = ((exponent + e->bias - 1) << e->mantissa_bits) +
                    (int)rintf(ldexpf(size, e->mantissa_bits - exponent));
    bool negative = signbit(number) && (magnitude || e->nan != sign_bit);
    return (uint8_t)(magnitude | (negative ? sign_bit : 0));
}

void minifloat_decode(float *to, const void *from, ElemType elem, int64_t count)
{
    int sign_bit = 1 << (elem_info[elem].bits - 1);
    float values[UINT8_MAX + 1];
    for (int code = 0; code < 2 * sign_bit; code++)
        values[code] = decode_number(&encodings[elem], sign_bit, code);
    for (int64_t first = 0; first < count; first += BLOCK) {
        uint8_t codes[BLOCK];
        int64_t length = MIN(BLOCK, count - first);
        unpack_elements(codes, from, elem, first, length);
        for (int64_t i = 0; i < length; i++)
            to[first + i] = values[codes[i]];
    }
}

void minifloat_encode(void *to, ElemType elem, const float *from, int64_t count)
{
    int sign_bit = 1 << (elem_info[elem].bits - 1);
    for (int64_t first = 0; first < count; first += BLOCK) {
        uint8_t codes[BLOCK];
        int64_t length = MIN(BLOCK, count - first);
        for (int64_t i = 0; i < length; i++)
            codes[i] = encode_number(&encodings[elem], sign_bit, from[first + i]);
        pack_elements((char *)to + elem_count_bytes(elem, first), codes, elem, length);
    }
}
