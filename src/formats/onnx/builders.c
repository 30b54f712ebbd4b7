#include "formats/onnx/builders.h"

ProtoWriter onnx_begin_custom(Model *model, Str domain, Str name)
{
    ProtoWriter payload = proto_writer_new(model->arena);
    proto_put_bytes(&payload, NODE_OP_TYPE, name);
    if (domain.size)
        proto_put_bytes(&payload, NODE_DOMAIN, domain);
    return payload;
}

ProtoWriter onnx_begin_operator(Builder *b, OperatorId id)
{
    return onnx_begin_custom(b->model, (Str){0}, onnx_operators[id].name);
}

/* Finishes `payload`. The writer imports version 1 of each domain that the model does not
 * import. */
static Foreign finish_operator(ProtoWriter *payload)
{
    Arena *arena = payload->arena;
    Str bytes = proto_finish(payload);
    Str op_type = proto_get_bytes(arena->cx, bytes, NODE_OP_TYPE);
    Str domain = proto_get_bytes(arena->cx, bytes, NODE_DOMAIN);
    Str name = str_format(arena, "onnx." STR_FMT "%s" STR_FMT, STR_ARG(domain),
                          domain.size ? "." : "", STR_ARG(op_type));
    return (Foreign){name, bytes, EFFECT_UNKNOWN};
}

Node *onnx_build_results(Builder *b, ProtoWriter *payload, Value *const *operands, int count,
                         int result_count)
{
    while (count && !operands[count - 1])
        count--;
    return build_foreign(b, finish_operator(payload), operands, count, result_count);
}

Value *onnx_build_operator(Builder *b, ProtoWriter *payload, ElemType elem, const Shape *shape,
                           Value *const *operands, int count)
{
    Value *result = onnx_build_results(b, payload, operands, count, 1)->out[0];
    value_set_type(b->model, result, elem, shape);
    return result;
}

Foreign onnx_make_custom_operator(Model *model, Str domain, Str name, Str options)
{
    ProtoWriter payload = onnx_begin_custom(model, domain, name);
    if (options.size)
        onnx_put_string(&payload, "options", options);
    return finish_operator(&payload);
}
