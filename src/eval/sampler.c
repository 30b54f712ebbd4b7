#include "eval/sampler.h"

#include "eval/sample_values.h"
#include "ops/data_movement.h"

enum { MAX_INPUT_ELEMENTS = 1 << 26, LARGE_SIZE = 256 };

/* A rejection is slow after SLOW_WORK. These counts of slow rejections end the search over values,
 * and over sizes. */
enum { SLOW_WORK = 1 << 28, MAX_SLOW_REJECTIONS = 2, MAX_SLOW_SIZES = 8 };

/* A dynamic first axis gets `batch`. The other dynamic dimensions start at `size` and increase by
 * `step`; the one at the 1-based position `doubled` is doubled. */
typedef struct SizeChoice {
    int64_t batch, size, step, doubled;
} SizeChoice;

/* Unequal sizes come first, since they expose swapped axes. Networks that halve an image several
 * times need multiples of 32, a decoder's mask is as long as its cache and its input together, and
 * a recording is long while the sizes after it are batches. */
/* clang-format off */
static const SizeChoice size_choices[] = {
    {1, 7, 3}, {2, 32, 32}, {3, 1}, {2, 5},
    {1, 4, 0, 2}, {2, 3, 0, 2}, {1, 4, 0, 3}, {2, 3, 0, 3}, {1, 4, 0, 1}, {2, 3, 0, 1},
    {1, 32, 32}, {1, 64}, {2, 32}, {1, 1}, {2, 2}, {3, 3}, {4, 4}, {1, 3},
    {1, 128}, {1, 224}, {1, 256}, {1, 512},
    {1, 512, -512}, {1, 256, -256}, {1, 1024, -1024}, {1, 4096, -4096}, {1, 16000, -16000},
};
/* clang-format on */

/* Signed and unsigned data, then values that reach an activation's bounds or a norm's epsilon. */
static const struct {
    double low, high;
} float_ranges[] = {{-1, 1}, {0, 1}, {-8, 8}, {-0x1p-6, 0x1p-6}, {0, 255}, {-3, 3}};

/* For integers whose meaning is not known. The first suits masks, which are the commonest. */
static const struct {
    int64_t low, high;
} integer_ranges[] = {{0, 1}, {1, 4}, {-9, 9}, {1, 1}, {0, 0}};

/* The index of the fallback float range, and the number of integer ranges with more than one
 * value. */
enum { UNIT_FLOATS = 1, GENERAL_INTEGER_RANGES = 3 };

typedef struct Binding {
    Dim symbol;
    int64_t size;
} Binding;

struct Sampler {
    Arena *arena;
    const Graph *graph;
    const Shape *const *fixed_shapes;
    uint64_t seed;
    InputRole *roles;
    size_t drawn, tried_sizes;
    uint64_t tried[COUNT_OF(size_choices)]; /* A hash of the shapes that each choice gave. */
    ARRAY(const SizeChoice *) accepted;
    bool ignores_names;      /* Axes that share a name get independent sizes. */
    ARRAY(Binding) bindings; /* The dimension bindings of the current sample. */
    bool is_dynamic;
    int slow_rejections;
    double last_work;
    const char *first_error; /* The message of the first rejected sample. */
};

/* Sizes */

static Dim look_up_binding(Dim symbol, void *sampler)
{
    FOR_EACH (binding, ((Sampler *)sampler)->bindings)
        if (dim_is_equal(binding->symbol, symbol))
            return dim_from_int(binding->size);
    return DIM_UNKNOWN;
}

static bool have_same_size(const Sampler *sampler, Dim a, Dim b)
{
    return dim_is_equal(a, b) || (!sampler->ignores_names && dim_get_name(a).size &&
                                  str_is_equal(dim_get_name(a), dim_get_name(b)));
}

