/* Infers the types of loop-carried values, and converts new lists that are operands of an if or a
 * loop.
 *
 * An operator converts only when its operand ranks are known. So a carried value is assumed to keep
 * its initial rank, and a NextIteration node at the end of the body checks that assumption. */
#include "formats/tf/import/lists.h"
#include "ir/loop.h"
#include "ops/data_movement.h"

/* The reader records the dims that TensorFlow found to be loop-invariant. They may predate the
 * user's input shapes, so only those that match the initial value are used. */
static Shape get_assumed_shape(Builder *b, const Node *loop, int index)
{
    const Value *initial = get_carried_initial(loop, index);
    const Node *end = get_carried_next(loop, index)->producer;
    Shape shape = shape_from_rank(b->cx, get_rank(initial));
    if (!tf_node_is(end, "NextIteration") || !end->foreign->payload.size)
        return shape;
    Shape recorded = tf_decode_shape(b->cx, end->foreign->payload);
    for (int axis = 0; axis < shape.rank && recorded.rank == shape.rank; axis++)
        if (dim_is_equal(recorded.dims[axis], get_dim(initial, axis)))
            shape.dims[axis] = recorded.dims[axis];
    return shape;
}

static Value *infer_carried_types(Builder *b, Node *loop)
{
    bool has_begun = false;
    for (int i = 0; i < loop_count_carried(loop); i++) {
        if (value_is_typed(get_carried_input(loop, i)) ||
            !value_is_typed(get_carried_initial(loop, i)))
            continue;
        Shape shape = get_assumed_shape(b, loop, i);
        if (!has_begun && !begin_in_place_rewrite(b, loop))
            return NULL;
        has_begun = true;
        refine_type(b, get_carried_input(loop, i), get_carried_initial(loop, i)->elem, &shape);
    }
    return has_begun ? signal_rewritten(b) : NULL;
}

/* (next value, value at the start of the body) */
static Value *convert_next_iteration(Conversion *c)
{
    if (c->node->in_count != 2)
        return decline(c->b, "NextIteration is outside any loop");
    if (get_rank(c->in[0]) != get_rank(c->in[1]))
        fail(c->b->cx, NF_UNSUPPORTED, "the loop changes the rank of a variable from %d to %d",
             get_rank(c->in[1]), get_rank(c->in[0]));
    return c->in[0];
}

/* New lists that enter a body */

/* Returns the element that `node` writes to `list`, or NULL. */
static Value *get_written_element(const Node *node, const Value *list)
{
    bool sets = tf_node_is(node, "TensorListSetItem") || tf_node_is(node, "TensorArrayWriteV3");
    if ((!sets && !tf_node_is(node, "TensorListPushBack")) || node->in_count != 2 + sets ||
        node->in[tf_get_list_operand_index(node)] != list)
        return NULL;
    return node->in[sets + !tf_is_array_op(node)];
}

/* Returns an element with a global shape that is written to `list` in this graph or a nested one,
 * or NULL. */
static const Value *find_element(const Value *list)
{
    FOR_USES (use, list) {
        const Node *user = use->node;
        const Value *element = get_written_element(user, list);
        if (element && shape_is_global(element->shape))
            return element;
        for (int i = 0; i < user->body_count; i++) {
            const Graph *body = user->bodies[i];
            int input = (int)body->inputs.count - (user->in_count - use->index);
            if (input >= 0 && (element = find_element(graph_get_input(body, input))))
                return element;
        }
    }
    return NULL;
}

static Value *materialize_operand(Builder *b, Node *node, int operand)
{
    const Node *maker = tf_get_list_constructor(node->in[operand]);
    const Value *element = find_element(node->in[operand]);
    Shape shape = element ? *element->shape : tf_get_element_shape(b, maker);
    if (!shape_is_global(&shape))
        return NULL;
    Value *list = tf_build_zero_list(b, maker, &shape, NULL);
    if (!begin_in_place_rewrite(b, node))
        return NULL;
    node_set_operand(node, operand, list);
    return signal_rewritten(b);
}

/* Carried value `index` is a new list that the loop never reads, and to which each iteration writes
 * one element. */
typedef struct ListFill {
    Node *loop, *writer;
    int index;
    const Node *maker;
    Value *element;
} ListFill;

static Value *get_written_index(const ListFill *f)
{
    return f->writer->in_count == 3 ? f->writer->in[!tf_is_array_op(f->writer)] : NULL;
}

static bool is_filled_in_order(const ListFill *f)
{
    int64_t offset;
    if (!get_written_index(f))
        return tf_node_is(f->maker, "EmptyTensorList");
    return match_induction_variable(f->loop, get_written_index(f), &offset) && offset == 0;
}

/* Replaces the carried list by a tensor. The returned result inherits the uses of the list. */
static Value *replace_carried_list(Builder *b, const ListFill *f, Value *initial, Value *next)
{
    node_set_operand(f->loop, LOOP_CARRIED + f->index, initial);
    set_carried_next(f->loop, f->index, next);
    Shape shape = shape_from_rank(b->cx, get_rank(initial));
    refine_type(b, f->loop->out[f->index], initial->elem, &shape);
    return f->loop->out[f->index];
}

/* A list of one element keeps the last that was written. */
static Value *carry_last_element(Builder *b, const ListFill *f)
{
    Value *x = f->element;
    Value *sizes = build_dims(b, x->shape->dims, get_rank(x), NULL);
    Value *initial = BUILD(b, OP_EXPAND, build_scalar(b, x->elem, 0), sizes);
    if (!begin_in_place_rewrite(b, f->loop))
        return NULL;
    Value *last = replace_carried_list(b, f, initial, x);
    add_replacement(b, last, build_unsqueeze(b, last, AXIS(0)));
    return signal_rewritten(b);
}

