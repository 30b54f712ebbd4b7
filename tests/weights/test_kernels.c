/* The tuned loops against their definitions. */
#include "expect.h"

#include "base/arena.h"
#include "kernels/elem.h"
#include "kernels/float_math.h"
#include "kernels/gemm.h"

static uint16_t narrow_to_bits(ElemType elem, double number)
{
    uint16_t bits;
    convert_elements(&bits, elem, &number, ELEM_F64, 1);
    return bits;
}

static double widen_from_bits(ElemType elem, int bits)
{
    double number;
    convert_elements(&number, ELEM_F64, &(uint16_t){(uint16_t)bits}, elem, 1);
    return number;
}

/* Every finite number, and the doubles on and beside the tie with its successor. */
static void test_16_bit_floats(ElemType elem, int fraction_bits, int bias)
{
    int one = 1 << fraction_bits, infinity = 0x8000 - one;
    double previous = 0;
    for (int bits = 1; bits <= infinity; bits++) {
        int exponent = bits / one;
        double number = ldexp(bits % one + (exponent ? one : 0), MAX(exponent, 1) - bias) / one;
        double tie = (previous + number) / 2;
        EXPECT(widen_from_bits(elem, bits) == (bits == infinity ? INFINITY : number));
        EXPECT(narrow_to_bits(elem, number) == bits &&
               narrow_to_bits(elem, -number) == (bits | 0x8000));
        EXPECT(narrow_to_bits(elem, tie) == (bits & ~1));
        EXPECT(narrow_to_bits(elem, nextafter(tie, 0)) == bits - 1);
        EXPECT(narrow_to_bits(elem, nextafter(tie, INFINITY)) == bits);
        previous = number;
    }
    EXPECT(narrow_to_bits(elem, 1e300) == infinity && narrow_to_bits(elem, 1e-300) == 0);
    EXPECT(isnan(widen_from_bits(elem, narrow_to_bits(elem, NAN))) &&
           isnan(widen_from_bits(elem, infinity + 1)));
}

static void test_large_integers_round_once(void)
{
    int64_t above_tie = (INT64_C(257) << 53) + 1;
    uint16_t bits;
    convert_elements(&bits, ELEM_BF16, &above_tie, ELEM_I64, 1);
    EXPECT(widen_from_bits(ELEM_BF16, bits) == ldexp(258, 53));
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static bool is_within_3_ulps(float actual, double exact)
{
    float nearest = (float)exact;
    if (!isfinite(nearest))
        return isnan(nearest) ? isnan(actual) : actual == nearest;
    return fabs(actual - exact) <=
           3 * (double)(nextafterf(fabsf(nearest), INFINITY) - fabsf(nearest));
}

static void expect_accurate_at(float x)
{
    EXPECT(is_within_3_ulps(exp_f32(x), exp((double)x)));
    EXPECT(is_within_3_ulps(tanh_f32(x), tanh((double)x)));
    EXPECT(is_within_3_ulps(erf_f32(x), erf((double)x)));
    EXPECT(is_within_3_ulps(sigmoid_f32(x), sigmoid(x)));
}

/* An array is converted with processor instructions, and a single element is not. */
static void test_f16_vector_conversion_matches_scalar(void)
{
    enum { RUN = 16 };
    for (uint32_t first = 0; first < 1 << 16; first += RUN) {
        uint16_t halves[RUN], narrow[RUN], half;
        uint32_t singles[RUN], wide[RUN], single;
        for (uint32_t i = 0; i < RUN; i++) {
            halves[i] = (uint16_t)(first + i);
            singles[i] = (first + i) << 16 | (first / RUN % 16) << 12 | first / 256 % 2;
        }
        convert_elements(wide, ELEM_F32, halves, ELEM_F16, RUN);
        convert_elements(narrow, ELEM_F16, singles, ELEM_F32, RUN);
        for (int i = 0; i < RUN; i++) {
            convert_elements(&single, ELEM_F32, &halves[i], ELEM_F16, 1);
            convert_elements(&half, ELEM_F16, &singles[i], ELEM_F32, 1);
            EXPECT(single == wide[i] && half == narrow[i]);
        }
    }
}

static void test_f32_to_i8_matches_f64_to_i8(void)
{
    const float numbers[] = {0,        -0.9f,   127.9f,  -128,     300,      0x1p31f - 128, 0x1p31f,
                             -0x1p31f, 0x1p62f, 0x1p63f, -0x1p63f, INFINITY, -INFINITY,     NAN};
    int8_t direct[COUNT_OF(numbers)], through_doubles[COUNT_OF(numbers)];
    double doubles[COUNT_OF(numbers)];
    convert_elements(direct, ELEM_I8, numbers, ELEM_F32, COUNT_OF(numbers));
    convert_elements(doubles, ELEM_F64, numbers, ELEM_F32, COUNT_OF(numbers));
    convert_elements(through_doubles, ELEM_I8, doubles, ELEM_F64, COUNT_OF(numbers));
    EXPECT(memcmp(direct, through_doubles, sizeof direct) == 0);
}

static void test_float_math(void)
{
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 4099)
        expect_accurate_at(float_from_bits((uint32_t)bits));
    expect_accurate_at(INFINITY);
    expect_accurate_at(-INFINITY);
}

