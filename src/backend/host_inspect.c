/* The NfHost functions that inspect nodes and values. They cannot fail. */
#include "backend/engine.h"
#include "backend/host.h"
#include "backend/memory.h"
#include "ops/notation.h"

/* Null objects for NULL handles and erased nodes. */
static const Op no_op = {.name = ""};
static const Node no_node = {.op = &no_op};
static const Shape no_shape = {.rank = RANK_UNKNOWN};
static const Value no_value = {.shape = &no_shape};

static const Node *unwrap_node(const NfNode *handle)
{
    const Node *node = (const Node *)handle;
    return node && node->graph ? node : &no_node;
}

static const Value *unwrap_value(const NfValue *handle)
{
    return handle ? (const Value *)handle : &no_value;
}

static NfText wrap_text(Str text)
{
    return (NfText){text.data ? text.data : "", text.size};
}

static NfText host_get_op(const NfNode *node)
{
    return wrap_text(node_get_op_name(unwrap_node(node)));
}

static bool host_is_op(const NfNode *node, const char *name)
{
    return str_is(node_get_op_name(unwrap_node(node)), name);
}

static NfText host_get_node_name(const NfNode *node)
{
    return wrap_text(node_get_name(unwrap_node(node)));
}

static int host_get_operand_count(const NfNode *node)
{
    return unwrap_node(node)->in_count;
}

static NfValue *host_get_operand(const NfNode *node, int index)
{
    return index >= 0 && index < host_get_operand_count(node)
               ? (NfValue *)unwrap_node(node)->in[index]
               : NULL;
}

static int host_get_result_count(const NfNode *node)
{
    return unwrap_node(node)->out_count;
}

static NfValue *host_get_result(const NfNode *node, int index)
{
    return index >= 0 && index < host_get_result_count(node)
               ? (NfValue *)unwrap_node(node)->out[index]
               : NULL;
}

/* Returns false past the attribute's last number. */
static bool get_attribute_number(const void *field, AttrKind kind, int index, double *number)
{
    switch (kind) {
    case ATTR_KIND_INT:
        *number = *(const int *)field;
        return index == 0;
    case ATTR_KIND_BOOL:
        *number = *(const bool *)field;
        return index == 0;
    case ATTR_KIND_FLOAT:
        *number = *(const float *)field;
        return index == 0;
    case ATTR_KIND_AXES:
        FOR_AXES (axis, *(const AxisSet *)field) {
            *number = axis;
            if (index-- == 0)
                return true;
        }
        return false;
    case ATTR_KIND_PERM:
        if (index >= ((const Perm *)field)->rank)
            return false;
        *number = ((const Perm *)field)->at[index];
        return true;
    case ATTR_KIND_INTS:
        if (index >= ((const Ints *)field)->count)
            return false;
        *number = (double)((const Ints *)field)->at[index];
        return true;
    default:
        return false;
    }
}

/* Returns NULL if the op of `node` has no attribute `name`. */
static const void *find_attribute_field(const Node *node, const char *name, const AttrInfo **info)
{
    AttrId id = find_attr(node->op, str_from(name));
    if (id == ATTR_COUNT)
        return NULL;
    *info = &attr_info[id];
    return (const char *)node->attrs + attr_info[id].offset;
}

static int host_get_attribute(const NfNode *node, const char *name, double *numbers, int capacity)
{
    const AttrInfo *info;
    const void *field = find_attribute_field(unwrap_node(node), name, &info);
    int count = 0;
    for (double number; field && get_attribute_number(field, info->kind, count, &number); count++)
        if (count < capacity)
            numbers[count] = number;
    return count;
}

static NfText host_get_attribute_text(const NfNode *handle, const char *name)
{
    const Node *node = unwrap_node(handle);
    if (node->foreign && strcmp(name, "options") == 0)
        return wrap_text(node->foreign->payload);
    const AttrInfo *info;
    const void *field = find_attribute_field(node, name, &info);
    if (field && info->kind == ATTR_KIND_ENUM)
        return wrap_text(get_choice(info->enum_names, *(const int *)field));
    if (field && info->kind == ATTR_KIND_ELEM)
        return wrap_text(str_from(elem_get_name(*(const ElemType *)field)));
    return wrap_text(field && info->kind == ATTR_KIND_TEXT ? *(const Str *)field : STR(""));
}

static const char *host_get_kernel_elem(const NfNode *node)
{
    return elem_get_name(get_compute_elem(unwrap_node(node)));
}

static NfText host_get_value_name(const NfValue *value)
{
    return wrap_text(unwrap_value(value)->name);
}

static const char *host_get_elem(const NfValue *value)
{
    return elem_get_name(unwrap_value(value)->elem);
}

static int host_get_rank(const NfValue *value)
{
    return get_rank(unwrap_value(value));
}

static int64_t host_get_size(const NfValue *value, int axis)
{
    if (axis < 0 || axis >= host_get_rank(value) ||
        !dim_is_const(get_dim(unwrap_value(value), axis)))
        return NF_UNKNOWN;
    return get_dim(unwrap_value(value), axis).offset;
}

static int64_t host_get_bytes(const NfValue *handle)
{
    const Value *value = unwrap_value(handle);
    return shape_is_static(value->shape) ? (int64_t)estimate_value_bytes(value) : NF_UNKNOWN;
}

static NfNode *host_get_producer(const NfValue *value)
{
    return (NfNode *)unwrap_value(value)->producer;
}

static int host_get_use_count(const NfValue *value)
{
    return unwrap_value(value)->use_count;
}

static NfNode *host_get_user(const NfValue *value, int index)
{
    FOR_USES (use, unwrap_value(value))
        if (index-- == 0)
            return is_op(use->node, OP_RETURN) ? NULL : (NfNode *)use->node;
    return NULL;
}

static bool host_is_constant(const NfValue *value)
{
    return unwrap_value(value)->constant != NULL;
}

void init_host_inspection(NfHost *host)
{
    host->op = host_get_op;
    host->is = host_is_op;
    host->node_name = host_get_node_name;
    host->operand_count = host_get_operand_count;
    host->operand = host_get_operand;
    host->result_count = host_get_result_count;
    host->result = host_get_result;
    host->attribute = host_get_attribute;
    host->attribute_text = host_get_attribute_text;
    host->kernel_elem = host_get_kernel_elem;
    host->value_name = host_get_value_name;
    host->elem = host_get_elem;
    host->rank = host_get_rank;
    host->size = host_get_size;
    host->bytes = host_get_bytes;
    host->producer = host_get_producer;
    host->use_count = host_get_use_count;
    host->user = host_get_user;
    host->is_constant = host_is_constant;
}
