/* max_pool and avg_pool. Both are separable, so they are evaluated one axis at a time. */
#include "base/parallel.h"
#include "kernels/simd.h"
#include "ops/data_movement.h"
#include "ops/expect.h"
#include "ops/families.h"
#include "ops/rows.h"
#include "ops/sliding_window.h"
#include "ops/window.h"

static void infer_pool(Inference *inference, const Node *node)
{
    expect_image(inference, node->in[0]);
    infer_windows(inference, node);
}

enum { TASK_ELEMENTS = 1 << 14 };

/* Pooling along the middle axis of [outer, input_size, inner]. */
typedef struct Pooling {
    WindowAxis slide;
    const Tensor *x, *y;
    int64_t inner, windows_per_task;
    const void *start;       /* The initial value of each result. */
    const int64_t *divisors; /* For each window of an average; else NULL. */
} Pooling;

/* Accumulates one tap into consecutive windows, as a single run where the elements are
 * contiguous. */
#define DEFINE_POOL(name, T)                                                                      \
    INLINE void accumulate_##name(__typeof__(T) *restrict y, const T *x, int64_t stride,          \
                                  int64_t count, bool adds)                                       \
    {                                                                                             \
        for (int64_t i = 0; i < count; i++)                                                       \
            y[i] = adds ? y[i] + x[i * stride] : MAX(x[i * stride], y[i]);                        \
    }                                                                                             \
    VECTORIZED static void name(const Pooling *p, int64_t outer, int64_t first, int64_t end)      \
    {                                                                                             \
        const WindowAxis s = p->slide;                                                            \
        const int64_t inner = p->inner, *divisors = p->divisors;                                  \
        const T *x = tensor_get_address(p->x, outer * s.extent * inner),                          \
                start = *(const T *)p->start;                                                     \
        __typeof__(T) *y = tensor_get_address(p->y, outer * s.window_count * inner);              \
        for (int64_t i = first * inner; i < end * inner; i++)                                     \
            y[i] = start;                                                                         \
        int64_t last =                                                                            \
            count_terms_below(get_tap_position(&s, first, 0), s.dilation, s.tap_count, s.extent); \
        for (int64_t tap =                                                                        \
                 count_terms_below(get_tap_position(&s, end - 1, 0), s.dilation, s.tap_count, 0); \
             tap < last; tap++) {                                                                 \
            int64_t at = get_tap_position(&s, 0, tap);                                            \
            int64_t from = MAX(count_terms_below(at, s.stride, end, 0), first);                   \
            int64_t count = count_terms_below(at, s.stride, end, s.extent) - from;                \
            at += from * s.stride;                                                                \
            if (count > 0 && s.stride == 1)                                                       \
                accumulate_##name(y + from * inner, x + at * inner, 1, count * inner, divisors);  \
            else if (count > 0 && s.stride == 2 && inner == 1)                                    \
                accumulate_##name(y + from, x + at, 2, count, divisors);                          \
            else                                                                                  \
                for (int64_t i = 0; i < count; i++)                                               \
                    accumulate_##name(y + (from + i) * inner, x + (at + i * s.stride) * inner, 1, \
                                      inner, divisors);                                           \
        }                                                                                         \
        for (int64_t window = first; divisors && window < end; window++)                          \
            for (int64_t i = window * inner; i < (window + 1) * inner; i++)                       \
                y[i] /= (T)divisors[window];                                                      \
    }

DEFINE_POOL(pool_f32, float)
DEFINE_POOL(pool_f64, double)
DEFINE_POOL(pool_i64, int64_t)
DEFINE_POOL(pool_u64, uint64_t)

/* The tasks partition the windows of all outer indices. */
static void run_pool_task(void *data, size_t task, int worker)
{
    (void)worker;
    const Pooling *p = data;
    ElemType elem = p->x->elem;
    int64_t windows = p->slide.window_count, at = (int64_t)task * p->windows_per_task;
    int64_t end = MIN(at + p->windows_per_task, tensor_get_count(p->y) / p->inner);
    for (int64_t outer = at / windows; outer * windows < end; outer++)
        (elem == ELEM_F32   ? pool_f32
         : elem == ELEM_F64 ? pool_f64
         : elem == ELEM_I64 ? pool_i64
                            : pool_u64)(p, outer, MAX(at - outer * windows, 0),
                                        MIN(end - outer * windows, windows));
}

static const int64_t *count_taps(Evaluation *ev, const WindowAxis *slide, bool with_pads)
{
    int64_t *counts = NEW_ARRAY(ev->scratch, int64_t, slide->window_count);
    for (int64_t window = 0; window < slide->window_count; window++) {
        int64_t start = get_tap_position(slide, window, 0), step = slide->dilation;
        int64_t count =
            with_pads
                ? count_terms_below(start, step, slide->tap_count, slide->extent + slide->pad_end)
                : count_terms_below(start, step, slide->tap_count, slide->extent) -
                      count_terms_below(start, step, slide->tap_count, 0);
        counts[window] = MAX(count, 1);
    }
    return counts;
}

static void eval_pool(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    const Attrs *attrs = node->attrs;
    bool averages = is_op(node, OP_AVG_POOL), is_float = elem_is_float(in->elem);
    if (averages && !is_float)
        fail(ev->cx, NF_UNSUPPORTED,
             "cannot evaluate avg_pool on %s: runtimes round an integer average differently",
             elem_get_name(node->in[0]->elem));
    if (tensor_get_count(out) == 0)
        return;
    Number start, limit = averages ? (Number){0} : get_type_limit(node->out[0]->elem, false);
    convert_elements(&start, in->elem, &limit, is_float ? ELEM_F64 : in->elem, 1);
    Tensor x = *in;
    for (int index = 0; index < in->rank - 2; index++) {
        int axis = get_spatial_axis(attrs->layout, index);
        Tensor y = x;
        y.shape[axis] = out->shape[axis];
        y = index < in->rank - 3 ? scratch_allocate(ev, y) : *out;
        Pooling p = {
            make_window_axis(attrs, index, x.shape[axis], y.shape[axis], attrs->window.at[index]),
            &x, &y, tensor_count_range(&x, axis + 1, x.rank), .start = &start};
        p.divisors = averages ? count_taps(ev, &p.slide, attrs->count_pads) : NULL;
        p.windows_per_task = ceil_divide(TASK_ELEMENTS, MAX(p.inner, 1));
        parallel_for(
            ev->cx, (size_t)ceil_divide(tensor_get_count(&y) / MAX(p.inner, 1), p.windows_per_task),
            run_pool_task, &p);
        x = y;
    }
}

const Family pool_family = {infer_pool, eval_pool};
