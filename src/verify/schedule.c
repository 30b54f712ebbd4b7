#include "verify/schedule.h"

#include <math.h>

#include "verify/sizing.h"

/* Two samples show whether the outputs depend on the inputs, and a third has other sizes. A cheap
 * pair of graphs gets more, and so does one with an unexercised part or a ranking. */
enum { STATIC_SAMPLES = 2, DYNAMIC_SAMPLES = 3, RETRY_SAMPLES = 6, MAX_GENERAL_SAMPLES = 12 };
enum { MAX_TARGETED_SAMPLES = 128 };

/* A cheap graph gets a sample in which each dynamic size is larger than this. */
enum { LARGE_SIZE = 64 };

/* Work budgets of the reference: some tens of milliseconds, and a few seconds. */
static const double cheap_work = 0x1p25, costly_work = 0x1p30;

/* The work budget of one sample that crosses a size threshold of only one graph. */
static const double max_sample_work = 0x1p32;

/* A size threshold that only a larger input crosses stands for "no limit". */
static const double max_input_elements = 0x1p32;

/* A larger threshold guards against overflow, and inputs near it would cause one. */
static const double max_input_magnitude = 0x1p40;

typedef enum PlanKind {
    FEED_OPTIONAL_INPUTS,
    SPLIT_DIM_NAME,
    CROSS_SIZE_THRESHOLD,
    CROSS_VALUE_THRESHOLD,
    EXPLORE_VALUES /* Only while something is unexercised. */
} PlanKind;

/* A targeted sample. It is skipped if earlier ones have achieved its purpose. */
typedef struct SamplePlan {
    PlanKind kind;
    SampleRequest request;
    bool is_important; /* It aims at a difference between the graphs. */

    SizeTarget target; /* For CROSS_SIZE_THRESHOLD, whose shapes are computed on demand. */
    SizingStrategy strategy;

    const Coverage *coverage; /* For CROSS_VALUE_THRESHOLD: the SEEN_ flags that it is to add. */
    size_t threshold_index;
    unsigned sides;
} SamplePlan;

struct Schedule {
    Arena *arena;
    const Pairing *pairing;
    const Tolerances *tolerances;
    const GraphCoverage *coverage;
    Sampler *sampler;
    Sizing sizing;
    bool *unfed_inputs; /* Per input: it is optional in both graphs, and was never fed. */
    ARRAY(const Tensor *) committed_shapes;

    bool has_ranking; /* Outputs pass through a choice of the best scores, which hides most errors.
                       */
    size_t general_count, committed_count;
    double general_work, base_work;

    bool has_plans;
    ARRAY(SamplePlan) plans;
    size_t next_plan;
    ARRAY(SampleRequest) drawn_requests;
    double targeted_work;
    ARRAY(SizeTarget) skipped_targets; /* Important ones that cost too much. */
};

static size_t count_inputs(const Schedule *schedule)
{
    return schedule->pairing->reference->inputs.count;
}

Schedule *schedule_new(Arena *arena, const Pairing *pairing, const Tolerances *tolerances,
                       const GraphCoverage *coverage)
{
    Schedule *schedule = NEW(arena, Schedule);
    *schedule = (Schedule){arena, pairing, tolerances, coverage, .sizing = {arena, pairing}};
    schedule->unfed_inputs = NEW_ARRAY(arena, bool, count_inputs(schedule));

    FOR_NODES (node, pairing->reference)
        schedule->has_ranking |= is_op(node, OP_ARG_MAX) || is_op(node, OP_ARG_MIN) ||
                                 is_op(node, OP_TOP_K) || is_op(node, OP_NMS);

    /* A size that only the candidate fixes holds for the samples. */
    const Shape **fixed_shapes = NEW_ARRAY(arena, const Shape *, count_inputs(schedule));
    for (size_t i = 0; i < pairing->candidate->inputs.count; i++) {
        int index = pairing->inputs[i];
        if (index < 0)
            continue;
        const Port *port = &pairing->reference->inputs.items[index];
        fixed_shapes[index] = pairing->candidate->inputs.items[i].value->shape;
        schedule->unfed_inputs[index] = port->default_value && port->value->uses &&
                                        elem_is_computable(port->default_value->elem) &&
                                        constant_get_count(port->default_value->constant) > 0;
    }
    schedule->sampler =
        sampler_new(arena, pairing->reference, fixed_shapes, tolerances->evaluation.seed);
    return schedule;
}

