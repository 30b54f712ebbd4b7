/* Non-maximum suppression. Overlaps are computed in single precision, as runtimes do. */
#include <math.h>
#include <stdlib.h>

#include "ops/expect.h"
#include "ops/families.h"
#include "ops/rows.h"

enum { BOXES, SCORES, LIMIT, OVERLAP, MIN_SCORE };

static void infer_nms(Inference *inference, const Node *node)
{
    const Value *scores = node->in[SCORES];
    expect_rank(inference, scores, 3, "the scores");
    expect_shape(inference, node->in[BOXES],
                 SHAPE(get_dim(scores, 0), get_dim(scores, 2), dim_from_int(4)), "the boxes");
    expect_one_element(inference, node->in[LIMIT], "the box limit");
    expect_one_element(inference, node->in[OVERLAP], "the IoU threshold");
    expect_one_element(inference, node->in[MIN_SCORE], "the score threshold");
    inference->out->elem = ELEM_I64;
    inference->out->shape = *SHAPE(DIM_UNKNOWN, dim_from_int(3));
}

typedef struct Candidate {
    float score, low[2], high[2];
    int64_t index;
} Candidate;

typedef struct Suppression {
    bool centered, has_min_score;
    int64_t limit, box_count;
    float overlap, min_score;
    Candidate *candidates;
} Suppression;

static Candidate make_candidate(const float *box, bool centered, float score, int64_t index)
{
    Candidate candidate = {.score = score, .index = index};
    for (int axis = 0; axis < 2; axis++) {
        float a = box[axis], b = box[axis + 2];
        candidate.low[axis] = centered ? a - b / 2 : fminf(a, b);
        candidate.high[axis] = centered ? a + b / 2 : fmaxf(a, b);
    }
    return candidate;
}

static int compare_scores_descending(const void *left, const void *right)
{
    const Candidate *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static float compute_area(const Candidate *box)
{
    return (box->high[0] - box->low[0]) * (box->high[1] - box->low[1]);
}

static float compute_iou(const Candidate *a, const Candidate *b)
{
    float intersection = 1;
    for (int axis = 0; axis < 2; axis++)
        intersection *=
            fmaxf(fminf(a->high[axis], b->high[axis]) - fmaxf(a->low[axis], b->low[axis]), 0);
    return intersection > 0 ? intersection / (compute_area(a) + compute_area(b) - intersection) : 0;
}

/* Moves the selected boxes of one class to the front of the candidates, and returns their count. */
static int64_t suppress_boxes(const Suppression *nms, const float *boxes, const float *scores)
{
    Candidate *candidates = nms->candidates;
    int64_t count = 0, selected_count = 0;
    for (int64_t i = 0; i < nms->box_count; i++)
        if (nms->has_min_score ? scores[i] > nms->min_score : !isnan(scores[i]))
            candidates[count++] = make_candidate(boxes + 4 * i, nms->centered, scores[i], i);
    qsort(candidates, (size_t)count, sizeof *candidates, compare_scores_descending);
    for (int64_t i = 0; i < count && selected_count < nms->limit; i++) {
        int64_t selected_index = 0;
        while (selected_index < selected_count &&
               compute_iou(&candidates[selected_index], &candidates[i]) <= nms->overlap)
            selected_index++;
        if (selected_index == selected_count)
            candidates[selected_count++] = candidates[i];
    }
    return selected_count;
}

static void read_scalar(void *to, ElemType elem, const Tensor *tensor)
{
    if (tensor_is_present(tensor))
        convert_elements(to, elem, tensor->data, tensor->elem, 1);
}

static void eval_nms(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    int64_t classes = in[SCORES].shape[1], count = in[SCORES].shape[2];
    Suppression nms = {.centered = node->attrs->centered,
                       .has_min_score = tensor_is_present(&in[MIN_SCORE]),
                       .box_count = count,
                       .candidates = NEW_ARRAY(ev->scratch, Candidate, count)};
    read_scalar(&nms.limit, ELEM_I64, &in[LIMIT]);
    read_scalar(&nms.overlap, ELEM_F32, &in[OVERLAP]);
    read_scalar(&nms.min_score, ELEM_F32, &in[MIN_SCORE]);
    const float *boxes = scratch_convert(ev, &in[BOXES], ELEM_F32).data;
    const float *scores = scratch_convert(ev, &in[SCORES], ELEM_F32).data;

    ARRAY(int64_t) rows = {0};
    for (int64_t list = 0; count > 0 && list < in[SCORES].shape[0] * classes; list++) {
        int64_t selected_count =
            suppress_boxes(&nms, boxes + list / classes * count * 4, scores + list * count);
        for (int64_t i = 0; i < selected_count; i++) {
            PUSH(ev->scratch, rows, list / classes);
            PUSH(ev->scratch, rows, list % classes);
            PUSH(ev->scratch, rows, nms.candidates[i].index);
        }
    }
    *out = (Tensor){ELEM_I64, 2, {(int64_t)rows.count / 3, 3}};
    tensor_allocate(ev->cx, out);
    if (rows.count)
        memcpy(out->data, rows.items, rows.count * sizeof *rows.items);
}

const Family nms_family = {infer_nms, eval_nms};