static const Binding *find_binding(const Sampler *sampler, Dim dim)
{
    const Binding *found = NULL;
    FOR_EACH (binding, sampler->bindings)
        if (dim_is_equal(binding->symbol, dim) ||
            (!found && have_same_size(sampler, binding->symbol, dim)))
            found = binding;
    return found;
}

static int64_t choose_size(Sampler *sampler, Dim dim, int64_t size)
{
    if (dim_is_const(dim))
        return dim.offset;
    const Binding *binding = find_binding(sampler, dim);
    if (binding)
        return binding->size;
    PUSH(sampler->arena, sampler->bindings, (Binding){dim, size});
    return size;
}

static void bind_size(Sampler *sampler, Dim dim, int64_t size)
{
    if (!dim_is_const(dim) && !dim_is_const(look_up_binding(dim, sampler)))
        PUSH(sampler->arena, sampler->bindings, (Binding){dim, size});
}

/* Binds every symbol to its size in `inputs`, for the limits of indices. */
static void bind_shapes(Sampler *sampler, const Tensor *inputs)
{
    sampler->bindings.count = 0;
    FOR_EACH (port, sampler->graph->inputs)
        for (int axis = 0; !port->default_value && axis < get_rank(port->value); axis++)
            bind_size(sampler, get_dim(port->value, axis), inputs[port->value->index].shape[axis]);
}

static void bind_fixed_shapes(Sampler *sampler)
{
    sampler->bindings.count = 0;
    for (size_t i = 0; sampler->fixed_shapes && i < sampler->graph->inputs.count; i++) {
        const Shape *declared = sampler->graph->inputs.items[i].value->shape,
                    *fixed = sampler->fixed_shapes[i];
        for (int axis = 0; fixed && fixed->rank == declared->rank && axis < declared->rank; axis++)
            if (dim_is_const(fixed->dims[axis]))
                bind_size(sampler, declared->dims[axis], fixed->dims[axis].offset);
    }
}

/* Sets the types of the required inputs. Returns whether they are within MAX_INPUT_ELEMENTS. */
static bool choose_types(Sampler *sampler, const SizeChoice *sizes, Tensor *inputs)
{
    bind_fixed_shapes(sampler);
    int64_t others = 0;
    double chosen_elements = 0;
    FOR_EACH (port, sampler->graph->inputs) {
        if (port->default_value)
            continue;
        const Value *value = port->value;
        Tensor *input = &inputs[value->index];
        *input = (Tensor){value->elem, get_rank(value)};
        size_t bound = sampler->bindings.count;
        double elements = 1;
        for (int axis = 0; axis < input->rank; axis++) {
            size_t before = sampler->bindings.count;
            int64_t size = MAX(sizes->size + others * sizes->step, 1);
            size *= others + 1 == sizes->doubled ? 2 : 1;
            input->shape[axis] =
                choose_size(sampler, get_dim(value, axis), axis ? size : sizes->batch);
            others += axis && sampler->bindings.count > before;
            elements *= (double)input->shape[axis];
        }
        chosen_elements += sampler->bindings.count > bound ? elements : 0;
        sampler->is_dynamic |= sampler->bindings.count > bound;
    }
    return chosen_elements <= MAX_INPUT_ELEMENTS;
}

/* Values */

