/* Finds the conditionals and loops in the flat graphs of TensorFlow 1.
 *
 * A Switch forwards its operand to one of two results, and the users of the other do not run. A
 * Merge forwards the operand that ran. Loop variables pass through Enter, then cycle through Merge,
 * Switch and NextIteration, and leave through Exit. So a node has the deepest guard of its inputs;
 * Switch and Enter push a guard, and Merge and Exit pop one. */
#include "formats/tf/read/program.h"

typedef struct GuardAnalysis {
    Arena *arena;
    Table loops;        /* Loop guards by frame name. */
    Table conditionals; /* The latest ControlRegion by name scope. */
} GuardAnalysis;

bool tf_def_is(const Def *def, const char *op)
{
    Str name = def->op;
    if (str_starts_with(name, "Ref"))
        name = (Str){name.data + strlen("Ref"), name.size - strlen("Ref")};
    return str_is(name, op);
}

const Guard *tf_get_guard(Ref ref)
{
    return ref.def->branch_guards && ref.index != CONTROL_EDGE ? &ref.def->branch_guards[ref.index]
                                                               : ref.def->guard;
}

Ref tf_get_origin(Ref ref)
{
    return ref.def->origin.def ? ref.def->origin : ref;
}

static bool is_same_predicate(Ref a, Ref b)
{
    return tf_get_origin(a).def == tf_get_origin(b).def &&
           tf_get_origin(a).index == tf_get_origin(b).index;
}

bool tf_is_same_guard(const Guard *a, const Guard *b)
{
    if (!a || !b || a->loop || b->loop)
        return a == b;
    return a->branch == b->branch && is_same_predicate(a->predicate, b->predicate);
}

static Guard create_nested_guard(Context *cx, const Guard *outer)
{
    if (get_guard_depth(outer) >= MAX_NESTING)
        fail(cx, NF_UNSUPPORTED, "its control flow nests more than %d deep", MAX_NESTING);
    return (Guard){.outer = outer, .depth = get_guard_depth(outer) + 1};
}

static bool is_back_edge(Ref input)
{
    return tf_def_is(input.def, "NextIteration");
}

static ControlRegion *get_loop(const Def *def)
{
    return def->guard ? def->guard->loop : NULL;
}

static void add_merge(GuardAnalysis *analysis, ControlRegion *construct, Def *merge)
{
    merge->position = (int)construct->merges.count;
    PUSH(analysis->arena, construct->merges, merge);
}

static void visit_enter(GuardAnalysis *analysis, Def *def)
{
    Context *cx = analysis->arena->cx;
    Str frame = tf_find_attr_field(cx, def->message, "frame_name", AttrValue_s).bytes;
    void **slot = map_get_slot(&analysis->loops, frame);
    if (!*slot) {
        Guard guard = create_nested_guard(cx, def->guard);
        guard.loop = NEW(analysis->arena, ControlRegion);
        *slot = arena_copy(analysis->arena, &guard, 1, sizeof guard);
    }
    def->guard = *slot;
}

static void visit_switch(GuardAnalysis *analysis, Def *def)
{
    if (tf_def_is(def->inputs[1].def, "LoopCond"))
        return;
    def->branch_guards = NEW_ARRAY(analysis->arena, Guard, 2);
    for (int side = 0; side < 2; side++) {
        def->branch_guards[side] = create_nested_guard(analysis->arena->cx, def->guard);
        def->branch_guards[side].predicate = def->inputs[1];
        def->branch_guards[side].branch = side;
    }
}

/* Conditionals that share a predicate may feed each other, so the predicate does not tell which
 * Merge nodes belong together. Their name scope does. */
static ControlRegion *get_conditional(GuardAnalysis *analysis, const Def *merge, Ref predicate)
{
    Str scope = merge->name;
    while (scope.size && scope.data[scope.size - 1] != '/')
        scope.size--;
    void **slot = map_get_slot(&analysis->conditionals, scope.size ? scope : merge->name);
    ControlRegion *known = *slot;
    if (!known || !is_same_predicate(known->predicate, predicate) ||
        !tf_is_same_guard(known->merges.items[0]->guard, merge->guard)) {
        *slot = known = NEW(analysis->arena, ControlRegion);
        known->predicate = predicate;
    }
    return known;
}