/* Small integers, whose sums are exact. */
static float *draw_floats(Arena *arena, uint64_t *state, int64_t count)
{
    float *numbers = NEW_ARRAY(arena, float, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = (float)(random_below(state, 9) - 4);
    return numbers;
}

static Matrix draw_matrix(Arena *arena, uint64_t *state, int64_t rows, int64_t columns)
{
    const float *data = draw_floats(arena, state, rows * columns);
    return random_below(state, 2) ? (Matrix){data, columns, 1} : (Matrix){data, 1, rows};
}

static float get_entry(Matrix matrix, int64_t row, int64_t column)
{
    return ((const float *)matrix.data)[row * matrix.row_stride + column * matrix.column_stride];
}

static void test_gemm(Context *cx, uint64_t seed)
{
    static const int64_t sizes[] = {0, 1, 2, 6, 7, 16, 33, 64, 130, 401};
    Arena arena = {.cx = cx};
    Gemm p = {ELEM_F32};
    p.m = sizes[random_below(&seed, COUNT_OF(sizes))];
    p.n = sizes[random_below(&seed, COUNT_OF(sizes))];
    p.k = sizes[random_below(&seed, COUNT_OF(sizes))];
    p.a = draw_matrix(&arena, &seed, p.m, p.k);
    p.b = draw_matrix(&arena, &seed, p.k, p.n);
    p.c_stride = p.n + 1;
    const float *c = p.c = draw_floats(&arena, &seed, p.m * p.c_stride + p.n);
    const float *old = arena_copy(&arena, c, (size_t)(p.m * p.c_stride + p.n), sizeof(float));
    const Matrix starts[] = {{0}, {old, 1, 0}, {old, 0, 1}, {old, p.c_stride, 1}};
    Matrix start = p.start = starts[random_below(&seed, COUNT_OF(starts))];
    if (start.row_stride && start.column_stride)
        p.start.data = c;
    gemm(cx, &p);
    for (int64_t index = 0; index < p.m * p.c_stride; index++) {
        int64_t row = index / p.c_stride, column = index % p.c_stride;
        float sum = column == p.n ? old[index] : start.data ? get_entry(start, row, column) : 0;
        for (int64_t k = 0; column < p.n && k < p.k; k++)
            sum += get_entry(p.a, row, k) * get_entry(p.b, k, column);
        EXPECT(c[index] == sum);
    }
    arena_release(&arena);
}

static void run_all_tests(void *cx)
{
    test_16_bit_floats(ELEM_F16, 10, 15);
    test_16_bit_floats(ELEM_BF16, 7, 127);
    test_large_integers_round_once();
    test_f32_to_i8_matches_f64_to_i8();
    test_f16_vector_conversion_matches_scalar();
    test_float_math();
    for (uint64_t seed = 0; seed < 300; seed++)
        test_gemm(cx, seed * 0x9e3779b97f4a7c15u);
}

int main(void)
{
    return run_tests(run_all_tests);
}