static SampleRange choose_range(Sampler *sampler, size_t index, const Tensor *input, size_t floats,
                                size_t integers)
{
    ElemType elem = input->elem;
    const InputRole *role = &sampler->roles[index];
    int64_t limit = role->limit;
    Dim size = role->indexed
                   ? dim_substitute(get_dim(role->indexed, role->axis), look_up_binding, sampler)
                   : DIM_UNKNOWN;
    limit = dim_is_const(size) ? MIN(limit, size.offset) : limit;
    if (limit < INT64_MAX && integers < GENERAL_INTEGER_RANGES && elem != ELEM_BOOL)
        return (SampleRange){0, (double)MIN(MAX(limit, 1) - 1, elem_get_max(elem)), true};
    if (elem_is_float(elem))
        return (SampleRange){float_ranges[floats].low, float_ranges[floats].high};
    if (role->expected && tensor_get_count(input) == 1 && sampler->drawn % 2 == 0 &&
        integers < GENERAL_INTEGER_RANGES) {
        double number = constant_get_float(role->expected->constant, 0);
        return (SampleRange){number, number, true};
    }
    if (elem == ELEM_BOOL && tensor_get_count(input) == 1) {
        /* A flag takes both values in the first two samples, and two flags all four in four. */
        enum { PAIRED_SAMPLES = 4 };
        uint64_t bits = sampler->drawn < PAIRED_SAMPLES
                            ? ~sampler->drawn ^ ((sampler->drawn >> 1) & index)
                            : random_draw_bits(&(Random){hash_mix(sampler->drawn, index)});
        double flag = (double)(bits & 1);
        return (SampleRange){flag, flag, true};
    }
    if (integers < GENERAL_INTEGER_RANGES && (role->is_quantized || elem_info[elem].bits <= 8))
        return (SampleRange){(double)elem_get_min(elem), (double)elem_get_max(elem), true};
    int64_t low = MAX(integer_ranges[integers].low, elem_get_min(elem));
    return (SampleRange){(double)low,
                         (double)MIN(integer_ranges[integers].high, elem_get_max(elem)), true,
                         .favors_high = integers == 0};
}

/* Trying candidates */

typedef struct Candidate {
    Sampler *sampler;
    Arena *arena;
    Tensor *inputs, *outputs;
    EvalOptions options;
    const SampleRequest *request; /* Optional. */
} Candidate;

static void evaluate_inputs(void *data)
{
    Candidate *candidate = data;
    EvalOptions options = candidate->options;
    options.work = &candidate->sampler->last_work;
    const Graph *graph = candidate->sampler->graph;
    Tensor *outputs = candidate->outputs
                          ? candidate->outputs
                          : NEW_ARRAY(candidate->arena, Tensor, graph->outputs.count);
    evaluate_graph(graph, candidate->inputs, outputs, &options);
    if (!candidate->outputs)
        free_tensors(candidate->arena->cx, outputs, graph->outputs.count);
}

static void fill_input(Candidate *candidate, size_t index, size_t floats, size_t integers)
{
    Sampler *sampler = candidate->sampler;
    Tensor *input = &candidate->inputs[index];
    Random random = {hash_mix(hash_mix(sampler->seed + 1, sampler->drawn), index)};
    const Value *default_value = sampler->graph->inputs.items[index].default_value;
    SampleRange range = choose_range(sampler, index, input, floats, integers);
    if (candidate->request && (candidate->request->inputs & get_input_bit(index)) &&
        input->elem != ELEM_BOOL)
        fill_from_range(
            input, get_requested_range(candidate->request, input, &sampler->roles[index], range),
            random);
    else if (default_value && elem_is_float(input->elem))
        perturb_default(input, default_value->constant, candidate->arena, random);
    else
        fill_from_range(input, range, random);
}

static bool try_values(Candidate *candidate, size_t floats, size_t integers)
{
    Sampler *sampler = candidate->sampler;
    Context *cx = sampler->arena->cx;
    for (size_t i = 0; i < sampler->graph->inputs.count; i++)
        if (candidate->inputs[i].elem != ELEM_UNKNOWN)
            fill_input(candidate, i, floats, integers);
    sampler->last_work = 0;
    NfStatus status = call_protected(cx, evaluate_inputs, candidate);
    if (candidate->options.work)
        *candidate->options.work += sampler->last_work;
    sampler->slow_rejections += status != NF_OK && sampler->last_work > SLOW_WORK;
    if (status == NF_UNSUPPORTED && !candidate->outputs)
        return true;
    if (status != NF_OK && status != NF_INVALID && status != NF_USAGE)
        rethrow(cx);
    if (status != NF_OK && !sampler->first_error)
        sampler->first_error = str_copy(sampler->arena, str_from(get_error_message(cx))).data;
    return status == NF_OK;
}