static void visit_merge(GuardAnalysis *analysis, Def *def)
{
    if (is_back_edge(def->inputs[0]) != is_back_edge(def->inputs[1])) {
        if (get_loop(def))
            add_merge(analysis, get_loop(def), def);
        return;
    }
    const Guard *a = tf_get_guard(def->inputs[0]), *b = tf_get_guard(def->inputs[1]);
    if (!a || !b || a->loop || b->loop || a->branch == b->branch || a->depth != b->depth ||
        !is_same_predicate(a->predicate, b->predicate))
        return;
    def->guard = a->outer;
    def->region = get_conditional(analysis, def, a->predicate);
    add_merge(analysis, def->region, def);
}

/* An Exit ends a loop only in the form Exit(Switch(variable, LoopCond):0). */
static void visit_exit(GuardAnalysis *analysis, Def *def)
{
    ControlRegion *loop = get_loop(def);
    const Def *loop_switch = def->inputs[0].def;
    if (!loop || !tf_def_is(loop_switch, "Switch") || loop_switch->operand_count != 2 ||
        loop_switch->branch_guards || def->inputs[0].index != 0)
        return;
    const Def *variable = loop_switch->inputs[0].def;
    if ((size_t)variable->position >= loop->merges.count ||
        loop->merges.items[variable->position] != variable)
        return;
    loop->predicate = loop_switch->inputs[1];
    def->guard = def->guard->outer;
    def->region = loop;
    def->position = variable->position;
    PUSH(analysis->arena, loop->exits, def);
}

static void visit_def(GuardAnalysis *analysis, Def *def)
{
    for (int i = 0; i < def->input_count; i++) {
        const Guard *guard = is_back_edge(def->inputs[i]) ? NULL : tf_get_guard(def->inputs[i]);
        if (get_guard_depth(guard) > get_guard_depth(def->guard))
            def->guard = guard;
    }
    bool enters = def->operand_count == 1 && tf_def_is(def, "Enter");
    bool switches = def->operand_count == 2 && tf_def_is(def, "Switch");
    if (enters || switches || (def->operand_count == 1 && tf_def_is(def, "Identity")))
        def->origin = tf_get_origin(def->inputs[0]);
    if (enters)
        visit_enter(analysis, def);
    else if (switches)
        visit_switch(analysis, def);
    else if (def->operand_count == 2 && tf_def_is(def, "Merge"))
        visit_merge(analysis, def);
    else if (def->operand_count == 1 && tf_def_is(def, "Exit"))
        visit_exit(analysis, def);
}

static bool has_switch_or_array(const Function *function)
{
    for (size_t i = 0; i < function->def_count; i++)
        if (tf_def_is(&function->defs[i], "Switch") ||
            tf_def_is(&function->defs[i], "TensorArrayV3"))
            return true;
    return false;
}

/* Visits each definition after its inputs, ignoring back edges. */
void tf_find_guards(Arena *arena, Function *function)
{
    if (!has_switch_or_array(function))
        return;
    GuardAnalysis analysis = {arena, {.arena = arena}, {.arena = arena}};
    bool *seen = NEW_ARRAY(arena, bool, function->def_count);
    Refs stack = {0}; /* Each index is the next input to look at. */
    for (size_t i = function->def_count; i--;)
        PUSH(arena, stack, (Ref){&function->defs[i], 0});
    while (stack.count) {
        Ref top = POP(stack);
        if (top.index == 0 && seen[top.def - function->defs])
            continue;
        seen[top.def - function->defs] = true;
        if (top.index == top.def->input_count) {
            visit_def(&analysis, top.def);
            continue;
        }
        Ref input = top.def->inputs[top.index];
        PUSH(arena, stack, (Ref){top.def, top.index + 1});
        if (!is_back_edge(input))
            PUSH(arena, stack, (Ref){input.def, 0});
    }
}
