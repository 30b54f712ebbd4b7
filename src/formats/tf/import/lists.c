/* Converters for tensor lists, and for the tensor arrays of TensorFlow 1, whose flow value
 * represents the list.
 *
 * A list becomes one tensor, with its elements stacked along axis 0. Unwritten elements are zero.
 * The element shape of a new list is unknown, so its constructor stays foreign until the first user
 * determines the shape. */
#include "formats/tf/import/lists.h"

#include "ops/data_movement.h"

bool tf_is_array_op(const Node *node)
{
    return str_starts_with(node->foreign->name, TF_PREFIX "TensorArray");
}

/* New lists */

const Node *tf_get_list_constructor(const Value *list)
{
    const Node *node = list->producer;
    bool is_constructor = tf_node_is(node, "TensorListReserve") ||
                          tf_node_is(node, "EmptyTensorList") || tf_node_is(node, "TensorArrayV3");
    return is_constructor ? node : NULL;
}

Value *tf_build_initial_length(Builder *b, const Node *constructor)
{
    if (tf_node_is(constructor, "EmptyTensorList"))
        return build_ints(b, INTS(0));
    return build_index_vector(b, tf_get_operand(constructor, !tf_is_array_op(constructor)));
}

Shape tf_get_element_shape(Builder *b, const Node *constructor)
{
    Shape shape = {.rank = RANK_UNKNOWN};
    if (tf_is_array_op(constructor)) {
        ProtoField field = tf_find_attr_field(b->cx, constructor->foreign->payload, "element_shape",
                                              AttrValue_shape);
        return field.number ? tf_decode_shape(b->cx, field.bytes) : shape;
    }
    const Value *sizes = tf_get_operand(constructor, 0);
    if (get_rank(sizes) != 1 || !dim_is_const(get_dim(sizes, 0)))
        return shape;
    shape = shape_from_rank(b->cx, get_dim(sizes, 0).offset);
    for (int axis = 0; axis < shape.rank; axis++)
        if (dim_get_lower_bound(get_entry(sizes, axis)) >= 0)
            shape.dims[axis] = get_entry(sizes, axis);
    return shape;
}

static Value *build_zero_rows(Builder *b, ElemType elem, Value *length, Value *element_sizes)
{
    return BUILD(b, OP_EXPAND, build_scalar(b, elem, 0),
                 BUILD(b, OP_CONCAT, length, element_sizes));
}

Value *tf_build_zero_list(Builder *b, const Node *constructor, const Shape *element,
                          Value *dim_source)
{
    ElemType elem = tf_get_type(
        constructor, tf_is_array_op(constructor) ? "dtype" : "element_dtype", ELEM_UNKNOWN);
    Value *length = tf_build_initial_length(b, constructor);
    return build_zero_rows(b, elem, length,
                           build_dims(b, element->dims, element->rank, dim_source));
}

static Value *defer_list_constructor(Conversion *c)
{
    (void)c;
    return NULL;
}

/* List operators. The list is the first operand, or the last operand of a TensorArray operator. */

int tf_get_list_operand_index(const Node *node)
{
    return tf_is_array_op(node) ? node->in_count - 1 : 0;
}

/* Returns operand `index`, not counting the list. The reader has removed the handle of an array. */
static Value *get_list_argument(Conversion *c, int index)
{
    Value *value = tf_get_operand(c->node, index + !tf_is_array_op(c->node));
    if (!value_is_typed(value))
        fail(c->b->cx, NF_UNSUPPORTED, "list argument %d has the incomplete type %s", index + 1,
             describe_type(c->b, value));
    return value;
}

/* Returns the list as a tensor. A new list takes its element shape from the axes of `like` that
 * start at `first`. */
static Value *materialize_list_like(Conversion *c, Value *like, int first)
{
    Builder *b = c->b;
    Value *list = tf_get_operand(c->node, tf_get_list_operand_index(c->node));
    const Node *constructor = tf_get_list_constructor(list);
    Shape element = {.rank = RANK_UNKNOWN};
    if (constructor)
        element = like ? shape_remove_axes(like->shape, axes_from_range(0, first))
                       : tf_get_element_shape(b, constructor);
    if (constructor && (like || shape_is_global(&element)))
        return tf_build_zero_list(b, constructor, &element, like);
    if (!value_is_typed(list))
        fail(b->cx, NF_UNSUPPORTED,
             "the element shape of the list is unknown; set element_shape where the list is "
             "created");
    require_operand_rank(b, list, "a stacked list", 1, MAX_RANK);
    return list;
}

static Value *materialize_list(Conversion *c)
{
    return materialize_list_like(c, NULL, 0);
}

static Value *convert_length(Conversion *c)
{
    Builder *b = c->b;
    const Node *constructor = tf_get_list_constructor(tf_get_operand(c->node, 0));
    Value *length = constructor ? tf_build_initial_length(b, constructor)
                                : build_shape_slice(b, materialize_list(c), 0, 1);
    return build_cast(b, build_squeeze(b, length, AXIS(0)), ELEM_I32);
}

