/* Constant folding: op(constants...) = constant.
 *
 * A node is not folded if that would grow the file. Its users may still be folded together with it,
 * because growth is evaluated for a whole fan-in cone: a root and the few nodes between it and the
 * constants. So a small slice of a huge mask is folded, and the graph never holds the mask. */
#include "eval/eval.h"
#include "passes/cleanup/duplicates.h"
#include "passes/passes.h"
#include "rewrite/match.h"

enum {
    MAX_CONE = 8,
    NODE_BYTES = 512, /* Approximate size of a node, in a file and in memory. */
    MAX_CONSTANT_USES = 64,
    /* The limit for evaluating one node, in elements touched. */
    BASE_WORK = 1 << 24,
    WORK_PER_STORED_ELEMENT = 8,
    /* After a model has used this much of BASE_WORK in total, each node is limited to SMALL_WORK.
     * Loops have a lower total, because an infinite loop is retried in every round. */
    MODEL_WORK = 1 << 30,
    MODEL_WORK_FOR_LOOPS = 2 * BASE_WORK,
    SMALL_WORK = 1 << 14,
};

typedef struct Cone {
    Builder *b;
    Node *nodes[MAX_CONE]; /* Producers before their users; the root is last. */
    int count;
    Value **results[MAX_CONE]; /* The constant results of each node. */
    ARRAY(void *) blocks;      /* The buffers of the evaluated results, in order. */
    size_t dead_block_count;   /* Leading blocks that the root's results do not refer to. */
} Cone;

static int find_cone_index(const Cone *cone, const Node *node)
{
    for (int i = 0; i < cone->count; i++) {
        if (cone->nodes[i] == node)
            return i;
    }
    return -1;
}

static bool collect_cone(Cone *cone, Node *node, int depth)
{
    if (cone->count + depth == MAX_CONE || node->foreign || has_trait(node, RANDOM) ||
        node->quant_mode != QUANT_NONE)
        return false;
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i];
        if (!operand || operand->constant || find_cone_index(cone, operand->producer) >= 0)
            continue;
        if (!operand->producer || !operand->producer->is_left_unfolded ||
            !shape_is_static(operand->shape) || !collect_cone(cone, operand->producer, depth + 1))
            return false;
    }
    cone->nodes[cone->count++] = node;
    return true;
}

/* Returns the size of `value`, or 0 if its shape is dynamic. A double cannot overflow here. */
static double get_value_bytes(const Value *value)
{
    if (!shape_is_static(value->shape))
        return 0;
    return (double)shape_get_count(value->shape).offset * elem_info[value->elem].bits / 8;
}

static double get_used_result_bytes(const Node *node, Value *const *results)
{
    double bytes = 0;
    for (int i = 0; i < node->out_count; i++)
        bytes += node->out[i]->use_count > 0 ? get_value_bytes(results[i]) : 0;
    return bytes;
}

/* Returns whether every user of `value` is a cone node whose bit is set in `dead_mask`. */
static bool has_only_dead_users(const Cone *cone, unsigned dead_mask, const Value *value)
{
    FOR_USES (use, value) {
        int user = find_cone_index(cone, use->node);
        if (user < 0 || !(dead_mask >> user & 1))
            return false;
    }
    return true;
}

/* A constant that only data movement ops use, such as stacked weights, is freed when all of them
 * are folded. Returns the fraction of it that is attributed to `node`. */
static double get_movement_fraction(const Node *node, const Value *constant)
{
    double total_bytes = 0;
    FOR_USES (use, constant) {
        if (!has_trait(use->node, MOVES_DATA) || !has_constant_operands_from(use->node, 0))
            return 0;
        total_bytes += get_used_result_bytes(use->node, use->node->out);
    }
    return total_bytes > 0 ? get_used_result_bytes(node, node->out) / total_bytes : 0;
}

/* Returns the fraction of `constant` that is freed per use by the dead `node`. The last user to be
 * removed frees all of it. */
static double get_freed_fraction(const Cone *cone, unsigned dead_mask, const Node *node,
                                 const Value *constant)
{
    if (constant->use_count > MAX_CONSTANT_USES)
        return 0;
    if (!has_only_dead_users(cone, dead_mask, constant))
        return cone->count == 1 ? get_movement_fraction(node, constant) : 0;
    int use_count = 0;
    FOR_USES (use, constant)
        use_count += use->node == node;
    return 1.0 / use_count;
}