static bool is_only_concatenated(const Value *list)
{
    FOR_USES (use, list)
        if (!(tf_node_is(use->node, "TensorListConcatV2") ||
              tf_node_is(use->node, "TensorArrayConcatV3")) ||
            use->node->out[1]->uses)
            return false;
    return true;
}

/* Elements of different lengths that are only concatenated later are concatenated in each
 * iteration. */
static Value *concat_incrementally(Builder *b, const ListFill *f)
{
    Shape empty_shape = *f->element->shape;
    empty_shape.dims[0] = dim_from_int(0);
    if (!shape_is_global(&empty_shape))
        return NULL;
    Value *initial = BUILD(b, OP_EXPAND, build_scalar(b, f->element->elem, 0),
                           build_dims(b, empty_shape.dims, empty_shape.rank, NULL));
    if (!begin_in_place_rewrite(b, f->loop))
        return NULL;
    Builder inside = builder_new(f->loop->bodies[0]);
    Value *accumulated = get_carried_input(f->loop, f->index);
    empty_shape.dims[0] = DIM_UNKNOWN;
    value_set_type(b->model, accumulated, f->element->elem, &empty_shape);
    Value *joined =
        replace_carried_list(b, f, initial, BUILD(&inside, OP_CONCAT, accumulated, f->element));
    FOR_USES (use, joined)
        add_replacement(b, use->node->out[0], joined);
    return signal_rewritten(b);
}

/* Returns whether a user stacks `list`, so that TensorFlow also requires equal element shapes. */
static bool is_stacked(const Value *list)
{
    FOR_USES (use, list)
        if (tf_node_is(use->node, "TensorListStack") ||
            tf_node_is(use->node, "TensorArrayGatherV3"))
            return true;
    return false;
}

static Value *convert_to_scan_output(Builder *b, const ListFill *f)
{
    Value *length = tf_build_initial_length(b, f->maker);
    require_rank(b->cx, get_rank(f->element) + 1);
    if (!begin_in_place_rewrite(b, f->loop))
        return NULL;
    Value *list = f->loop->out[f->index], *stacked = add_scan_output(f->loop, f->element);
    Node *end = get_carried_next(f->loop, f->index)->producer;
    set_carried_next(f->loop, f->index, get_carried_input(f->loop, f->index));
    node_erase(end);
    node_erase(f->writer);
    infer_node(f->loop);
    value_replace_uses(list, tf_grow_list(b, stacked, length));
    remove_result(f->loop, f->index);
    return signal_rewritten(b);
}

static Value *convert_list_fill(Builder *b, const ListFill *f)
{
    const Value *list = f->loop->out[f->index];
    Dim length = get_entry(tf_build_initial_length(b, f->maker), 0);
    bool uniform = shape_is_global(f->element->shape);
    if (uniform && dim_is(length, 1) && is_number(get_written_index(f), 0))
        return carry_last_element(b, f);
    if (!is_filled_in_order(f))
        return NULL;
    if (uniform || is_stacked(list))
        return convert_to_scan_output(b, f);
    /* Elements that are never written would have no length. */
    bool all_written = dim_is(length, 0) || tf_is_array_op(f->writer);
    return all_written && get_rank(f->element) > 0 && is_only_concatenated(list)
               ? concat_incrementally(b, f)
               : NULL;
}

static Value *convert_carried(Builder *b, Node *loop, int index)
{
    const Node *end = get_carried_next(loop, index)->producer;
    if (!tf_node_is(end, "NextIteration") || end->in_count != 2)
        return NULL;
    Value *list = get_carried_input(loop, index), *next = end->in[0];
    if (tf_node_is(next->producer, "Identity"))
        return NULL; /* The body is not converted yet. */
    ListFill fill = {loop, next->producer, index,
                     tf_get_list_constructor(get_carried_initial(loop, index))};
    if (has_single_use(next) && next->producer && list->use_count == 2)
        fill.element = get_written_element(next->producer, list);
    if (fill.element && !value_is_typed(fill.element))
        return NULL;
    Value *result = fill.element ? convert_list_fill(b, &fill) : NULL;
    return result ? result : materialize_operand(b, loop, LOOP_CARRIED + index);
}

static Value *convert_new_lists(Builder *b, Node *node)
{
    int carried = is_op(node, OP_LOOP) ? loop_count_carried(node) : 0;
    Value *result = NULL;
    for (int i = 0; i < node->in_count && !result; i++) {
        if (!node->in[i] || !tf_get_list_constructor(node->in[i]))
            continue;
        bool is_carried = i >= LOOP_CARRIED && i < LOOP_CARRIED + carried;
        result = is_carried ? convert_carried(b, node, i - LOOP_CARRIED)
                            : materialize_operand(b, node, i);
    }
    return result;
}

static const Rule rules[] = {
    {"canon-loop",
     "Type the variables of a TensorFlow loop",
     infer_carried_types,
     {OP_LOOP},
     .flags = ANY_OPERANDS},
    {"canon-list",
     "Convert the new TensorFlow lists that an if or a loop fills",
     convert_new_lists,
     {OP_IF, OP_LOOP},
     .flags = ANY_OPERANDS},
    IMPORT("NextIteration", "loop", 0, convert_next_iteration, 0),
};

const RuleSet tf_loop_rules = {"canon-tf-loops", RULE_CANONICALIZE, RULES(rules)};