/* Planning */

static void add_plan(Schedule *schedule, SamplePlan plan)
{
    if (!plan.request.shapes)
        plan.request.shapes = schedule->sizing.base_shapes;
    PUSH(schedule->arena, schedule->plans, plan);
}

/* Random integers are often invalid, so the floats are fed alone first, then each other input. */
static void plan_optional_inputs(Schedule *schedule)
{
    const Ports *ports = &schedule->pairing->reference->inputs;
    bool *floats = NEW_ARRAY(schedule->arena, bool, ports->count);
    add_plan(schedule, (SamplePlan){FEED_OPTIONAL_INPUTS, {.optional_inputs = floats}, true});
    for (size_t i = 0; i < ports->count; i++) {
        if (!schedule->unfed_inputs[i])
            continue;
        floats[i] = elem_is_float(ports->items[i].default_value->elem);
        if (floats[i] || schedule->plans.count > MAX_TARGETED_SAMPLES)
            continue;
        bool *single = NEW_ARRAY(schedule->arena, bool, ports->count);
        single[i] = true;
        for (int attempt_index = 0; attempt_index < DYNAMIC_SAMPLES; attempt_index++)
            add_plan(schedule,
                     (SamplePlan){FEED_OPTIONAL_INPUTS, {.optional_inputs = single}, true});
    }
}

/* Batch axes come last, since their sizes rarely differ. */
static void plan_unequal_sizes(Schedule *schedule)
{
    const DynamicAxes *axes = &schedule->sizing.axes;
    for (int is_batch = 0; is_batch < 2; is_batch++)
        FOR_EACH (axis, *axes)
            if ((axis->axis == 0) == is_batch &&
                !dim_is_equal(axis->symbol, axes->items[axis->group].symbol))
                add_plan(schedule, (SamplePlan){SPLIT_DIM_NAME,
                                                {double_symbol(&schedule->sizing, axis->symbol)},
                                                !is_batch});
}

static void plan_size_target(Schedule *schedule, SizeTarget target, bool is_important)
{
    for (int strategy = 0; strategy < SIZING_STRATEGY_COUNT; strategy++)
        add_plan(schedule, (SamplePlan){CROSS_SIZE_THRESHOLD, .is_important = is_important,
                                        .target = target, .strategy = (SizingStrategy)strategy});
}

static bool has_size_bound(const Thresholds *thresholds, int64_t bound)
{
    FOR_EACH (threshold, thresholds->sizes)
        if (threshold->bound == bound)
            return true;
    return false;
}

static void plan_size_thresholds(Schedule *schedule, bool is_of_candidate)
{
    const Thresholds *other = &schedule->coverage[!is_of_candidate].thresholds;
    FOR_EACH (threshold, schedule->coverage[is_of_candidate].thresholds.sizes) {
        int64_t bound = threshold->bound;
        SizeTarget above = {threshold->size, is_of_candidate, bound + 1, INT64_MAX};
        SizeTarget equal = {threshold->size, is_of_candidate, bound, bound};
        bool is_important = threshold->relation != SIZE_INDEXES && !has_size_bound(other, bound);
        plan_size_target(schedule, above, is_important);
        /* Lowering tests sizes for 0, which only the source's own tests show to be intended. */
        if (threshold->relation != SIZE_TRUNCATED && (bound > 0 || !is_of_candidate))
            plan_size_target(schedule, equal, is_important);
    }
}

static bool has_value_bound(const Thresholds *thresholds, double bound)
{
    FOR_EACH (threshold, thresholds->values)
        if (threshold->bound == bound)
            return true;
    return false;
}