/* Tries one range of values after another on the typed inputs. */
static bool try_ranges(Candidate *candidate)
{
    Sampler *sampler = candidate->sampler;
    size_t count = sampler->graph->inputs.count;
    bind_shapes(sampler, candidate->inputs);
    bool has_integers = false;
    for (Tensor *input = candidate->inputs; input < candidate->inputs + count; input++) {
        input->data = arena_alloc(candidate->arena, tensor_count_bytes(input), 1);
        has_integers |= elem_is_integer(input->elem);
    }
    size_t first = sampler->drawn < 3 ? 0 : (sampler->drawn - 2) % GENERAL_INTEGER_RANGES;
    size_t range_count = has_integers ? COUNT_OF(integer_ranges) : 2;
    size_t floats =
        candidate->request ? sampler->drawn % 2 : sampler->drawn % COUNT_OF(float_ranges);
    for (size_t i = 0;
         i < range_count && (i == 0 || sampler->slow_rejections < MAX_SLOW_REJECTIONS); i++)
        if (try_values(candidate, i ? UNIT_FLOATS : floats, (first + i) % COUNT_OF(integer_ranges)))
            return true;
    return false;
}

static bool try_sizes(Candidate *candidate, const SizeChoice *sizes)
{
    candidate->inputs =
        NEW_ARRAY(candidate->arena, Tensor, candidate->sampler->graph->inputs.count);
    return choose_types(candidate->sampler, sizes, candidate->inputs) && try_ranges(candidate);
}

/* Two choices may differ only in dimensions that the model does not have. */
static bool is_new_choice(Sampler *sampler, Arena *arena, size_t choice)
{
    Tensor *inputs = NEW_ARRAY(arena, Tensor, sampler->graph->inputs.count);
    choose_types(sampler, &size_choices[choice], inputs);
    sampler->tried[choice] = 0;
    for (size_t i = 0; i < sampler->graph->inputs.count; i++)
        sampler->tried[choice] =
            hash_bytes(sampler->tried[choice], inputs[i].shape, sizeof inputs[i].shape);
    for (size_t earlier = 0; earlier < choice; earlier++)
        if (sampler->tried[earlier] == sampler->tried[choice])
            return false;
    return true;
}

static bool try_new_sizes(Candidate *candidate)
{
    Sampler *sampler = candidate->sampler;
    while (sampler->tried_sizes < (sampler->is_dynamic ? COUNT_OF(size_choices) : 1)) {
        /* Large sizes are slow to try, and only for models that accept no others. */
        if (sampler->slow_rejections >= MAX_SLOW_SIZES ||
            (sampler->accepted.count && size_choices[sampler->tried_sizes].size > LARGE_SIZE))
            return false;
        size_t choice = sampler->tried_sizes++;
        const SizeChoice *sizes = &size_choices[choice];
        if (is_new_choice(sampler, candidate->arena, choice) && try_sizes(candidate, sizes)) {
            PUSH(sampler->arena, sampler->accepted, sizes);
            return true;
        }
    }
    return false;
}

static bool is_fixed_dim(const Sampler *sampler, Dim dim)
{
    return find_binding(sampler, dim) != NULL;
}

DynamicAxes sampler_get_dynamic_axes(Sampler *sampler)
{
    DynamicAxes axes = {0};
    bind_fixed_shapes(sampler);
    FOR_EACH (port, sampler->graph->inputs)
        for (int axis = 0; !port->default_value && axis < get_rank(port->value); axis++) {
            DynamicAxis entry = {(size_t)port->value->index, axis, 0, get_dim(port->value, axis)};
            if (dim_is_const(entry.symbol) || is_fixed_dim(sampler, entry.symbol))
                continue;
            while (entry.group < axes.count &&
                   !have_same_size(sampler, axes.items[entry.group].symbol, entry.symbol))
                entry.group++;
            PUSH(sampler->arena, axes, entry);
        }
    return axes;
}

