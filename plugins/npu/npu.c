/* An example back end for a fictional NPU, explained in docs/plugins.md.
 *
 * The chip has two cores and computes on static-shape f32 tensors in its local memory. It supports
 * `native_ops`, convolutions with small windows, and four ops that netfold does not have:
 *   npu.Load, npu.Store  copy a tensor to and from local memory
 *   npu.Lookup           an activation from the table that the options name
 *   npu.AddRelu          relu(a + b) in one step */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <netfold/backend.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { DEFAULT_MEMORY_KIB = 16384, MAX_WINDOW_SIZE = 7, MAX_OPERANDS = 16 };

static const char *const native_ops[] = {"add",    "mul",     "max",    "relu",     "clip",
                                         "concat", "reshape", "matmul", "max_pool", "avg_pool"};
static const char *const table_ops[] = {"sigmoid", "tanh", "hard_swish", "mish"};

typedef struct Npu {
    int64_t memory; /* In bytes. */
    FILE *commands; /* Where the runtime's command list goes, or NULL. */
    char text[256];
} Npu;

static bool is_any_op(NfHost *host, const NfNode *node, const char *const *ops, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (host->is(node, ops[i]))
            return true;
    return false;
}

/* Initialization and finalization */

static const char *initialize(NfHost *host)
{
    const char *memory = host->option(host, "memory_kib");
    const char *commands = host->option(host, "commands");
    char *end = NULL;
    long kib = memory ? strtol(memory, &end, 10) : DEFAULT_MEMORY_KIB;
    if (kib <= 0 || kib > INT32_MAX || (end && *end))
        return "memory_kib must be a positive integer";

    Npu *npu = calloc(1, sizeof *npu);
    if (!npu)
        return "out of memory";
    npu->memory = (int64_t)kib * 1024;
    npu->commands = commands ? fopen(commands, "w") : NULL;
    if (commands && !npu->commands) {
        free(npu);
        return "cannot open the file of the option `commands`";
    }
    host->state = npu;
    return NULL;
}

static const char *finalize(NfHost *host)
{
    Npu *npu = host->state;
    bool failed = npu->commands && fclose(npu->commands) != 0;
    free(npu);
    return failed ? "cannot write the file of the option `commands`" : NULL;
}

/* Support checks */

static const char *check_tensors(NfHost *host, const NfNode *node)
{
    const Npu *npu = host->state;
    int operands = host->operand_count(node);
    int64_t bytes = 0;
    if (operands > MAX_OPERANDS)
        return "the node has more than 16 operands";
    for (int i = 0; i < operands + host->result_count(node); i++) {
        const NfValue *value =
            i < operands ? host->operand(node, i) : host->result(node, i - operands);
        if (!value || host->is_constant(value))
            continue;
        if (strcmp(host->elem(value), "f32") != 0)
            return "the chip computes only in f32";
        if (host->bytes(value) == NF_UNKNOWN)
            return "a shape is dynamic";
        bytes += host->bytes(value);
    }
    return bytes > npu->memory ? "its tensors do not fit in the chip's memory" : NULL;
}

static const char *check_conv(NfHost *host, const NfNode *node)
{
    /* `filter` says which axis of [out, in, height, width] each axis of the weights is. */
    double order[4];
    const NfValue *weights = host->operand(node, 1);
    if (host->attribute(node, "filter", order, 4) != 4 || !host->is_constant(weights))
        return "only 2-D convolutions with constant weights are supported";
    for (int axis = 0; axis < 4; axis++)
        if (order[axis] >= 2 && host->size(weights, axis) > MAX_WINDOW_SIZE)
            return "its window is wider than 7";
    return NULL;
}

static const char *check_support(NfHost *host, const NfNode *node)
{
    const char *reason = NULL;
    if (strcmp(host->kernel_elem(node), "f32") != 0)
        reason = "the chip computes only in f32";
    else if (host->is(node, "conv"))
        reason = check_conv(host, node);
    else if (!is_any_op(host, node, native_ops, COUNT_OF(native_ops)))
        reason = "the chip has no such op";
    return reason ? reason : check_tensors(host, node);
}