/* Returns the size of the constants that become unused when the root is removed. */
static double get_freed_bytes(const Cone *cone)
{
    unsigned dead_mask = 0;
    double bytes = 0;
    for (int index = cone->count - 1; index >= 0; index--) {
        const Node *node = cone->nodes[index];
        bool is_dead = true;
        for (int i = 0; dead_mask && is_dead && i < node->out_count; i++)
            is_dead = has_only_dead_users(cone, dead_mask, node->out[i]);
        dead_mask |= (unsigned)is_dead << index;
        for (int i = 0; is_dead && i < node->in_count; i++) {
            const Value *operand = node->in[i];
            if (operand && operand->constant)
                bytes +=
                    get_value_bytes(operand) * get_freed_fraction(cone, dead_mask, node, operand);
        }
    }
    return bytes;
}

/* Returns the growth of the constants if `results` replaces the root. */
static double get_growth_bytes(const Cone *cone, Value *const *results)
{
    return get_used_result_bytes(cone->nodes[cone->count - 1], results) - get_freed_bytes(cone);
}

/* Returns whether `node` widens weights that are stored in a narrow type on purpose. Vectors, such
 * as biases, are too small to count. */
static bool is_weight_widening(const Node *node)
{
    if (!is_op(node, OP_CAST))
        return false;
    const Value *x = node->in[0];
    ElemType from = x->elem;
    bool is_vector = get_rank(x) - axes_count(shape_get_unit_axes(x->shape)) <= 1;
    return !is_vector && from != ELEM_BOOL && elem_info[from].bits <= 16 &&
           elem_info[node->attrs->elem].bits > elem_info[from].bits;
}

static bool has_only_output_uses(const Node *node)
{
    for (int i = 0; i < node->out_count; i++)
        FOR_USES (use, node->out[i])
            if (!is_op(use->node, OP_RETURN))
                return false;
    return true;
}

/* Returns the reason not to replace the root by `results`, or NULL. */
static const char *get_decline_reason(const Cone *cone, Value *const *results)
{
    const Node *root = cone->nodes[cone->count - 1];
    double bytes = get_used_result_bytes(root, results);
    bool dequantizes = false, widens = false;
    for (int i = 0; i < cone->count; i++) {
        dequantizes |= is_op(cone->nodes[i], OP_DEQUANTIZE);
        widens |= is_weight_widening(cone->nodes[i]);
    }
    /* A runtime needs the dequantize, of any size, to select an integer kernel for its user. */
    if (dequantizes && !is_op(root, OP_QUANTIZE) &&
        (bytes > NODE_BYTES || !has_only_output_uses(root)))
        return "folding would dequantize quantized weights";
    if (bytes <= NODE_BYTES)
        return NULL;
    double added = get_growth_bytes(cone, results);
    if (added <= NODE_BYTES)
        return NULL;
    if (widens)
        return "folding would widen weights that are stored in 16 bits or fewer";
    return added < 0x1p62 && fits_constant_budget(cone->b, (int64_t)added)
               ? NULL
               : "the result would exceed the constant size budget";
}

/* Stores a lazy constant expression for each result in `results`. Returns false if a result has
 * none. */
static bool fold_lazily(Model *model, const Node *node, Value **results)
{
    const Family *family = node->op->family;
    for (int i = 0; i < node->out_count; i++) {
        const Value *out = node->out[i];
        if (!shape_is_static(out->shape) || elem_info[out->elem].bits == 0)
            return false;
        Constant *constant = family->fold ? family->fold(model->arena, node, i) : NULL;
        if (!constant || !dim_is(shape_get_count(out->shape), constant_get_count(constant)))
            return false;
        results[i] = value_from_constant(model, constant, out->shape);
    }
    return true;
}

/* Returns the element count of the existing constants that `cone` reads. */
static double count_stored_elements(const Cone *cone)
{
    double count = 0;
    for (int index = 0; index < cone->count; index++) {
        const Node *node = cone->nodes[index];
        for (int i = 0; i < node->in_count; i++) {
            if (node->in[i] && node->in[i]->constant)
                count += (double)constant_get_count(node->in[i]->constant);
        }
    }
    return count;
}

static void sort_bodies(const Node *node)
{
    for (int i = 0; i < node->body_count; i++) {
        graph_sort(node->bodies[i]);
        FOR_NODES (inner, node->bodies[i])
            sort_bodies(inner);
    }
}

