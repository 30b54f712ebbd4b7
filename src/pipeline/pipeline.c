/* The order of the passes. compile_model(), at the end of the file, lists the stages. */
#include "pipeline/pipeline.h"

#include "backend/extract.h"
#include "backend/hooks.h"
#include "backend/offload.h"
#include "backend/streams.h"
#include "formats/registry.h"
#include "passes/passes.h"
#include "passes/quantize/quantize.h"
#include "pipeline/canonicalize.h"
#include "pipeline/interface/interface.h"
#include "pipeline/precision.h"
#include "pipeline/shared_passes.h"
#include "pipeline/unsupported_ops.h"
#include "targets/registry.h"

/* Later rounds rarely change the graph, and correctness does not depend on them. */
enum { OFFLOAD_SEARCH_BUDGET = 3 };

static const RuleSet no_rules;

static void run_to_fixed_point(Compilation *compilation, const char *phase, const RuleSet *set)
{
    const Format *source = get_source_format(compilation->model);
    bool strict = source && source->has_strict_runtime;
    Pass infer_constraints = infer_dim_constraints_pass, rules = {"rules", .rules = set};
    infer_constraints.data = &strict;
    run_passes(compilation, phase, SATURATE,
               PASSES(&infer_constraints, &rules, &prune_branches_pass, &merge_duplicates_pass,
                      &route_channels_pass, &solve_layout_pass, &move_reshapes_pass,
                      &share_transposed_weights_pass));
}

static void optimize_with_rules(Compilation *compilation, const char *phase,
                                const RuleSet *extra_rules)
{
    run_to_fixed_point(compilation, phase,
                       SETS(&compilation->canonical, &optimizing_rules, extra_rules));
}

static void optimize_model(Compilation *compilation)
{
    run_graph_hook(&compilation->backends, HOOK_PREPARE, NULL);
    optimize_with_rules(compilation, "optimize", &no_rules);
    if (run_graph_hook(&compilation->backends, HOOK_ORIGINAL, NULL))
        optimize_with_rules(compilation, "reoptimize", &no_rules);
    if (compilation->target.fusing &&
        run_passes(compilation, "fuse", ONCE, compilation->target.fusing))
        optimize_with_rules(compilation, "reoptimize", &no_rules);
}

static void apply_backend_rules(Compilation *compilation)
{
    RuleSet plugin_rules = backends_get_rules(&compilation->backends, NF_RULE_OPTIMIZE);
    if (plugin_rules.parts)
        optimize_with_rules(compilation, "back-end-rules", &plugin_rules);
}

/* In this stage only nodes that an accelerator supports are legal, so no rule creates a CPU
 * fallback. No optimizing phase may follow, because it would fuse the decomposed nodes again. */
static void offload_to_accelerators(Compilation *compilation)
{
    const Backends *backends = &compilation->backends;
    RuleSet plugin_rules = backends_get_rules(backends, NF_RULE_OPTIMIZE);
    RuleSet plugin_decompositions = backends_get_rules(backends, NF_RULE_DECOMPOSE);
    Pass pass = offload_pass;
    pass.data = (void *)SETS(&folding_rules, &plugin_decompositions, &movement_rules,
                             compilation->has_target ? &legalizing_rules : &decompose_rules);
    if (!backends->accelerators.count)
        return;
    rewriter_set_target(compilation->rewriter,
                        create_accelerated_target(backends, &compilation->target));
    for (int round = 0;
         round < OFFLOAD_SEARCH_BUDGET && run_passes(compilation, "offload", ONCE, PASSES(&pass));
         round++)
        run_to_fixed_point(compilation, "offload",
                           SETS(&fold_rules, &shape_rules, &optimizing_rules, &plugin_rules));
    rewriter_set_target(compilation->rewriter, &compilation->target);
}

static void insert_conversions(Compilation *compilation)
{
    Pass rules = {"rules", .rules = &fold_rules};
    if (run_graph_hook(&compilation->backends, HOOK_CONVERSIONS, NULL))
        run_passes(compilation, "conversions", SATURATE, PASSES(&rules, &merge_duplicates_pass));
}

/* The loop rules prefer counted loops, so they must not run after this conversion. */
static void convert_to_while_loops(Compilation *compilation)
{
    Pass loops = {"rules", .rules = &while_rules};
    Pass rules = {"rules",
                  .rules = SETS(&fold_rules, &shape_rules, &optimizing_rules, &legalizing_rules)};
    if (compilation->model->has_bodies && run_passes(compilation, "loops", ONCE, PASSES(&loops)))
        run_passes(compilation, "loops", SATURATE, PASSES(&rules, &merge_duplicates_pass));
}