/* Integers such as masks and token ids keep their values unless `includes_integers` is set. */
static InputMask filter_inputs(const Schedule *schedule, InputMask inputs, bool includes_integers)
{
    InputMask eligible = 0;
    for (size_t i = 0; i < count_inputs(schedule); i++) {
        ElemType elem = schedule->sizing.base_shapes[i].elem;
        if (elem_is_float(elem) || (includes_integers && elem_is_integer(elem)))
            eligible |= get_input_bit(i);
    }
    return inputs & eligible;
}

/* Ranges relative to a threshold t, as t * center + max(|t|, 1 for t = 0) * [low, high]. */
static const struct {
    double center, low, high;
    unsigned sides;
} threshold_ranges[] = {
    {0, -2, 2, SEEN_BELOW | SEEN_ABOVE},
    {1, 0.25, 1, SEEN_BELOW | SEEN_ABOVE},
    {1, -1, -0.25, SEEN_BELOW | SEEN_ABOVE},
    {1, 0, 1, SEEN_EQUAL},
    {1, 0, 0, SEEN_EQUAL},
    {0, -64, 64, SEEN_BELOW | SEEN_ABOVE},
};

static void plan_value_thresholds(Schedule *schedule, bool is_of_candidate, size_t range_index)
{
    const GraphCoverage *graph_coverage = &schedule->coverage[is_of_candidate];
    const Thresholds *other = &schedule->coverage[!is_of_candidate].thresholds;
    unsigned sides = threshold_ranges[range_index].sides;
    for (size_t i = 0; i < graph_coverage->thresholds.values.count; i++) {
        const ValueThreshold *threshold = &graph_coverage->thresholds.values.items[i];
        double value = threshold->input_value, width = value != 0 ? fabs(value) : 1;
        bool is_predicate = has_trait(threshold->node, PREDICATE);
        if (!(sides & ~coverage_get_sides(graph_coverage->coverage, i)) ||
            width > max_input_magnitude || (sides == SEEN_EQUAL && !threshold->is_exact))
            continue;
        double center = value * threshold_ranges[range_index].center;
        bool is_integer = elem_is_integer(threshold->node->in[threshold->operand]->elem);
        SampleRequest request = {
            .inputs = filter_inputs(schedule, threshold->inputs, is_integer || is_predicate),
            .low = center + width * threshold_ranges[range_index].low,
            .high = center + width * threshold_ranges[range_index].high,
            .favors_low = sides == SEEN_EQUAL};
        if (request.inputs)
            add_plan(schedule,
                     (SamplePlan){CROSS_VALUE_THRESHOLD, request,
                                  range_index == 0 && !has_value_bound(other, threshold->bound),
                                  .coverage = graph_coverage->coverage, i, sides});
    }
}

/* For conditions that no constant describes, such as a comparison of two tensors. */
static void plan_exploration(Schedule *schedule)
{
    static const double ranges[][2] = {{-1, 0},   {0, 0},   {-1e3, 1e3}, {0, 1e3},
                                       {-1e3, 0}, {0, 1e6}, {-1e6, 0},   {-1e-6, 1e-6}};
    for (int includes_integers = 0; includes_integers < 2; includes_integers++) {
        InputMask inputs = filter_inputs(schedule, ~(InputMask)0, includes_integers);
        for (size_t i = 0; inputs && i < COUNT_OF(ranges); i++)
            add_plan(schedule,
                     (SamplePlan){EXPLORE_VALUES, {.inputs = inputs, ranges[i][0], ranges[i][1]}});
    }
}

static void plan_targeted_samples(Schedule *schedule)
{
    schedule->has_plans = true;
    schedule->sizing.axes = sampler_get_dynamic_axes(schedule->sampler);
    plan_optional_inputs(schedule);
    for (int i = 0; i < 2; i++)
        plan_size_thresholds(schedule, i);
    plan_unequal_sizes(schedule);
    for (size_t range_index = 0; range_index < COUNT_OF(threshold_ranges); range_index++)
        for (int i = 0; i < 2; i++)
            plan_value_thresholds(schedule, i, range_index);
    plan_exploration(schedule);
    FOR_EACH (axis, schedule->sizing.axes)
        plan_size_target(schedule, (SizeTarget){axis->symbol, false, LARGE_SIZE + 1, INT64_MAX},
                         false);
}

