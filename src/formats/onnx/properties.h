/* The metadata of an ONNX model. See Format.get_properties and Format.accepts_property. */
#ifndef NETFOLD_FORMATS_ONNX_PROPERTIES_H
#define NETFOLD_FORMATS_ONNX_PROPERTIES_H

#include "formats/format.h"

Properties onnx_get_properties(const Model *model);

/* ONNX stores only text. */
bool onnx_accepts_property(const Property *property);

#endif