/* Decomposing shape arithmetic can create new symbolic constants, so the phase restarts. */
static void materialize_shapes(Compilation *compilation)
{
    Pass rules = {"rules", .rules = SETS(&fold_rules, &decompose_rules)};
    /* The cost of a dimension depends on those computed before it, so the node order must be
     * final. */
    if (compilation->target.orders_for_memory && has_symbolic_constants(compilation->model))
        run_passes(compilation, "shapes", ONCE, PASSES(&order_for_memory_pass));
    if (run_passes(compilation, "shapes", ONCE, PASSES(&materialize_shapes_pass)))
        run_passes(compilation, "shapes", RESTART,
                   PASSES(&rules, &materialize_shapes_pass, &merge_duplicates_pass));
}

static void finish_graph(Compilation *compilation)
{
    run_passes(compilation, "outputs", ONCE, PASSES(&separate_outputs_pass));
    if (find_default_target(compilation->format))
        require_supported_nodes(compilation);
}

/* Rewrites the model to nodes that the target supports, or fails with a list of the other nodes. */
static void legalize_model(Compilation *compilation)
{
    const RuleSet *rules = compilation->has_target ? &legalizing_rules : &no_rules;
    Pass probe = {"rules", .rules = rules};
    if (run_passes(compilation, "legalize", PROBE, PASSES(&probe)))
        optimize_with_rules(compilation, "legalize", rules);
    if (reduce_precision(compilation)) {
        set_constant_budget(compilation->model);
        optimize_with_rules(compilation, "legalize", rules);
    }
    apply_backend_rules(compilation);
    if (run_passes(compilation, "signs", ONCE, PASSES(&choose_signs_pass)))
        optimize_with_rules(compilation, "legalize", &legalizing_rules);
    convert_to_while_loops(compilation);
    offload_to_accelerators(compilation);
    insert_conversions(compilation);
    materialize_shapes(compilation);
    suggest_channel_moves(compilation->model, compilation->target.layout);
    finish_graph(compilation);
}

static const Placement *compute_placement(Compilation *compilation)
{
    if (compilation->backends.accelerators.count)
        run_passes(compilation, "place", ONCE, PASSES(&unshare_conversions_pass));
    else if (!compilation->session->options->split)
        return NULL;
    Placement *placement = placement_new(&compilation->backends);
    assign_streams(compilation->model->arena, placement);
    return placement;
}

/* Assigns nodes to engines, partitions and streams. */
static void place_nodes(Compilation *compilation)
{
    Backends *backends = &compilation->backends;
    const Placement *placement = compute_placement(compilation);
    bool changed = run_graph_hook(backends, HOOK_FUSED, placement);
    if (run_graph_hook(backends, HOOK_WHOLE, NULL) || changed) {
        finish_graph(compilation);
        placement = compute_placement(compilation);
    }
    compilation->placement = placement;
    run_stream_hook(backends, placement);
    if (compilation->session->options->split)
        compilation->partition_graphs = extract_partitions(compilation->model, placement);
}

static void lower_model(Compilation *compilation, Rewriter *rewriter)
{
    if (!find_default_target(compilation->format))
        return;
    Arena *arena = &compilation->session->arena;
    Pass custom_operators = custom_operators_pass;
    custom_operators.data = &compilation->backends;
    ARRAY(const Pass *) passes = {0};
    if (compilation->backends.all.count)
        PUSH(arena, passes, &custom_operators);
    for (const Pass *const *pass = compilation->target.lowering; pass && *pass; pass++)
        PUSH(arena, passes, *pass);
    if (compilation->target.finishing)
        PUSH(arena, passes, &merge_duplicates_pass);
    for (const Pass *const *pass = compilation->target.finishing; pass && *pass; pass++)
        PUSH(arena, passes, *pass);
    if (compilation->target.orders_for_memory)
        PUSH(arena, passes, &order_for_memory_pass);
    PUSH(arena, passes, NULL);
    run_phase(rewriter, &(Phase){"lower", ONCE, passes.items});
}

void lower_partition(Compilation *compilation)
{
    lower_model(compilation, rewriter_new(compilation->model, compilation->settings));
}

void compile_model(Compilation *compilation)
{
    backends_initialize(&compilation->backends);
    canonicalize_model(compilation);
    list_separate_outputs(compilation);
    optimize_model(compilation);
    legalize_model(compilation);
    place_nodes(compilation);
    lower_model(compilation, compilation->rewriter);
    backends_finalize(&compilation->backends);
}
