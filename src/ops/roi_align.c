/* roi_align. The samples of a bin form a grid, so the weight of a pixel is the product of a row
 * weight and a column weight. Positions are computed in single precision, as in the runtimes. */
#include <math.h>

#include "ops/expect.h"
#include "ops/families.h"
#include "ops/notation.h"
#include "ops/rows.h"
#include "ops/window.h"

enum { MAX_SAMPLES = 1 << 16 }; /* Along one side of a bin. */

static void infer_roi_align(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *boxes = node->in[1], *images = node->in[2];
    const Attrs *attrs = node->attrs;
    expect_rank(inference, x, 4, "the image");
    expect_rank(inference, images, 1, "the image indices");
    expect_shape(inference, boxes, SHAPE(get_dim(images, 0), dim_from_int(4)), "the boxes");
    expect_elem(inference, boxes, x->elem, "the boxes");
    REQUIRE(inference->cx, elem_is_float(x->elem) && elem_is_integer(images->elem),
            "the image must be a float type and its indices an integer type, not %s and %s",
            elem_get_name(x->elem), elem_get_name(images->elem));
    expect_at_least(inference, attrs->height, 1, "`height`");
    expect_at_least(inference, attrs->width, 1, "`width`");
    expect_at_least(inference, attrs->size, 0, "`size`");
    REQUIRE(inference->cx, attrs->combine == COMBINE_ADD, "`combine` must be add, not " STR_FMT,
            STR_ARG(get_choice(attr_info[ATTR_COMBINE].enum_names, (int)attrs->combine)));
    copy_operand_type(inference, node);
    Dim *dims = inference->out->shape.dims;
    dims[0] = unify_dims(inference, get_dim(boxes, 0), get_dim(images, 0),
                         "the counts of boxes and image indices");
    dims[get_spatial_axis(attrs->layout, 0)] = dim_from_int(attrs->height);
    dims[get_spatial_axis(attrs->layout, 1)] = dim_from_int(attrs->width);
}

/* The weights of the pixels along one axis. Only those from `first` up to `end` are not zero. */
typedef struct AxisWeights {
    int bins;
    int64_t size, first, end;
    double *weights;
} AxisWeights;

/* The box starts at ends[0] and ends at ends[2]. */
static void compute_bin_weights(Context *cx, const Attrs *attrs, const float *ends, int64_t index,
                                AxisWeights *axis)
{
    float shift = attrs->centered ? 0.5F : 0, start = ends[0] * attrs->alpha - shift;
    float length = ends[2] * attrs->alpha - shift - start;
    float bin = (attrs->centered ? length : fmaxf(length, 1)) / (float)axis->bins;
    float count = attrs->size ? (float)attrs->size : fmaxf(ceilf(bin), 0);
    if (count > MAX_SAMPLES)
        fail(cx, NF_UNSUPPORTED, "a bin needs %g samples per axis, but the limit is %d", count,
             MAX_SAMPLES);
    while (axis->first < axis->end)
        axis->weights[axis->first++] = 0;
    axis->first = axis->size;
    axis->end = 0;
    for (int sample = 0; sample < (int)count && axis->size; sample++) {
        float position = start + (float)index * bin + ((float)sample + 0.5F) * bin / count;
        if (!(position >= -1 && position <= (float)axis->size))
            continue;
        double inside = fmin(fmax(position, 0), (double)(axis->size - 1));
        int64_t below = (int64_t)inside, above = MIN(below + 1, axis->size - 1);
        axis->weights[below] += (1 - (inside - (double)below)) / count;
        axis->weights[above] += (inside - (double)below) / count;
        axis->first = MIN(axis->first, below);
        axis->end = MAX(axis->end, above + 1);
    }
}

static void sum_bin(double *pixel, const Tensor *x, int64_t image, const AxisWeights *rows,
                    const AxisWeights *columns)
{
    int64_t channels = x->shape[3];
    memset(pixel, 0, elem_count_bytes(ELEM_F64, channels));
    for (int64_t row = rows->first; row < rows->end; row++)
        for (int64_t column = columns->first; column < columns->end; column++) {
            const double *source = tensor_get_address(
                x, ((image * rows->size + row) * columns->size + column) * channels);
            double weight = rows->weights[row] * columns->weights[column];
            for (int64_t channel = 0; channel < channels; channel++)
                pixel[channel] += weight * source[channel];
        }
}

static void eval_roi_align(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    if (tensor_get_count(out) == 0)
        return;
    const Attrs *attrs = node->attrs;
    Perm perm = get_layout_perm(attrs->layout, CHANNELS_LAST, 4);
    Tensor floats = scratch_convert(ev, in, ELEM_F64), x = scratch_transpose(ev, &floats, perm);
    Tensor result = scratch_allocate_result(ev, out, perm, ELEM_F64);
    const float *box = scratch_convert(ev, &in[1], ELEM_F32).data;
    const int64_t *images = in[2].data;
    AxisWeights rows = {attrs->height, x.shape[1],
                        .weights = NEW_ARRAY(ev->scratch, double, x.shape[1])};
    AxisWeights columns = {attrs->width, x.shape[2],
                           .weights = NEW_ARRAY(ev->scratch, double, x.shape[2])};
    double *pixel = result.data;
    for (int64_t i = 0; i < result.shape[0]; i++, box += 4) {
        REQUIRE(ev->cx, images[i] >= 0 && images[i] < x.shape[0],
                "image index %lld is out of range [0, %lld)", (long long)images[i],
                (long long)x.shape[0]);
        for (int row = 0; row < rows.bins; row++) {
            compute_bin_weights(ev->cx, attrs, box + 1, row, &rows);
            for (int column = 0; column < columns.bins; column++, pixel += x.shape[3]) {
                compute_bin_weights(ev->cx, attrs, box, column, &columns);
                sum_bin(pixel, &x, images[i], &rows, &columns);
            }
        }
    }
    store_transposed(ev, out, perm, &result);
}

const Family roi_align_family = {infer_roi_align, eval_roi_align};