/* Drawing */

static bool is_target_met(const Schedule *schedule, const SizeTarget *target)
{
    FOR_EACH (shapes, schedule->committed_shapes)
        if (shapes_meet_target(&schedule->sizing, *shapes, target))
            return true;
    return false;
}

static bool is_needed(const Schedule *schedule, const SamplePlan *plan, bool has_gap)
{
    switch (plan->kind) {
    case FEED_OPTIONAL_INPUTS:
        for (size_t i = 0; i < count_inputs(schedule); i++)
            if (plan->request.optional_inputs[i] && schedule->unfed_inputs[i])
                return true;
        return false;
    case SPLIT_DIM_NAME:
        return true;
    case CROSS_SIZE_THRESHOLD:
        return !is_target_met(schedule, &plan->target);
    case CROSS_VALUE_THRESHOLD:
        /* Lower precision has a narrower range by design, so its limits are not sought. Some
         * elements at a bound and all elements at it are distinct cases, so both are drawn. */
        return (has_gap || schedule->tolerances->max_overall_error == 0) &&
               (plan->sides == SEEN_EQUAL ||
                plan->sides & ~coverage_get_sides(plan->coverage, plan->threshold_index));
    default:
        return has_gap;
    }
}

static bool have_same_shapes(const Schedule *schedule, const Tensor *a, const Tensor *b)
{
    FOR_EACH (port, schedule->pairing->reference->inputs)
        if (!port->default_value &&
            !tensor_has_same_type(&a[port->value->index], &b[port->value->index]))
            return false;
    return true;
}

static bool was_drawn(const Schedule *schedule, const SampleRequest *request)
{
    FOR_EACH (drawn, schedule->drawn_requests)
        if (!request->optional_inputs && !drawn->optional_inputs &&
            drawn->inputs == request->inputs && drawn->low == request->low &&
            drawn->high == request->high &&
            have_same_shapes(schedule, drawn->shapes, request->shapes))
            return true;
    return false;
}

static bool is_affordable(const Schedule *schedule, const SamplePlan *plan, bool has_gap)
{
    double work = schedule->base_work * estimate_growth(&schedule->sizing, plan->request.shapes);
    if (plan->is_important && plan->kind == CROSS_SIZE_THRESHOLD)
        return work <= MAX(max_sample_work, 2 * schedule->base_work);
    if (plan->kind == FEED_OPTIONAL_INPUTS)
        return true;
    double budget =
        plan->is_important || has_gap ? MAX(costly_work, 2 * schedule->base_work) : 2 * cheap_work;
    return schedule->drawn_requests.count < MAX_TARGETED_SAMPLES &&
           schedule->targeted_work + work <= budget;
}

static bool should_draw(Schedule *schedule, SamplePlan *plan, bool has_gap)
{
    if (!is_needed(schedule, plan, has_gap))
        return false;
    if (plan->kind == CROSS_SIZE_THRESHOLD)
        plan->request.shapes = find_shapes(&schedule->sizing, &plan->target, plan->strategy);
    if (!plan->request.shapes || was_drawn(schedule, &plan->request))
        return false;
    if (is_affordable(schedule, plan, has_gap))
        return true;
    if (plan->is_important && plan->kind == CROSS_SIZE_THRESHOLD &&
        plan->strategy == RESIZE_ONE_GROUP &&
        count_largest_input(&schedule->sizing, plan->request.shapes) <= max_input_elements)
        PUSH(schedule->arena, schedule->skipped_targets, plan->target);
    return false;
}

