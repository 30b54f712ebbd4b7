/* Compares random chains of lazy constant expressions with the same steps on arrays of doubles. */
#include "expect.h"

#include "ir/constant.h"

typedef struct Pair {
    Constant *constant;
    double *numbers;
} Pair;

typedef struct Generator {
    Arena arena;
    uint64_t state;
} Generator;

static const ElemType elems[] = {ELEM_I2,  ELEM_U4,  ELEM_I4,  ELEM_I8,   ELEM_I64,
                                 ELEM_F16, ELEM_F32, ELEM_F32, ELEM_BF16, ELEM_F64};

static int64_t draw_integer(Generator *t, int64_t bound)
{
    return random_below(&t->state, bound);
}

/* Returns `numbers` encoded as `elem` at an odd address, and rounds them in place to that type. */
static char *encode_numbers(Generator *t, ElemType elem, double *numbers, int64_t count)
{
    char *bytes = NEW_ARRAY(&t->arena, char, elem_count_bytes(elem, count) + 1) + 1;
    convert_elements(bytes, elem, numbers, ELEM_F64, count);
    convert_elements(numbers, ELEM_F64, bytes, elem, count);
    return bytes;
}

static Pair draw_data(Generator *t, ElemType elem, int64_t count)
{
    double *numbers = NEW_ARRAY(&t->arena, double, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = (double)draw_integer(t, 100);
    return (Pair){constant_borrow(&t->arena, elem, count, encode_numbers(t, elem, numbers, count)),
                  numbers};
}

static int64_t draw_divisor(Generator *t, int64_t count)
{
    int64_t divisor = 1 + draw_integer(t, MIN(count, 400));
    while (count % divisor)
        divisor--;
    return divisor;
}

/* Reshapes, transposes, and now and then slices, reverses or broadcasts. */
static View draw_view(Generator *t, int64_t count)
{
    int64_t shape[4];
    int rank = 1 + (int)draw_integer(t, 4);
    for (int axis = 0; axis < rank; count /= shape[axis++])
        shape[axis] = axis == rank - 1 ? count : draw_divisor(t, count);
    View dense = view_make_dense(rank, shape), view = dense;
    for (int axis = 0; axis < rank; axis++) {
        int other = (int)draw_integer(t, axis + 1);
        int64_t size = shape[axis], stride = dense.strides[axis], choice = draw_integer(t, 12);
        if (choice == 0) {
            view.offset += (size - 1) * stride;
            stride = -stride;
        } else if (choice == 1) {
            int64_t start = draw_integer(t, size), step = 1 + draw_integer(t, 2);
            view.offset += start * stride;
            size = 1 + draw_integer(t, (size - start + step - 1) / step);
            stride *= step;
        } else if (choice == 2 && size == 1) {
            size = 2;
            stride = 0;
        }
        view.shape[axis] = view.shape[other];
        view.strides[axis] = view.strides[other];
        view.shape[other] = size;
        view.strides[other] = stride;
    }
    return view;
}

static Pair apply_view(Generator *t, Pair x)
{
    View view = draw_view(t, constant_get_count(x.constant));
    double *numbers = NEW_ARRAY(&t->arena, double, view_get_count(&view));
    for (int64_t i = 0; i < view_get_count(&view); i++) {
        int64_t source = view.offset, rest = i;
        for (int axis = view.rank - 1; axis >= 0; rest /= view.shape[axis--])
            source += rest % view.shape[axis] * view.strides[axis];
        numbers[i] = x.numbers[source];
    }
    return (Pair){constant_apply_view(&t->arena, x.constant, &view), numbers};
}

static Pair apply_cast(Generator *t, Pair x)
{
    ElemType elem = elems[draw_integer(t, COUNT_OF(elems))];
    encode_numbers(t, elem, x.numbers, constant_get_count(x.constant));
    return (Pair){constant_cast(&t->arena, x.constant, elem), x.numbers};
}

static Pair apply_subtract(Generator *t, Pair x)
{
    ElemType elem = constant_get_elem(x.constant);
    int64_t count = constant_get_count(x.constant);
    if (!elem_is_float(elem))
        return x;
    Pair y = draw_data(t, elem, count);
    bool swaps = draw_integer(t, 2);
    Pair a = swaps ? y : x, b = swaps ? x : y;
    for (int64_t i = 0; i < count; i++)
        x.numbers[i] = a.numbers[i] - b.numbers[i];
    encode_numbers(t, elem, x.numbers, count);
    return (Pair){constant_apply_arithmetic(&t->arena, ARITHMETIC_SUB, a.constant, b.constant),
                  x.numbers};
}

static Pair apply_concat(Generator *t, Pair x)
{
    int64_t rows = draw_divisor(t, constant_get_count(x.constant));
    int64_t left = draw_integer(t, 4), right = constant_get_count(x.constant) / rows,
            width = left + right;
    Pair y = draw_data(t, constant_get_elem(x.constant), rows * left);
    double *numbers = NEW_ARRAY(&t->arena, double, rows *width);
    for (int64_t i = 0; i < rows * width; i++)
        numbers[i] = i % width < left ? y.numbers[i / width * left + i % width]
                                      : x.numbers[i / width * right + i % width - left];
    Constant *parts[] = {y.constant, x.constant};
    return (Pair){constant_concat(&t->arena, parts, 2, rows), numbers};
}

static char *allocate_in_buffer(void *buffer, size_t size)
{
    return buffer_extend(buffer, size);
}

static void expect_agreement(Generator *t, Pair x)
{
    ElemType elem = constant_get_elem(x.constant);
    int64_t count = constant_get_count(x.constant), index = draw_integer(t, count);
    Str expected = {encode_numbers(t, elem, x.numbers, count), elem_count_bytes(elem, count)};
    Constant *plain = constant_borrow(&t->arena, elem, count, expected.data);
    bool uniform = true;
    for (int64_t i = 0; i < count; i++)
        uniform &= x.numbers[i] == x.numbers[0];

    EXPECT(constant_get_float(x.constant, index) == x.numbers[index]);
    EXPECT(constant_hash(x.constant) == constant_hash(plain));
    EXPECT(constant_is_equal(x.constant, plain));
    EXPECT(constant_is_uniform(x.constant) == uniform);

    Buffer file = {.cx = t->arena.cx};
    Splice splices[] = {{1, x.constant}, {2, plain}};
    write_spliced(file.cx,
                  output_new_in_memory(&t->arena, (OutputAllocator){allocate_in_buffer, &file}),
                  STR("<|>"), splices, 2);
    EXPECT(file.size == 2 * expected.size + 3);
    EXPECT(file.data[0] == '<' && file.data[expected.size + 1] == '|');
    EXPECT(str_is_equal((Str){file.data + 1, expected.size}, expected));
    EXPECT(str_is_equal((Str){file.data + 2 + expected.size, expected.size}, expected));
    buffer_release(&file);

    EXPECT(str_is_equal((Str){constant_load(x.constant), expected.size}, expected));
    x.numbers[index] = x.numbers[index] == 0;
    Constant *other =
        constant_borrow(&t->arena, elem, count, encode_numbers(t, elem, x.numbers, count));
    EXPECT(!constant_is_equal(x.constant, other));
}

static void test_chain(Context *cx, uint64_t seed, int64_t count, int steps)
{
    static Pair (*const kinds[])(Generator *, Pair) = {apply_view, apply_view,     apply_view,
                                                       apply_cast, apply_subtract, apply_concat};
    Generator t = {{.cx = cx}, seed * 0x9e3779b97f4a7c15u};
    Pair x = draw_data(&t, elems[draw_integer(&t, COUNT_OF(elems))], count);
    for (int i = 0; i < steps; i++)
        x = kinds[draw_integer(&t, COUNT_OF(kinds))](&t, x);
    expect_agreement(&t, x);
    arena_release(&t.arena);
}

static void test_cancelling(Context *cx)
{
    Generator t = {{.cx = cx}};
    Constant *data = draw_data(&t, ELEM_F16, 24).constant;
    Constant *x = constant_apply_view(&t.arena, data, &(View){3, {4, 2, 3}, {1, 12, 4}});
    x = constant_cast(&t.arena, x, ELEM_F32);
    x = constant_apply_view(&t.arena, x, &(View){3, {2, 3, 4}, {3, 1, 6}});
    EXPECT(constant_cast(&t.arena, x, ELEM_F16) == data);
    arena_release(&t.arena);
}

static void run_all_tests(void *cx)
{
    test_cancelling(cx);
    for (uint64_t seed = 0; seed < 3000; seed++)
        test_chain(cx, seed, 720, 1 + (int)(seed % 6));
    for (uint64_t seed = 0; seed < 50; seed++)
        test_chain(cx, seed, 60, 300);
    for (uint64_t seed = 0; seed < 24; seed++)
        test_chain(cx, seed, 1058400, 1 + (int)(seed % 3));
}

int main(void)
{
    return run_tests(run_all_tests);
}