static Value *convert_element_shape(Conversion *c)
{
    Value *list = materialize_list(c);
    return build_cast(c->b, build_shape_slice(c->b, list, 1, get_rank(list)),
                      tf_get_type(c->node, "shape_type", ELEM_I32));
}

/* Returns whether `indices` is 0, 1, ..., length - 1. */
static bool is_iota(const Value *indices, Dim length)
{
    if (get_rank(indices) != 1 || !dim_is_equal(get_dim(indices, 0), length))
        return false;
    const Node *range = match_producer(indices, OP_RANGE);
    if (range)
        return is_number(range->in[0], 0) && is_number(range->in[2], 1);
    for (int64_t i = 0; is_constant(indices) && i < length.offset; i++)
        if (constant_get_int(indices->constant, i) != i)
            return false;
    return is_constant(indices);
}

static Value *convert_read(Conversion *c)
{
    Value *indices = get_list_argument(c, 0), *list = materialize_list(c);
    return is_iota(indices, get_dim(list, 0)) ? list : BUILD(c->b, OP_GATHER, list, indices);
}

static Value *convert_concat(Conversion *c)
{
    Builder *b = c->b;
    Value *list = materialize_list(c);
    require_operand_rank(b, list, "a stacked list", 2, MAX_RANK);
    if (c->node->out[1]->uses) {
        Value *length = build_shape_slice(b, list, 0, 1);
        c->out[1] = BUILD(b, OP_EXPAND, build_shape_slice(b, list, 1, 2), length);
    }
    Shape joined = shape_remove_axes(list->shape, AXIS(0));
    joined.dims[0] = shape_multiply_dims(list->shape, axes_from_range(0, 2));
    return build_reshape(b, list, &joined);
}

static Value *convert_pop(Conversion *c)
{
    Value *list = materialize_list(c);
    c->out[1] = build_squeeze(c->b, build_slice(c->b, list, 0, -1, INT64_MAX), AXIS(0));
    return build_slice(c->b, list, 0, 0, -1);
}

/* Writing */

/* Pads `list` with zeros or truncates it to `length`, an i64 vector. */
static Value *resize_list(Builder *b, Value *list, Value *length)
{
    Value *growth = BUILD(b, OP_SUB, length, build_shape_slice(b, list, 0, 1));
    if (dim_is(get_entry(growth, 0), 0))
        return list;
    int64_t zero_pads[MAX_RANK] = {0};
    Value *pad_begin = build_ints(b, (Ints){zero_pads, get_rank(list)});
    Value *other_pad_end = build_ints(b, (Ints){zero_pads, get_rank(list) - 1});
    return BUILD(b, OP_PAD, list, BUILD(b, OP_CONCAT, pad_begin, growth, other_pad_end));
}

Value *tf_grow_list(Builder *b, Value *list, Value *length)
{
    return resize_list(b, list, BUILD(b, OP_MAX, build_shape_slice(b, list, 0, 1), length));
}

static Value *convert_resize(Conversion *c)
{
    Value *list = materialize_list(c);
    return resize_list(c->b, list, build_index_vector(c->b, get_list_argument(c, 0)));
}

/* Fails unless the written elements have the list's element shape. Inside a loop, their dims are
 * known only after the list's dims are known to be invariant, so the result type is refined
 * first. */
static void require_same_element_shape(Conversion *c, const Value *list, const Value *x, int first)
{
    Shape element = shape_remove_axes(list->shape, AXIS(0));
    Shape written = shape_remove_axes(x->shape, axes_from_range(0, first));
    if (shape_is_equal(&element, &written))
        return;
    if (list == c->in[tf_get_list_operand_index(c->node)]) {
        Shape shape = *list->shape;
        shape.dims[0] = DIM_UNKNOWN;
        refine_type(c->b, c->node->out[0], list->elem, &shape);
    }
    fail(c->b->cx, NF_UNSUPPORTED,
         "the list's elements may differ in shape: it holds %s, and %s is written",
         shape_format(get_scratch(c->b), &element), shape_format(get_scratch(c->b), &written));
}

/* The reader copies the attributes of an array to its operators. */
static bool can_grow(const Node *node)
{
    return tf_get_bool(
        node, tf_is_array_op(node) ? "dynamic_size" : "resize_if_index_out_of_bounds", false);
}

static Value *convert_write(Conversion *c)
{
    Builder *b = c->b;
    Value *index = get_list_argument(c, 0), *x = get_list_argument(c, 1),
          *list = materialize_list_like(c, x, 0);
    require_same_element_shape(c, list, x, 0);
    if (dim_is(get_dim(list, 0), 1) && (!can_grow(c->node) || is_number(index, 0)))
        return build_unsqueeze(b, x, AXIS(0));
    index = build_index_vector(b, index);
    if (can_grow(c->node))
        list = tf_grow_list(b, list, build_with_scalar(b, OP_ADD, index, 1));
    Value *indices = build_unsqueeze(b, index, AXIS(0));
    return BUILD(b, OP_SCATTER_ND, list, indices, build_unsqueeze(b, x, AXIS(0)));
}

