/* Converters for recurrent layers. A layer whose cell no core op can express becomes a loop. */
#include <math.h>

#include "formats/onnx/import/import.h"
#include "ops/build_recurrent.h"
#include "ops/formula.h"
#include "rewrite/match.h"

enum { X, INPUT_WEIGHTS, STATE_WEIGHTS, BIAS, LENGTHS, STATE, CELL_STATE, PEEPHOLES };

/* One direction's activations, by CellPart. */
typedef struct Activations {
    OpId ops[PART_CELL_STATE + 1];
    Attrs attrs[PART_CELL_STATE + 1];
    float clip;
} Activations;

/* Reads the activations, and returns whether they are the defaults of the core op. activation_alpha
 * and activation_beta have one entry per activation that uses that parameter. */
static bool read_activations(const Conversion *c, int directions, Activations *activations)
{
    CellPart first = c->op == OP_RNN ? PART_CANDIDATE : PART_GATE;
    CellPart last = c->op == OP_LSTM ? PART_CELL_STATE : PART_CANDIDATE;
    bool is_default = !onnx_has_attribute(c->node, "clip");
    int names = 0, alphas = 0, betas = 0;
    for (Activations *current = activations; current < activations + directions; current++) {
        current->clip = onnx_get_float(c->node, "clip", INFINITY);
        for (CellPart part = first; part <= last; part++) {
            const char *default_name = part == PART_GATE ? "Sigmoid" : "Tanh";
            Attrs *attrs = &current->attrs[part];
            Str name = onnx_get_string_item(c->node, "activations", names++, default_name);
            OpId op = current->ops[part] = onnx_find_activation(c, name, attrs);
            if (core_ops[op].attrs & ATTR_BIT(ALPHA))
                attrs->alpha =
                    onnx_get_float_item(c->node, "activation_alpha", alphas++, attrs->alpha);
            if (core_ops[op].attrs & ATTR_BIT(BETA))
                attrs->beta = onnx_get_float_item(c->node, "activation_beta", betas++, attrs->beta);
            is_default &= op == (part == PART_GATE ? OP_SIGMOID : OP_TANH);
        }
    }
    return is_default;
}

static Value *build_cell_activation(Builder *b, Value *x, CellPart part, const void *data)
{
    const Activations *current = data;
    if (part != PART_CELL_STATE && current->clip < INFINITY)
        x = FORMULA_WITH(b, ATTRS(.gamma = current->clip), "x: clip(x, -gamma, gamma)", x);
    return BUILD_WITH(b, current->ops[part], &current->attrs[part], x);
}

static void build_loop(Conversion *c, const Node *core_node, const Activations *activations,
                       Value **results)
{
    Builder *b = c->b;
    int64_t size = core_node->attrs->size;
    Recurrence layer = {c->in[X], c->in[LENGTHS], target_get_dim_elem(get_target(b))};
    for (; layer.count < count_directions(core_node); layer.count++) {
        Cell *cell = &layer.cells[layer.count];
        *cell = build_cell(b, core_node, layer.count);
        cell->activate = build_cell_activation;
        cell->data = &activations[layer.count];
        cell->coupling = onnx_get_int(c->node, "input_forget", 0) ? DERIVED_FORGET_GATE : UNCOUPLED;
        if (!c->in[PEEPHOLES])
            continue;
        Value *current = BUILD(b, OP_GATHER, c->in[PEEPHOLES], build_int(b, ELEM_I64, layer.count));
        for (int gate = 0; gate < GATE_CANDIDATE; gate++)
            cell->peepholes[gate] = build_slice(b, current, 0, gate * size, (gate + 1) * size);
    }
    build_steps(b, &layer);
    for (int i = 0; i < core_node->out_count; i++)
        results[i] = build_layer_result(b, &layer, i);
}

static Value *swap_first_axes(Builder *b, Value *x)
{
    REQUIRE(b->cx, !x || get_rank(x) == 3, "expected an input or state of rank 3, got %s",
            describe_type(b, x));
    return x ? build_transpose(b, x, perm_make_swap(3, 0, 1)) : NULL;
}

static Attrs get_layer_attrs(const Conversion *c)
{
    const Value *square = c->in[STATE_WEIGHTS];
    Attrs attrs = onnx_read_attrs(c);
    if (!onnx_has_attribute(c->node, "hidden_size") && get_rank(square) == 3 &&
        dim_is_less_equal(get_dim(square, 2), dim_from_int(INT32_MAX)))
        attrs.size = (int)get_dim(square, 2).offset;
    return attrs;
}

Value *onnx_convert_recurrent(Conversion *c)
{
    Builder *b = c->b;
    bool batch_first = onnx_get_int(c->node, "layout", 0);
    if (batch_first) {
        c->in[X] = swap_first_axes(b, c->in[X]);
        c->in[STATE] = swap_first_axes(b, c->in[STATE]);
        c->in[CELL_STATE] = swap_first_axes(b, c->in[CELL_STATE]);
    }
    if (is_number(c->in[PEEPHOLES], 0))
        c->in[PEEPHOLES] = NULL;
    /* The core op validates the operands and infers the types, even if a loop then replaces it. */
    Attrs attrs = get_layer_attrs(c);
    const Op *op = &core_ops[c->op];
    Node *core_node = build_node(b, c->op, &attrs, c->in, op_count_slots(op), op->results);
    Value **results =
        arena_copy(get_scratch(b), core_node->out, (size_t)op->results, sizeof(Value *));
    Activations activations[MAX_DIRECTIONS];
    if (!read_activations(c, count_directions(core_node), activations) || c->in[PEEPHOLES] ||
        onnx_get_int(c->node, "input_forget", 0))
        c->flags |= ONLY_IF_REQUIRED;
    if ((c->flags & ONLY_IF_REQUIRED) && !c->can_pass_through)
        build_loop(c, core_node, activations, results);
    for (int i = 1; i < op->results; i++)
        c->out[i] = batch_first ? swap_first_axes(b, results[i]) : results[i];
    return batch_first ? build_transpose(b, results[0], perm_make_move(4, 2, 0)) : results[0];
}
