/* Casts. A block of elements is widened without loss to f32, f64, i64 or u64 and then narrowed, so
 * each is rounded once. */
#include <math.h>

#include "kernels/elem.h"
#include "kernels/simd.h"

enum { BLOCK = 512 };

#define FLOAT_SIGN 0x80000000u
#define FLOAT_INFINITY 0x7f800000u
#define FLOAT_QUIET 0x00400000u

INLINE float f16_to_float(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffu;
    uint32_t normal = (magnitude << 13) + ((127u - 15u) << 23);
    uint32_t subnormal = float_to_bits((float)(int32_t)magnitude * 0x1p-24f);
    uint32_t bits = magnitude < 0x400 ? subnormal : normal;
    bits |= magnitude >= 0x7c00 ? FLOAT_INFINITY : 0;
    bits |= magnitude > 0x7c00 ? FLOAT_QUIET : 0;
    return float_from_bits(bits | (uint32_t)(half & 0x8000u) << 16);
}

/* Drops the low bits, rounding to nearest even. */
INLINE uint32_t round_to_even(uint32_t bits, int dropped)
{
    return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

INLINE uint16_t float_to_f16(float number)
{
    uint32_t magnitude = float_to_bits(number) & ~FLOAT_SIGN;
    uint32_t normal = round_to_even(magnitude - ((127u - 15u) << 23), 13);
    /* The last place of 0.5 is the step between subnormals, so this sum rounds to it. */
    uint32_t subnormal = float_to_bits(float_from_bits(magnitude) + 0.5f) - float_to_bits(0.5f);
    uint32_t half = magnitude < float_to_bits(0x1p-14f) ? subnormal : MIN(normal, 0x7c00u);
    half |= magnitude > FLOAT_INFINITY ? (magnitude | FLOAT_QUIET) >> 13 & 0x3ffu : 0;
    return (uint16_t)(half | (float_to_bits(number) & FLOAT_SIGN) >> 16);
}

INLINE float bf16_to_float(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}

INLINE uint16_t float_to_bf16(float number)
{
    uint32_t bits = float_to_bits(number);
    return (uint16_t)((bits & ~FLOAT_SIGN) > FLOAT_INFINITY ? bits >> 16 | 0x40
                                                            : round_to_even(bits, 16));
}

/* Rounds to odd: an inexact result gets an odd significand, so a later rounding to 16 bits equals
 * direct rounding. */
INLINE float round_to_odd(double number)
{
    float nearest = (float)number;
    if (nearest == number || isnan(number))
        return nearest;
    return float_from_bits((float_to_bits(nearest) - (fabsf(nearest) > fabs(number))) | 1);
}

/* Rounds an integer to odd, first to the 53 bits of a double. */
INLINE float round_u64_to_odd(uint64_t number)
{
    uint64_t low = number >> 53 ? number & 0x7ff : 0;
    return round_to_odd((double)((number - low) | (low ? 0x800 : 0)));
}

INLINE float round_i64_to_odd(int64_t number)
{
    return number < 0 ? -round_u64_to_odd(-(uint64_t)number) : round_u64_to_odd((uint64_t)number);
}

/* Saturates. The formats do not specify the result for out-of-range floats, and in C it is
 * undefined. */
INLINE int64_t truncate_to_i64(double number)
{
    if (fabs(number) < 0x1p63)
        return (int64_t)number;
    return number > 0 ? INT64_MAX : INT64_MIN;
}

/* Computes the low byte of truncate_to_i64() in vectorizable form. Floats from 2^31 up are
 * multiples of 256. */
INLINE int32_t truncate_to_byte(float number)
{
    return (int32_t)(fabsf(number) < 0x1p31f ? number : number >= 0x1p63f ? -1.0f : 0.0f);
}

INLINE uint64_t truncate_to_u64(double number)
{
    if (number >= 0x1p63)
        return number < 0x1p64 ? (uint64_t)number : UINT64_MAX;
    return (uint64_t)truncate_to_i64(number);
}

/* to[i] = expression of x = from[i] */
#define EACH(To, From, expression)                          \
    for (int64_t i = 0; i < count; i++) {                   \
        From x;                                             \
        memcpy(&x, from + i * (int64_t)sizeof x, sizeof x); \
        To y = (To)(expression);                            \
        memcpy(to + i * (int64_t)sizeof y, &y, sizeof y);   \
    }                                                       \
    break

static ElemType get_wide_type(ElemType elem)
{
    if (elem_info[elem].bits == 64)
        return elem;
    return elem_is_float(elem) ? ELEM_F32 : ELEM_I64;
}

/* clang-format off */
VECTORIZED static void widen_elements(char *restrict to, const char *restrict from, ElemType elem,
                             int64_t count)
{
    switch (elem) {
    case ELEM_BOOL: EACH(int64_t, uint8_t, x != 0);
    case ELEM_I8:   EACH(int64_t, int8_t, x);
    case ELEM_I16:  EACH(int64_t, int16_t, x);
    case ELEM_I32:  EACH(int64_t, int32_t, x);
    case ELEM_U8:   EACH(int64_t, uint8_t, x);
    case ELEM_U16:  EACH(int64_t, uint16_t, x);
    case ELEM_U32:  EACH(int64_t, uint32_t, x);
    case ELEM_F16:  EACH(float, uint16_t, f16_to_float(x));
    case ELEM_BF16: EACH(float, uint16_t, bf16_to_float(x));
    default:        assert(!"a type that is not computable");
    }
}

/* Converts through i32, because few processors have vector conversions from i64. */
VECTORIZED static void widen_bytes(char *restrict to, const char *restrict from, ElemType elem,
                                   int64_t count)
{
    switch (elem) {
    case ELEM_I8: EACH(float, int8_t, x);
    default:      EACH(float, uint8_t, x);
    }
}

#define DEFINE_NARROW(name, Wide, as_byte, as_integer, as_odd_float)                            \
    VECTORIZED static void name(char *restrict to, ElemType elem, const char *restrict from,   \
                                int64_t count)                                                  \
    {                                                                                           \
        switch (elem) {                                                                         \
        case ELEM_BOOL:               EACH(uint8_t, Wide, x != 0);                              \
        case ELEM_I8:  case ELEM_U8:  EACH(uint8_t, Wide, as_byte(x));                          \
        case ELEM_I16: case ELEM_U16: EACH(uint16_t, Wide, as_integer(x));                      \
        case ELEM_I32: case ELEM_U32: EACH(uint32_t, Wide, as_integer(x));                      \
        case ELEM_I64:                EACH(uint64_t, Wide, as_integer(x));                      \
        case ELEM_U64:                EACH(uint64_t, Wide, AS_U64(x));                          \
        case ELEM_F16:                EACH(uint16_t, Wide, float_to_f16(as_odd_float(x)));      \
        case ELEM_BF16:               EACH(uint16_t, Wide, float_to_bf16(as_odd_float(x)));     \
        case ELEM_F32:                EACH(float, Wide, x);                                     \
        case ELEM_F64:                EACH(double, Wide, x);                                    \
        default:                      assert(!"a type that is not computable");                 \
        }                                                                                       \
    }

#define AS_U64(x) _Generic(x, int64_t: (x), uint64_t: (x), default: truncate_to_u64((double)(x)))

DEFINE_NARROW(narrow_f32, float, truncate_to_byte, truncate_to_i64, )
DEFINE_NARROW(narrow_f64, double, truncate_to_i64, truncate_to_i64, round_to_odd)
DEFINE_NARROW(narrow_i64, int64_t, , , round_i64_to_odd)
DEFINE_NARROW(narrow_u64, uint64_t, , , round_u64_to_odd)
/* clang-format on */

#if defined(__x86_64__)
#include <immintrin.h>

/* Gives the same bits as the portable code, also for NaN. Every processor with AVX2 has F16C. */
__attribute__((target("f16c"))) static int64_t convert_f16_with_f16c(char *to, const char *from,
                                                                     bool widens, int64_t count)
{
    int64_t i = 0;
    for (; widens && i + 8 <= count; i += 8)
        _mm256_storeu_si256(
            (void *)(to + 4 * i),
            _mm256_castps_si256(_mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + 2 * i)))));
    for (; !widens && i + 8 <= count; i += 8) {
        __m256 floats = _mm256_castsi256_ps(_mm256_loadu_si256((const void *)(from + 4 * i)));
        _mm_storeu_si128((void *)(to + 2 * i), _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    }
    return i;
}
#endif

