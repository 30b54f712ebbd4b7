/* A model's metadata_props and doc_string, as properties for other formats. */
#include "formats/onnx/properties.h"

#include "base/escape.h"
#include "formats/onnx/schema.h"

Properties onnx_get_properties(const Model *model)
{
    Context *cx = model->cx;
    const Annotation *annotation = annotation_find(model->annotations, KEY_FIELDS);
    Str fields = annotation ? annotation->bytes : STR("");
    Properties properties = {0};
    for (ProtoField field; proto_next(cx, &fields, &field);) {
        if (field.number == MODEL_METADATA_PROPS)
            PUSH(model->arena, properties,
                 (Property){proto_get_bytes(cx, field.bytes, ENTRY_KEY),
                            proto_get_bytes(cx, field.bytes, ENTRY_VALUE)});
        else if (field.number == MODEL_DOC_STRING && field.bytes.size)
            PUSH(model->arena, properties, (Property){STR("doc_string"), field.bytes});
    }
    return properties;
}

bool onnx_accepts_property(const Property *property)
{
    return is_utf8_text(property->key) && is_utf8_text(property->value);
}