/* An exporter may give one name to axes that can never be equal, such as a mask that covers a cache
 * and the new tokens. */
static bool try_sizes_ignoring_names(Candidate *candidate)
{
    Sampler *sampler = candidate->sampler;
    DynamicAxes axes = sampler_get_dynamic_axes(sampler);
    FOR_EACH (axis, axes)
        sampler->ignores_names |= !dim_is_equal(axis->symbol, axes.items[axis->group].symbol);
    if (!sampler->ignores_names)
        return false;
    sampler->tried_sizes = 0;
    return try_new_sizes(candidate);
}

Tensor *sampler_next(Sampler *sampler, Arena *arena, Tensor *outputs, EvalOptions options)
{
    enum { MAX_SIZE_CHOICES = 3 };
    Candidate candidate = {sampler, arena, .outputs = outputs, .options = options};
    candidate.options.loop_limit = SAMPLE_LOOP_WORK;
    size_t known = sampler->accepted.count;
    bool accepted = sampler->drawn != 1 && known < MAX_SIZE_CHOICES && try_new_sizes(&candidate);
    if (!accepted && !known && !(accepted = try_sizes_ignoring_names(&candidate)))
        fail(arena->cx, NF_UNSUPPORTED,
             "the model accepts none of the random inputs that were tried (%s); give some with "
             "--data, or their shapes with --input-shape",
             sampler->first_error ? sampler->first_error : "each has more than 2^26 elements");
    accepted = accepted || try_sizes(&candidate, sampler->accepted.items[sampler->drawn % known]);
    sampler->drawn++;
    return accepted ? candidate.inputs : NULL;
}

Tensor *sampler_draw(Sampler *sampler, Arena *arena, const SampleRequest *request, Tensor *outputs,
                     EvalOptions options)
{
    const Ports *ports = &sampler->graph->inputs;
    Candidate candidate = {
        sampler, arena,   arena_copy(arena, request->shapes, ports->count, sizeof(Tensor)),
        outputs, options, .request = request};
    candidate.options.loop_limit = SAMPLE_LOOP_WORK;
    for (size_t i = 0; request->optional_inputs && i < ports->count; i++) {
        const Value *default_value = ports->items[i].default_value;
        if (request->optional_inputs[i])
            candidate.inputs[i] = tensor_describe(default_value->elem, default_value->shape);
    }
    bool accepted = try_ranges(&candidate);
    sampler->drawn++;
    return accepted ? candidate.inputs : NULL;
}

Sampler *sampler_new(Arena *arena, const Graph *graph, const Shape *const *fixed_shapes,
                     uint64_t seed)
{
    Sampler *sampler = NEW(arena, Sampler);
    *sampler = (Sampler){arena, graph, fixed_shapes, seed,
                         NEW_ARRAY(arena, InputRole, graph->inputs.count)};
    FOR_EACH (port, graph->inputs) {
        const Value *input = port->value;
        if (!port->default_value && get_rank(input) == RANK_UNKNOWN)
            fail(arena->cx, NF_UNSUPPORTED,
                 "the shape of the input \"" STR_FMT "\" is unknown; give it with --input-shape",
                 STR_ARG(port->name));
        if (!port->default_value && !elem_is_computable(input->elem))
            fail(arena->cx, NF_UNSUPPORTED,
                 "cannot generate random values of type %s for the input \"" STR_FMT
                 "\"; give them with --data",
                 elem_get_name(input->elem), STR_ARG(port->name));
        sampler->roles[input->index] =
            elem_is_integer(input->elem) ? find_input_role(input) : (InputRole){.limit = INT64_MAX};
    }
    return sampler;
}

bool sampler_is_dynamic(const Sampler *sampler)
{
    return sampler->is_dynamic;
}

double sampler_get_last_work(const Sampler *sampler)
{
    return sampler->last_work;
}