/* Converts the leading elements with a processor instruction, if there is one. Returns their
 * count. */
static int64_t convert_natively(void *to, ElemType to_elem, const void *from, ElemType from_elem,
                                int64_t count)
{
#if defined(__x86_64__)
    bool widens = from_elem == ELEM_F16 && to_elem == ELEM_F32;
    if ((widens || (from_elem == ELEM_F32 && to_elem == ELEM_F16)) &&
        __builtin_cpu_supports("avx2"))
        return convert_f16_with_f16c(to, from, widens, count);
#endif
    (void)to, (void)to_elem, (void)from, (void)from_elem, (void)count;
    return 0;
}

static void convert_block(char *to, ElemType to_elem, const char *from, ElemType from_elem,
                          int64_t count)
{
    bool as_floats = (from_elem == ELEM_I8 || from_elem == ELEM_U8) && elem_is_float(to_elem);
    ElemType wide_elem = as_floats ? ELEM_F32 : get_wide_type(from_elem);
    int64_t wide[BLOCK];
    if (wide_elem != from_elem) {
        (as_floats ? widen_bytes : widen_elements)(wide_elem == to_elem ? to : (char *)wide, from,
                                                   from_elem, count);
        if (wide_elem == to_elem)
            return;
        from = (const char *)wide;
    }
    if (wide_elem == ELEM_F32)
        narrow_f32(to, to_elem, from, count);
    else if (wide_elem == ELEM_F64)
        narrow_f64(to, to_elem, from, count);
    else if (wide_elem == ELEM_I64)
        narrow_i64(to, to_elem, from, count);
    else
        narrow_u64(to, to_elem, from, count);
}

void convert_elements(void *to, ElemType to_elem, const void *from, ElemType from_elem,
                      int64_t count)
{
    if (to_elem == from_elem) {
        if (elem_count_bytes(to_elem, count) > 0)
            memmove(to, from, elem_count_bytes(to_elem, count));
        return;
    }
    int64_t done = convert_natively(to, to_elem, from, from_elem, count);
    for (int64_t first = done; first < count; first += BLOCK) {
        int64_t length = MIN(BLOCK, count - first);
        const char *source = (const char *)from + elem_count_bytes(from_elem, first);
        char *destination = (char *)to + elem_count_bytes(to_elem, first);
        char unpacked_source[BLOCK], unpacked_result[BLOCK];
        if (elem_is_packed(from_elem)) {
            unpack_elements(unpacked_source, source, from_elem, 0, length);
            source = unpacked_source;
        }
        convert_block(elem_is_packed(to_elem) ? unpacked_result : destination,
                      elem_get_unpacked(to_elem), source, elem_get_unpacked(from_elem), length);
        if (elem_is_packed(to_elem))
            pack_elements(destination, unpacked_result, to_elem, length);
    }
}
