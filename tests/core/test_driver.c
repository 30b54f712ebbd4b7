/* The rewriter's strategies, events, rollbacks and limits, tested with synthetic rules. */
#include <stdio.h>
#include <stdlib.h>

#include "rewrite/match.h"
#include "rewrite/phase.h"

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

typedef struct Fixture {
    Arena arena;
    Model *model;
    Graph *graph;
    RuleSwitches switches;
    Target target;
    RewriteSettings settings;
    Buffer log;
} Fixture;

static Value *replace_op(Builder *b, Node *node)
{
    return BUILD(b, (OpId)get_current_rule(b)->argument, node->in[0]);
}

static Value *build_invalid_transpose(Builder *b, Node *node)
{
    Value *negated = BUILD(b, OP_NEG, node->in[0]);
    return BUILD_WITH(b, OP_TRANSPOSE, ATTRS(.perm = perm_make_identity(5)), negated);
}

/* sin(x) -> sin(neg(x)), which matches again in an ever larger graph. */
static Value *insert_neg(Builder *b, Node *node)
{
    return BUILD(b, OP_SIN, BUILD(b, OP_NEG, node->in[0]));
}

/* Increments alpha up to the rule's argument, so that no state repeats. */
static Value *increment_alpha(Builder *b, Node *node)
{
    float alpha = node->attrs->alpha + 1;
    if (alpha > (float)get_current_rule(b)->argument)
        return NULL;
    return BUILD_WITH(b, OP_ELU, ATTRS(.alpha = alpha), node->in[0]);
}