static void fold_by_evaluating(Cone *cone, const Node *node, Value **results)
{
    Model *model = cone->b->model;
    Tensor *out = NEW_ARRAY(get_scratch(cone->b), Tensor, node->out_count);
    double operand_work = WORK_PER_STORED_ELEMENT * count_stored_elements(cone);
    double budget = node->body_count ? MODEL_WORK_FOR_LOOPS : MODEL_WORK;
    double base = model->folding_work < budget ? BASE_WORK : SMALL_WORK, work = 0;
    sort_bodies(node);
    /* A loop that fails has consumed its whole limit; any other node fails before it does any
     * work. */
    double reserved_work = node->body_count ? base : 0;
    model->folding_work += reserved_work;
    evaluate_constant_node(node, out,
                           &(EvalOptions){.work_limit = base + operand_work, .work = &work});
    model->folding_work += MAX(work - operand_work - SMALL_WORK, 0) - reserved_work;
    for (int i = 0; i < node->in_count; i++) {
        if (node->in[i])
            constant_release_pages(node->in[i]->constant);
    }
    for (int i = 0; i < node->out_count; i++) {
        PUSH(get_scratch(cone->b), cone->blocks, out[i].data);
        Shape shape = shape_from_ints(model->cx, out[i].shape, out[i].rank);
        REQUIRE(model->cx, !value_contradicts(node->out[i], out[i].elem, &shape),
                "result %d: expected the inferred type %s%s, got %s%s", i,
                elem_info[node->out[i]->elem].name, shape_format(model->arena, node->out[i]->shape),
                elem_info[out[i].elem].name, shape_format(model->arena, &shape));
        Constant *constant =
            constant_borrow(model->arena, out[i].elem, tensor_get_count(&out[i]), out[i].data);
        results[i] = value_from_constant(model, constant, &shape);
    }
}

static void fold_cone(void *data)
{
    Cone *cone = data;
    Arena *scratch = get_scratch(cone->b);
    for (int index = 0; index < cone->count; index++) {
        Node node = *cone->nodes[index];
        node.in = arena_copy(scratch, node.in, (size_t)node.in_count, sizeof(Value *));
        for (int i = 0; i < node.in_count; i++) {
            const Value *operand = node.in[i];
            if (operand && !operand->constant)
                node.in[i] =
                    cone->results[find_cone_index(cone, operand->producer)][operand->index];
        }
        Value **results = cone->results[index] = NEW_ARRAY(scratch, Value *, node.out_count);
        bool is_lazy = fold_lazily(cone->b->model, &node, results);
        cone->dead_block_count = is_lazy ? 0 : cone->blocks.count;
        if (!is_lazy)
            fold_by_evaluating(cone, &node, results);
    }
}

/* The users of a tied weight often fold to equal constants. If those were merged only later, they
 * would exhaust the growth budget, and each round would fold only a few. So equal results are
 * merged as soon as one fold has grown the model. */
static bool should_deduplicate(const Cone *cone, Value *const *results)
{
    return get_used_result_bytes(cone->nodes[cone->count - 1], results) > NODE_BYTES &&
           (cone->b->model->folded.count || get_growth_bytes(cone, results) > 0);
}

static Value *fold_constants(Builder *b, Node *node)
{
    Cone cone = {.b = b};
    if (node->out_count == 0 || !collect_cone(&cone, node, 0))
        return NULL;
    /* Users are visited later, and extend their cone only through nodes with this mark. */
    node->is_left_unfolded = true;
    /* Checked before evaluation, and again afterwards for data-dependent shapes. */
    const char *reason = get_decline_reason(&cone, node->out);
    if (reason)
        return decline(b, reason);
    bool folded = call_protected(b->cx, fold_cone, &cone) == NF_OK;
    Value **results = cone.results[cone.count - 1];
    reason = folded ? get_decline_reason(&cone, results)
                    : str_copy(b->model->arena, str_from(get_error_message(b->cx))).data;
    for (size_t i = 0; i < (reason ? cone.blocks.count : cone.dead_block_count); i++)
        heap_free(b->cx, cone.blocks.items[i]);
    if (reason)
        return decline(b, reason);

    bool shared = should_deduplicate(&cone, results);
    for (int i = 0; i < node->out_count; i++) {
        if (node->out[i]->use_count > 0)
            add_replacement(b, node->out[i],
                            shared ? intern_constant(&b->model->folded, results[i]) : results[i]);
    }
    return signal_rewritten(b);
}

static const Rule rules[] = {
    {"fold-constants", "Compute nodes whose operands are all constants", fold_constants},
};

const RuleSet fold_rules = {"fold", RULE_OPTIMIZE, RULES(rules)};