/* Rules */

/* Builds an NPU op whose result has the type of `x`. */
static NfValue *build_npu_op(NfHost *host, const char *name, NfText options, NfValue *x)
{
    return host->build_own(host, name, options, &x, 1, &(NfType){.like = x}, 1);
}

/* leaky_relu(x) = max(x, alpha * x), for alpha from 0 to 1 */
static NfValue *decompose_leaky_relu(NfHost *host, NfNode *node)
{
    double alpha = 0;
    host->attribute(node, "alpha", &alpha, 1);
    if (alpha <= 0 || alpha > 1)
        return host->decline(host, "the slope is not between 0 and 1");
    NfValue *x = host->operand(node, 0);
    NfValue *slope = host->constant(host, "f32", NULL, 0, &(float){(float)alpha});
    NfValue *scaled = host->build(host, "mul", NULL, (NfValue *[]){x, slope}, 2, 1);
    return host->build(host, "max", NULL, (NfValue *[]){x, scaled}, 2, 1);
}

/* f(x) = npu.Lookup(x), with f's table */
static NfValue *convert_to_lookup(NfHost *host, NfNode *node)
{
    if (!is_any_op(host, node, table_ops, COUNT_OF(table_ops)) ||
        strcmp(host->kernel_elem(node), "f32") != 0 || check_tensors(host, node))
        return NULL;
    return build_npu_op(host, "Lookup", host->op(node), host->operand(node, 0));
}

/* y = npu.Store(y), where y is produced on the chip and used outside it */
static NfValue *store_result(NfHost *host, NfNode *node)
{
    NfValue *result = host->result(node, 0);
    for (int i = 0; i < host->use_count(result); i++)
        if (!host->takes(host, host->user(result, i)))
            return build_npu_op(host, "Store", (NfText){0}, result);
    return NULL;
}

/* f(x) = f(npu.Load(x)), unless the chip still has x */
static NfValue *load_operands(NfHost *host, NfNode *node)
{
    NfValue *operands[MAX_OPERANDS];
    bool changed = false;
    for (int i = 0; i < host->operand_count(node); i++) {
        NfValue *x = operands[i] = host->operand(node, i);
        const NfNode *producer = host->producer(x);
        if (host->is(producer, "npu.Store"))
            operands[i] = host->operand(producer, 0);
        else if (x && !host->is_constant(x) && !host->takes(host, producer))
            operands[i] = build_npu_op(host, "Load", (NfText){0}, x);
        changed |= operands[i] != x;
    }
    return changed ? host->build_like(host, node, operands) : NULL;
}

/* relu(a + b) = npu.AddRelu(a, b) */
static NfValue *fuse_add_relu(NfHost *host, NfNode *node)
{
    NfValue *sum = host->operand(node, 0);
    const NfNode *add = host->producer(sum);
    if (!host->is(add, "add"))
        return NULL;
    if (host->use_count(sum) > 1)
        return host->decline(host, "the sum is used elsewhere too");
    NfValue *terms[] = {host->operand(add, 0), host->operand(add, 1)};
    return host->build_own(host, "AddRelu", (NfText){0}, terms, 2, &(NfType){.like = sum}, 1);
}

static const NfRule rules[] = {
    {"npu-leak-by-max", "Decompose leaky_relu into mul and max", NF_RULE_DECOMPOSE, "leaky_relu",
     decompose_leaky_relu},
    {"npu-look-up", "Read an activation from a table", NF_RULE_HOOK_OPTIONAL, NULL,
     convert_to_lookup},
    {"npu-store", "Copy a result off the chip", NF_RULE_HOOK_NEEDED, NULL, store_result},
    {"npu-load", "Copy operands onto the chip", NF_RULE_HOOK_NEEDED, NULL, load_operands},
    {"npu-add-relu", "Add and clamp in one step", NF_RULE_HOOK_OPTIONAL, "relu", fuse_add_relu},
};

