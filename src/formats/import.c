#include "formats/import.h"

#include "ops/build_compound.h"
#include "ops/build_sizes.h"
#include "ops/build_slices.h"
#include "rewrite/match.h"

/* The driver */

static void call_converter(void *data)
{
    Conversion *c = data;
    const Importer *importer = c->row->importer;
    c->out[0] =
        importer && importer->wrap_converter ? importer->wrap_converter(c) : c->row->convert(c);
}

static void call_composite_converter(Conversion *c)
{
    Context *cx = c->b->cx;
    NfStatus status = call_protected(cx, call_converter, c);
    if (status == NF_OK)
        return;
    if (status != NF_INVALID)
        rethrow(cx);
    c->out[0] = decline(c->b, str_copy(c->b->model->arena, str_from(get_error_message(cx))).data);
}

static void check_signature(const Conversion *c)
{
    NfStatus status = c->flags & NONSTANDARD ? NF_UNSUPPORTED : NF_INVALID;
    for (int i = 0; i < c->row->operand_count; i++)
        if (!c->in[i])
            fail(c->b->cx, status, "operand %d is missing; expected at least %d operands", i + 1,
                 c->row->operand_count);
    if (!c->node->out_count)
        fail(c->b->cx, c->node->body_count ? NF_UNSUPPORTED : status,
             "it has no result; expected at least 1");
}

/* Returns why the node must stay foreign although it was converted, or NULL. */
static const char *check_results(Conversion *c)
{
    for (int i = 1; i < c->node->out_count; i++)
        if (is_result_used(c, i) && !c->out[i])
            return str_format(c->b->model->arena, "result %d is used, but no core op computes it",
                              i + 1)
                .data;
    const Importer *importer = c->row->importer;
    return importer && importer->check_results ? importer->check_results(c) : NULL;
}

static Value *replace_or_refine_results(Conversion *c)
{
    const char *reason = check_results(c);
    for (int i = 0; i < c->node->out_count; i++) {
        if (c->out[i] && reason)
            refine_type(c->b, c->node->out[i], c->out[i]->elem, c->out[i]->shape);
        else if (c->out[i])
            add_replacement(c->b, c->node->out[i], c->out[i]);
    }
    return reason ? decline(c->b, reason) : signal_rewritten(c->b);
}

Value *import_node(Builder *b, Node *node)
{
    const Rule *rule = get_current_rule(b);
    const ImportRow *row = rule->data;
    Value *operands[MIN_OPERAND_SLOTS] = {0}, *results[MIN_RESULT_SLOTS] = {0};
    Conversion c = {b, node, row, row->id, row->op, rule->flags, b->model->opset};
    if (row->importer && row->importer->check_version) {
        const char *reason = row->importer->check_version(&c);
        if (reason)
            return decline(b, reason);
    }
    c.can_pass_through = can_pass_through(get_target(b), node);
    if (c.can_pass_through && (c.flags & PASS_THROUGH))
        return NULL;

    int in_count = node->in_count, out_count = node->out_count;
    c.in = in_count > MIN_OPERAND_SLOTS ? NEW_ARRAY(get_scratch(b), Value *, in_count) : operands;
    c.out = out_count > MIN_RESULT_SLOTS ? NEW_ARRAY(get_scratch(b), Value *, out_count) : results;
    for (int i = 0; i < in_count; i++)
        c.in[i] = node->in[i];
    check_signature(&c);
    if (c.flags & COMPOSITE)
        call_composite_converter(&c);
    else
        call_converter(&c);
    return c.out[0] && c.out[0] != signal_rewritten(b) ? replace_or_refine_results(&c) : c.out[0];
}

/* Helpers for converters */

Value *set_results(Conversion *c, Value *const *results, int count)
{
    for (int i = 0; i < MIN(count, c->node->out_count); i++)
        c->out[i] = results[i];
    return results[0];
}

Value *use_node_results(Conversion *c, const Node *node)
{
    return set_results(c, node->out, node->out_count);
}

bool is_result_used(const Conversion *c, int index)
{
    return index < c->node->out_count && c->node->out[index]->uses;
}

const char *describe_type(const Builder *b, const Value *value)
{
    Arena *arena = b->model->arena;
    if (!value)
        return "nothing";
    return str_format(arena, "%s%s", elem_get_name(value->elem), shape_format(arena, value->shape))
        .data;
}

void require_operand_rank(const Builder *b, const Value *value, const char *label, int min_rank,
                          int max_rank)
{
    if (value && get_rank(value) >= min_rank && get_rank(value) <= max_rank)
        return;
    if (min_rank == max_rank || max_rank == MAX_RANK)
        fail(b->cx, NF_INVALID, "expected %s of rank %d%s, got %s", label, min_rank,
             min_rank == max_rank ? "" : " or more", describe_type(b, value));
    fail(b->cx, NF_INVALID, "expected %s of rank %d to %d, got %s", label, min_rank, max_rank,
         describe_type(b, value));
}

Value *squeeze_operand(Conversion *c, Ints axes)
{
    Value *x = c->in[0];
    if (axes.count)
        return build_squeeze(c->b, x, axes_resolve(c->b->cx, axes.at, axes.count, get_rank(x)));
    if (!has_known_unit_axes(x))
        fail(c->b->cx, NF_UNSUPPORTED,
             "it removes every axis of size 1, but its input %s has dynamic dims; set them with "
             "--input-shape",
             describe_type(c->b, x));
    return build_squeeze(c->b, x, shape_get_unit_axes(x->shape));
}

/* Converters that suit any format */

Value *convert_direct(Conversion *c)
{
    return build_op(c->b, c->op, NULL, c->in, c->node->in_count);
}

Value *convert_identity(Conversion *c)
{
    return c->in[0];
}

Value *convert_square(Conversion *c)
{
    return BUILD(c->b, OP_MUL, c->in[0], c->in[0]);
}

Value *convert_elu(Conversion *c)
{
    return BUILD_WITH(c->b, OP_ELU, ATTRS(.alpha = 1), c->in[0]);
}

Value *convert_rank(Conversion *c)
{
    return build_int(c->b, ELEM_I32, get_rank(c->in[0]));
}

Value *convert_add_n(Conversion *c)
{
    int count = c->node->in_count;
    return count == 1 ? c->in[0]
                      : build_op(c->b, count == 2 ? OP_ADD : OP_ADD_N, NULL, c->in, count);
}

Value *convert_transpose(Conversion *c)
{
    return build_transpose(c->b, c->in[0], require_perm(c->b, c->in[1]));
}

Value *convert_expand_dims(Conversion *c)
{
    int rank = get_rank(c->in[0]) + 1;
    require_rank(c->b->cx, rank);
    return build_unsqueeze(c->b, c->in[0], AXIS(require_axis(c->b, c->in[1], rank)));
}

Value *convert_reverse(Conversion *c)
{
    return build_reverse(c->b, c->in[0], require_axes(c->b, c->in[1], get_rank(c->in[0])));
}

Value *convert_slice_by_size(Conversion *c)
{
    return build_slice_by_size(c->b, c->in[0], c->in[1], c->in[2]);
}

Value *convert_broadcast_args(Conversion *c)
{
    return build_broadcast_shape(c->b, c->in[0], c->in[1]);
}

Value *convert_sparse_to_dense(Conversion *c)
{
    return build_sparse_to_dense(c->b, c->in[0], c->in[2], c->in[1], c->in[3]);
}

Value *convert_segments(Conversion *c)
{
    return build_segment_reduce(c->b, (Combine)c->row->argument, c->in[0], c->in[1], c->in[2]);
}
