/* The mapping of core ops and their attributes to ONNX, for the reader and the writer. */
#ifndef NETFOLD_FORMATS_ONNX_OP_MAPPING_H
#define NETFOLD_FORMATS_ONNX_OP_MAPPING_H

#include "formats/onnx/operators.h"

/* An ONNX attribute that equals a core attribute. Any other needs code in a converter and in an
 * encoder. */
typedef struct AttrMapping {
    const char *name;
    AttrId attr;
    float default_value;
    const char *const *enum_names; /* For a string attribute: one of the lists below. */
    bool optional;                 /* It is omitted if it has the default value. */
    int since;                     /* Older opsets lack it and behave as for 0. */
} AttrMapping;

typedef struct OpMapping {
    OperatorId id; /* ONNX_NONE if no single operator is equivalent. */
    /* The types that the standard allows and ONNX Runtime's CPU provider runs, and the additional
     * ones from `later_opset` on. */
    ElemSet types;
    int later_opset;
    ElemSet later_types;
    const AttrMapping *attributes; /* Optional. Ends with a NULL name. */
} OpMapping;

#define FOR_MAPPED_ATTRS(it, op) \
    for (const AttrMapping *it = onnx_op_mappings[op].attributes; it && it->name; it++)

extern const OpMapping onnx_op_mappings[OP_COUNT];

/* The strings of enumerated attributes, indexed by the core value. Each list ends in NULL, and has
 * an empty string for a value that ONNX lacks. */
extern const char *const onnx_paddings[];
extern const char *const onnx_grid_borders[];
extern const char *const onnx_samplings[];
extern const char *const onnx_old_samplings[];
extern const char *const onnx_coordinates[];
extern const char *const onnx_roundings[];

#endif