static Value *convert_push(Conversion *c)
{
    Value *x = get_list_argument(c, 0), *list = materialize_list_like(c, x, 0);
    require_same_element_shape(c, list, x, 0);
    return BUILD(c->b, OP_CONCAT, list, build_unsqueeze(c->b, x, AXIS(0)));
}

static Value *scatter_rows(Builder *b, Value *list, Value *indices, Value *rows, bool may_grow)
{
    if (is_iota(indices, get_dim(rows, 0)) && dim_is_less_equal(get_dim(list, 0), get_dim(rows, 0)))
        return rows;
    indices = build_index_vector(b, indices);
    if (may_grow) {
        Value *ends = BUILD(b, OP_CONCAT, build_ints(b, INTS(-1)), indices);
        ends = BUILD_WITH(b, OP_REDUCE_MAX, ATTRS(.axes = AXIS(0), .keep_dims = true), ends);
        list = tf_grow_list(b, list, build_with_scalar(b, OP_ADD, ends, 1));
    }
    return BUILD(b, OP_SCATTER_ND, list, build_unsqueeze(b, indices, AXIS(1)), rows);
}

static Value *require_rows(Builder *b, Value *rows)
{
    require_operand_rank(b, rows, "a tensor", 1, MAX_RANK);
    return rows;
}

static Value *convert_scatter(Conversion *c)
{
    bool array = tf_is_array_op(c->node);
    Value *indices = get_list_argument(c, !array),
          *rows = require_rows(c->b, get_list_argument(c, array));
    Value *list = materialize_list_like(c, rows, 1);
    require_same_element_shape(c, list, rows, 1);
    return scatter_rows(c->b, list, indices, rows, !array || can_grow(c->node));
}

/* (rows, indices, element shape, length?). A length of -1 means the minimum that the indices
 * require. */
static Value *convert_scatter_to_new_list(Conversion *c)
{
    Builder *b = c->b;
    Value *indices = c->in[1], *rows = require_rows(b, c->in[0]);
    Value *length = c->in[3] ? build_with_scalar(b, OP_MAX, build_index_vector(b, c->in[3]), 0)
                             : build_ints(b, INTS(0));
    Value *list =
        build_zero_rows(b, rows->elem, length, build_shape_slice(b, rows, 1, get_rank(rows)));
    return scatter_rows(b, list, indices, rows, true);
}

#define IMPORT_LIST(op, convert, ...)                                                         \
    IMPORT_RULE(NULL, 0, TF_PREFIX op, "canon-list",                                          \
                "Convert TensorFlow's lists and arrays to tensors", 0, convert, ANY_OPERANDS, \
                __VA_ARGS__)

static const Rule rules[] = {
    IMPORT_LIST("EmptyTensorList", defer_list_constructor),
    IMPORT_LIST("TensorArrayV3", defer_list_constructor, .results = "handle flow"),
    IMPORT_LIST("TensorListReserve", defer_list_constructor),
    IMPORT("TensorListFromTensor", "list", 1, convert_identity, ANY_OPERANDS),
    IMPORT("TensorListScatter", "list", 2, convert_scatter_to_new_list, 0),
    IMPORT("TensorListScatterV2", "list", 2, convert_scatter_to_new_list, 0),

    IMPORT_LIST("TensorArrayConcatV3", convert_concat, .results = "value lengths"),
    IMPORT_LIST("TensorArrayGatherV3", convert_read),
    IMPORT_LIST("TensorArrayReadV3", convert_read),
    IMPORT_LIST("TensorArraySizeV3", convert_length),
    IMPORT_LIST("TensorListConcatV2", convert_concat, .results = "tensor lengths"),
    IMPORT_LIST("TensorListElementShape", convert_element_shape),
    IMPORT_LIST("TensorListGather", convert_read),
    IMPORT_LIST("TensorListGetItem", convert_read),
    IMPORT_LIST("TensorListLength", convert_length),
    IMPORT_LIST("TensorListStack", materialize_list),

    IMPORT_LIST("TensorArrayScatterV3", convert_scatter),
    IMPORT_LIST("TensorArrayWriteV3", convert_write),
    IMPORT_LIST("TensorListPopBack", convert_pop, .results = "output_handle tensor"),
    IMPORT_LIST("TensorListPushBack", convert_push),
    IMPORT_LIST("TensorListResize", convert_resize),
    IMPORT_LIST("TensorListScatterIntoExistingList", convert_scatter),
    IMPORT_LIST("TensorListSetItem", convert_write),
};

const RuleSet tf_list_rules = {"canon-tf-lists", RULE_CANONICALIZE, RULES(rules)};