#define PASS_OF(id, ...)                                      \
    static const Rule id##_rule[] = {{#id, "", __VA_ARGS__}}; \
    static const Pass id = {#id, .rules = &(const RuleSet){RULES(id##_rule)}}

PASS_OF(sin_to_cos, replace_op, {OP_SIN}, .argument = OP_COS);
PASS_OF(cos_to_sin, replace_op, {OP_COS}, .argument = OP_SIN);
PASS_OF(cos_to_tan, replace_op, {OP_COS}, .argument = OP_TAN);
PASS_OF(cos_to_exp, replace_op, {OP_COS}, .argument = OP_EXP);
PASS_OF(sin_to_invalid, build_invalid_transpose, {OP_SIN});
PASS_OF(grow_sin, insert_neg, {OP_SIN});
PASS_OF(count_up, increment_alpha, {OP_SIN, OP_ELU}, .argument = 20000);

/* One worklist: exp becomes sin once, and then sin and tan alternate. */
static const Rule cyclic_rules[] = {
    {"exp_to_sin", "", replace_op, {OP_EXP}, .argument = OP_SIN},
    {"sin_to_tan", "", replace_op, {OP_SIN}, .argument = OP_TAN},
    {"tan_to_sin", "", replace_op, {OP_TAN}, .argument = OP_SIN},
};
static const Pass cyclic_optimizations = {"rules", .rules = &(const RuleSet){RULES(cyclic_rules)}};
static const Pass cyclic_lowering = {
    "rules", .rules = &(const RuleSet){.kind = RULE_LOWER, RULES(cyclic_rules)}};

static const char *reject_tan(const Target *target, const Node *node)
{
    return target->state && is_op(node, OP_TAN) ? "no tan" : NULL;
}

static void log_event(void *log, const Event *event)
{
    static const char marks[] = "{}()!?";
    buffer_printf(log, "%c", marks[event->kind]);
}

/* A chain of three sines. */
static void set_up(Fixture *fixture)
{
    fixture->model = model_new(&fixture->arena);
    fixture->graph = graph_new(fixture->model);
    PUSH(&fixture->arena, fixture->model->graphs, fixture->graph);
    Builder b = builder_new(fixture->graph);
    Value *x = graph_add_input(fixture->graph, STR("x"), ELEM_F32, &(Shape){1, {dim_from_int(2)}});
    for (int i = 0; i < 3; i++)
        x = BUILD(&b, OP_SIN, x);
    graph_add_output(fixture->graph, STR("y"), x);
    fixture->target = (Target){.name = "test", .get_unsupported_reason = reject_tan};
    fixture->switches = switches_from_target(&fixture->arena, &fixture->target);
    fixture->settings = (RewriteSettings){&fixture->target, &fixture->switches, -1, true};
}

#define RUN(fixture, strategy, ...) \
    run_passes(fixture, strategy, (const Pass *const[]){__VA_ARGS__, NULL})

static void run_passes(Fixture *fixture, Strategy strategy, const Pass *const *passes)
{
    Rewriter *rewriter = rewriter_new(fixture->model, fixture->settings);
    rewriter_add_listener(rewriter, log_event, &fixture->log);
    run_phase(rewriter, &(Phase){"test", strategy, passes});
    check_model(fixture->model);
}

static size_t count_ops(const Fixture *fixture, OpId op)
{
    size_t count = 0;
    FOR_NODES (node, fixture->graph)
        count += is_op(node, op);
    EXPECT(fixture->graph->node_count == 3);
    return count;
}

static void test_restart_prefers_earlier_pass(Fixture *fixture)
{
    RUN(fixture, RESTART, &cos_to_tan, &sin_to_cos, &cos_to_exp);
    EXPECT(count_ops(fixture, OP_TAN) == 3);
}

static void test_saturate_continues_with_later_pass(Fixture *fixture)
{
    RUN(fixture, SATURATE, &cos_to_tan, &sin_to_cos, &cos_to_exp);
    EXPECT(count_ops(fixture, OP_EXP) == 3);
}

static void test_event_order(Fixture *fixture)
{
    RUN(fixture, SATURATE, &sin_to_cos);
    EXPECT(str_is(buffer_get_str(&fixture->log), "{(!!!)()}"));
}

static void test_stop_after(Fixture *fixture)
{
    fixture->settings.stop_after = 2;
    RUN(fixture, SATURATE, &sin_to_cos);
    EXPECT(count_ops(fixture, OP_COS) == 2 && count_ops(fixture, OP_SIN) == 1);
}

static void test_unsupported_result_is_rolled_back(Fixture *fixture)
{
    fixture->target.state = fixture;
    RUN(fixture, SATURATE, &sin_to_cos, &cos_to_tan);
    EXPECT(count_ops(fixture, OP_COS) == 3);
}

static void test_failed_rule_is_rolled_back(Fixture *fixture)
{
    RUN(fixture, SATURATE, &sin_to_invalid);
    EXPECT(count_ops(fixture, OP_SIN) == 3 && str_is(buffer_get_str(&fixture->log), "{(?"
                                                                                    "?"
                                                                                    "?)}"));
}

static void test_switch_origin_priority(Fixture *fixture)
{
    switches_set(&fixture->switches, STR("sin_to_cos"), (RuleSwitch){SWITCH_CALLER, true});
    switches_set(&fixture->switches, STR("sin_to_cos"), (RuleSwitch){SWITCH_ENVIRONMENT, false});
    switches_set(&fixture->switches, STR("cos_to_tan"), (RuleSwitch){SWITCH_TARGET, true});
    switches_set(&fixture->switches, STR("cos_to_tan"), (RuleSwitch){SWITCH_ENVIRONMENT, false});
    RUN(fixture, SATURATE, &sin_to_cos, &cos_to_tan);
    EXPECT(count_ops(fixture, OP_COS) == 3);
}

static void test_cycle_is_reported(Fixture *fixture)
{
    fixture->settings.check = false;
    RUN(fixture, SATURATE, &sin_to_cos, &cos_to_sin);
    EXPECT(count_ops(fixture, OP_SIN) + count_ops(fixture, OP_COS) == 3);
    const char *note = count_notes(fixture->arena.cx) ? get_note(fixture->arena.cx, 0) : "";
    EXPECT(strstr(note, "sin_to_cos") && strstr(note, "cos_to_sin"));
}

typedef struct PhaseCall {
    Fixture *fixture;
    const Pass *const *passes;
} PhaseCall;

static void call_phase(void *data)
{
    const PhaseCall *call = data;
    run_passes(call->fixture, SATURATE, call->passes);
}

#define EXPECT_DIVERGENCE(fixture, ...) \
    expect_divergence(fixture, (const Pass *const[]){__VA_ARGS__, NULL})

/* Returns the error message. */
static const char *expect_divergence(Fixture *fixture, const Pass *const *passes)
{
    Context *cx = fixture->arena.cx;
    EXPECT(call_protected(cx, call_phase, &(PhaseCall){fixture, passes}) == NF_INTERNAL);
    return get_error_message(cx);
}

static void test_cycle_of_passes_fails_under_check(Fixture *fixture)
{
    const char *message = EXPECT_DIVERGENCE(fixture, &sin_to_cos, &cos_to_sin);
    EXPECT(strstr(message, "returned to an earlier state"));
    EXPECT(strstr(message, "sin_to_cos") && strstr(message, "cos_to_sin"));
}

static void test_cycle_in_worklist_names_only_its_rules(Fixture *fixture)
{
    RUN(fixture, SATURATE, &sin_to_cos, &cos_to_exp);
    const char *message = EXPECT_DIVERGENCE(fixture, &cyclic_optimizations);
    EXPECT(strstr(message, "returned to an earlier state") && !strstr(message, "exp_to_sin"));
    EXPECT(strstr(message, "sin_to_tan") && strstr(message, "tan_to_sin"));
}

static void test_cycle_of_required_rules_fails_without_check(Fixture *fixture)
{
    fixture->settings.check = false;
    EXPECT(strstr(EXPECT_DIVERGENCE(fixture, &cyclic_lowering), "sin_to_tan"));
}

static void test_growth_exhausts_budget(Fixture *fixture)
{
    EXPECT(strstr(EXPECT_DIVERGENCE(fixture, &grow_sin), "budget is exhausted): grow_sin"));
}

static void test_long_convergent_phase_is_not_reported(Fixture *fixture)
{
    RUN(fixture, SATURATE, &count_up);
    FOR_NODES (node, fixture->graph)
        EXPECT(node->attrs->alpha == 20000);
}

static void test_required_pass_cannot_be_disabled(Fixture *fixture)
{
    Pass required = {"dce", .run = dead_code_pass.run, .is_required = true};
    PhaseCall call = {fixture, (const Pass *const[]){&required, NULL}};
    switches_set(&fixture->switches, STR("dce"), (RuleSwitch){SWITCH_CALLER, false});
    EXPECT(call_protected(fixture->arena.cx, call_phase, &call) == NF_USAGE);
}

static void run_cases(void *cx)
{
    void (*const cases[])(Fixture *) = {
        test_restart_prefers_earlier_pass,
        test_saturate_continues_with_later_pass,
        test_event_order,
        test_stop_after,
        test_unsupported_result_is_rolled_back,
        test_failed_rule_is_rolled_back,
        test_switch_origin_priority,
        test_cycle_is_reported,
        test_cycle_of_passes_fails_under_check,
        test_cycle_in_worklist_names_only_its_rules,
        test_cycle_of_required_rules_fails_without_check,
        test_growth_exhausts_budget,
        test_long_convergent_phase_is_not_reported,
        test_required_pass_cannot_be_disabled,
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Fixture fixture = {.arena.cx = cx, .log.cx = cx};
        set_up(&fixture);
        cases[i](&fixture);
    }
}

int main(void)
{
    Context *cx = context_new();
    NfStatus status = call_protected(cx, run_cases, cx);
    if (status != NF_OK)
        fprintf(stderr, "%s\n", get_error_message(cx));
    context_free(cx);
    return status != NF_OK;
}