static bool needs_general_sample(const Schedule *schedule, bool has_gap)
{
    size_t count = sampler_is_dynamic(schedule->sampler) ? DYNAMIC_SAMPLES : STATIC_SAMPLES;
    if (schedule->general_work < cheap_work)
        count = MAX_GENERAL_SAMPLES;
    else if ((has_gap || schedule->has_ranking || schedule->committed_count < count) &&
             schedule->general_work < costly_work)
        count = RETRY_SAMPLES;
    return !schedule->has_plans && schedule->general_count < count;
}

static const Tensor *copy_shapes(const Schedule *schedule, const Tensor *inputs)
{
    Tensor *shapes = arena_copy(schedule->arena, inputs, count_inputs(schedule), sizeof(Tensor));
    for (size_t i = 0; i < count_inputs(schedule); i++)
        shapes[i].data = NULL;
    return shapes;
}

Sample schedule_next(Schedule *schedule, Arena *arena, Tensor *outputs, EvalOptions options,
                     bool has_unexercised_output)
{
    bool has_gap = has_unexercised_output ||
                   coverage_describe_gap(schedule->coverage[0].coverage, arena) ||
                   coverage_describe_gap(schedule->coverage[1].coverage, arena);
    options.work = &schedule->general_work;
    while (needs_general_sample(schedule, has_gap)) {
        const Tensor *inputs = sampler_next(schedule->sampler, arena, outputs, options);
        if (schedule->general_count++ == 0) {
            schedule->sizing.base_shapes = copy_shapes(schedule, inputs);
            schedule->base_work = sampler_get_last_work(schedule->sampler);
        }
        if (inputs)
            return (Sample){inputs};
    }

    if (!schedule->has_plans)
        plan_targeted_samples(schedule);
    options.work = &schedule->targeted_work;
    while (schedule->next_plan < schedule->plans.count) {
        SamplePlan *plan = &schedule->plans.items[schedule->next_plan++];
        if (!should_draw(schedule, plan, has_gap))
            continue;
        plan->request.allows_negative_indices = has_gap;
        PUSH(schedule->arena, schedule->drawn_requests, plan->request);
        const Tensor *inputs =
            sampler_draw(schedule->sampler, arena, &plan->request, outputs, options);
        if (inputs)
            return (Sample){inputs, plan->kind == SPLIT_DIM_NAME, plan->request.inputs != 0};
    }
    return (Sample){0};
}

static bool differs_from_default(const Tensor *input, const Value *default_value)
{
    return input->elem != ELEM_UNKNOWN &&
           (elem_is_float(input->elem) ||
            memcmp(input->data, constant_load(default_value->constant),
                   tensor_count_bytes(input)) != 0);
}

void schedule_commit(Schedule *schedule, const Sample *sample)
{
    schedule->committed_count++;
    for (size_t i = 0; i < count_inputs(schedule); i++)
        if (schedule->unfed_inputs[i])
            schedule->unfed_inputs[i] = !differs_from_default(
                &sample->inputs[i], schedule->pairing->reference->inputs.items[i].default_value);
    FOR_EACH (shapes, schedule->committed_shapes)
        if (have_same_shapes(schedule, *shapes, sample->inputs))
            return;
    PUSH(schedule->arena, schedule->committed_shapes, copy_shapes(schedule, sample->inputs));
}

size_t schedule_count_sizes(const Schedule *schedule)
{
    return sampler_is_dynamic(schedule->sampler) ? schedule->committed_shapes.count : 0;
}

const char *schedule_describe_gap(const Schedule *schedule, Arena *arena)
{
    for (size_t i = 0; i < count_inputs(schedule); i++)
        if (schedule->unfed_inputs[i])
            return str_format(arena,
                              "the optional input \"" STR_FMT "\" only had its default value",
                              STR_ARG(schedule->pairing->reference->inputs.items[i].name))
                .data;
    FOR_EACH (target, schedule->skipped_targets)
        if (!is_target_met(schedule, target))
            return str_format(
                       arena,
                       "only one model has a limit at size %lld, which is too large to sample",
                       (long long)(target->min - (target->max > target->min)))
                .data;
    return NULL;
}
