/* A plug-in that misbehaves on request. NAME and VERSION are set when it is compiled; the option
 * `NAME.fail` names the hook that fails, and `NAME.misuse` a mistake to make. */
#include <stdio.h>
#include <string.h>

#include <netfold/backend.h>

#ifndef NAME
#define NAME "probe"
#endif

static bool has_option_value(NfHost *host, const char *key, const char *value)
{
    const char *actual = host->option(host, key);
    return actual && strcmp(actual, value) == 0;
}

static const char *get_hook_result(NfHost *host, const char *hook)
{
    return has_option_value(host, NAME ".fail", hook) ? "as requested" : NULL;
}

static const char *initialize(NfHost *host)
{
    host->option(host, NAME ".misuse");
    return get_hook_result(host, "initialize");
}

static const char *finalize(NfHost *host)
{
    return get_hook_result(host, "finalize");
}

static const char *check_support(NfHost *host, const NfNode *node)
{
    return host->is(node, "relu") || host->is(node, "mul") ? NULL : "only relu and mul";
}

/* Deliberately wrong: abs(x) = relu(x) */
static NfValue *rewrite_abs_as_relu(NfHost *host, NfNode *node)
{
    NfValue *x = host->operand(node, 0);
    if (has_option_value(host, NAME ".misuse", "attribute"))
        return host->build(host, "softmax", "axis=1", &x, 1, 1);
    if (has_option_value(host, NAME ".misuse", "operands"))
        return host->build(host, "add", NULL, &x, 1, 1);
    return has_option_value(host, NAME ".misuse", "wrong")
               ? host->build(host, "relu", NULL, &x, 1, 1)
               : NULL;
}

static const char *prepare(NfHost *host, const NfGraph *graph)
{
    if (has_option_value(host, NAME ".misuse", "build"))
        host->build(host, "relu", NULL, graph->inputs, 1, 1);
    if (has_option_value(host, NAME ".misuse", "rule"))
        host->apply(host, "no-such-rule", graph->nodes[0]);
    return get_hook_result(host, "prepare");
}

#define PLAIN_HOOK(hook)                                        \
    static const char *hook(NfHost *host, const NfGraph *graph) \
    {                                                           \
        (void)graph;                                            \
        return get_hook_result(host, #hook);                    \
    }

PLAIN_HOOK(original)
PLAIN_HOOK(insert_conversions)
PLAIN_HOOK(fused)
PLAIN_HOOK(whole)

static const char *report_stream(NfHost *host, const NfGraph *partition, const NfRun *run)
{
    char text[100];
    snprintf(text, sizeof text, "%zu nodes, %d bytes live, %d bytes of weights",
             partition->node_count, (int)run->peak_bytes, (int)run->weight_bytes);
    host->note(host, text);
    if (has_option_value(host, NAME ".misuse", "late"))
        host->apply(host, NAME "-abs", partition->nodes[0]);
    return get_hook_result(host, "stream");
}

const NfBackend *netfold_backend(void)
{
    static const NfRule rules[] = {
        {NAME "-abs", "For tests", NF_RULE_OPTIMIZE, "abs", rewrite_abs_as_relu}};
    static NfBackend backend = {
        NF_BACKEND_HEADER,
        .name = NAME,
        .cost = sizeof NAME,
        .rules = rules,
        .rule_count = 1,
        .initialize = initialize,
        .finalize = finalize,
        .rejects = check_support,
        .prepare = prepare,
        .original = original,
        .insert_conversions = insert_conversions,
        .fused = fused,
        .whole = whole,
        .stream = report_stream,
    };
#ifdef CHANGE
    backend.CHANGE;
#endif
    return &backend;
}