/* Hooks */

/* With a dynamic input almost every node would fall back to the CPU, so fail early. */
static const char *require_static_inputs(NfHost *host, const NfGraph *graph)
{
    Npu *npu = host->state;
    for (size_t i = 0; i < graph->input_count; i++) {
        if (host->bytes(graph->inputs[i]) != NF_UNKNOWN)
            continue;
        NfText name = host->value_name(graph->inputs[i]);
        snprintf(npu->text, sizeof npu->text,
                 "give --input-shape, since \"%.*s\" has no fixed size", (int)name.size, name.data);
        return npu->text;
    }
    return NULL;
}

/* Activations are not decomposed yet. Legalization can decompose them later. */
static const char *build_lookups(NfHost *host, const NfGraph *graph)
{
    for (size_t i = 0; i < graph->node_count; i++)
        host->apply(host, "npu-look-up", graph->nodes[i]);
    return NULL;
}

static const char *insert_conversions(NfHost *host, const NfGraph *graph)
{
    for (size_t i = 0; i < graph->node_count; i++)
        if (host->takes(host, graph->nodes[i]))
            host->apply(host, "npu-store", graph->nodes[i]);
    for (size_t i = 0; i < graph->node_count; i++)
        if (host->takes(host, graph->nodes[i]))
            host->apply(host, "npu-load", graph->nodes[i]);
    return NULL;
}

static const char *fuse_partition(NfHost *host, const NfGraph *partition)
{
    for (size_t i = 0; i < partition->node_count; i++)
        host->apply(host, "npu-add-relu", partition->nodes[i]);
    return NULL;
}

/* Reports the bytes copied between partitions, which the user should minimize. */
static const char *report_bus_traffic(NfHost *host, const NfGraph *graph)
{
    Npu *npu = host->state;
    int64_t bytes = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        if (host->is(graph->nodes[i], "npu.Load") || host->is(graph->nodes[i], "npu.Store"))
            bytes += host->bytes(host->result(graph->nodes[i], 0));
    snprintf(npu->text, sizeof npu->text, "%" PRId64 " bytes cross the bus in each run", bytes);
    host->note(host, npu->text);
    return NULL;
}

static const char *emit_commands(NfHost *host, const NfGraph *partition, const NfRun *run)
{
    const Npu *npu = host->state;
    if (!npu->commands)
        return NULL;
    fprintf(npu->commands, "partition %d on stream %d\n", run->partition, run->stream);
    for (size_t i = 0; i < run->wait_count; i++)
        fprintf(npu->commands, "  wait %d\n", run->waits[i]);
    fprintf(npu->commands, "  reserve %" PRIu64 "\n", run->peak_bytes);
    for (size_t i = 0; i < partition->node_count; i++) {
        NfText op = host->op(partition->nodes[i]);
        fprintf(npu->commands, "  run %.*s\n", (int)op.size, op.data);
    }
    if (run->signals)
        fprintf(npu->commands, "  signal %d\n", run->partition);
    return NULL;
}

const NfBackend *netfold_backend(void)
{
    static const NfBackend backend = {
        NF_BACKEND_HEADER,
        .name = "npu",
        .summary = "An imaginary NPU, as an example",
        .cost = 1,
        .streams = 2,
        .max_rank = 4,
        .rules = rules,
        .rule_count = COUNT_OF(rules),
        .initialize = initialize,
        .finalize = finalize,
        .rejects = check_support,
        .prepare = require_static_inputs,
        .original = build_lookups,
        .insert_conversions = insert_conversions,
        .fused = fuse_partition,
        .whole = report_bus_traffic,
        .stream = emit_commands,
    };
    return &backend;
}
