/* A TensorProto as a constant. Its elements are either raw bytes or a list of numbers, and a list
 * that is too short repeats its last entry, or zero. */
#include "codecs/protobuf_list.h"
#include "formats/repeated.h"
#include "formats/tf/read/schema.h"

static uint32_t get_list_field(ElemType elem)
{
    static const uint32_t fields[ELEM_COUNT] = {
        [ELEM_F32] = TensorProto_float_val,  [ELEM_F64] = TensorProto_double_val,
        [ELEM_F16] = TensorProto_half_val,   [ELEM_BF16] = TensorProto_half_val,
        [ELEM_I64] = TensorProto_int64_val,  [ELEM_U32] = TensorProto_uint32_val,
        [ELEM_U64] = TensorProto_uint64_val, [ELEM_BOOL] = TensorProto_bool_val};
    return fields[elem] ? fields[elem] : TensorProto_int_val;
}

static Constant *resize_value_list(Arena *arena, Constant *list, int64_t count)
{
    int64_t list_count = constant_get_count(list);
    if (list_count >= count)
        return constant_apply_view(arena, list, &(View){1, {count}, {1}});
    ElemType elem = constant_get_elem(list);
    const void *last =
        list_count
            ? constant_load(constant_apply_view(arena, list, &(View){1, {1}, {1}, list_count - 1}))
            : NEW(arena, uint64_t);
    if (list_count <= 1)
        return create_repeated_constant(arena, elem, last, count);
    Constant *parts[] = {list, create_repeated_constant(arena, elem, last, count - list_count)};
    return constant_concat(arena, parts, 2, 1);
}

Value *tf_decode_tensor(Model *model, const Mapping *mapping, Str message)
{
    Context *cx = model->cx;
    ElemType elem = ELEM_UNKNOWN;
    Str sizes = {0}, content = {0};
    ProtoList lists[TensorProto_uint64_val + 1] = {0};
    for (ProtoField field; proto_next(cx, &message, &field);) {
        if (field.number == TensorProto_dtype)
            elem = tf_decode_elem(field.scalar);
        else if (field.number == TensorProto_tensor_shape)
            sizes = field.bytes;
        else if (field.number == TensorProto_tensor_content)
            content = field.bytes;
        else if (field.number < COUNT_OF(lists))
            proto_list_add(model->arena, &lists[field.number], mapping, &field, &message);
    }
    if (!elem_is_computable(elem))
        return NULL;
    Shape shape = tf_decode_shape(cx, sizes);
    REQUIRE(cx, shape_is_static(&shape), "expected a static shape, got %s",
            shape_format(model->arena, &shape));
    int64_t count = shape_get_count(&shape).offset;
    size_t size = elem_count_bytes(elem, count);
    REQUIRE(cx, !content.size || content.size == size,
            "it has %zu bytes of data, but its shape needs %zu", content.size, size);
    Arena *arena = model->arena;
    Constant *constant =
        content.size
            ? constant_from_mapping(arena, elem, count, mapping, content.data)
            : resize_value_list(
                  arena, proto_list_to_constant(arena, &lists[get_list_field(elem)], mapping, elem),
                  count);
    return value_from_constant(model, constant, &shape);
}
