/* The components of a report, which report.c assembles. */
#ifndef NETFOLD_REPORT_PARTS_H
#define NETFOLD_REPORT_PARTS_H

#include "present/tables.h"

/* The files under page/, which the build embeds as one page. The data is inserted between the two
 * parts. */
extern const char report_page_start[], report_page_end[];

/* A copy of a value's name and type, because passes modify values in place. */
typedef struct DrawnValue {
    uint32_t id;
    Str name;
    ElemType elem;
    const Shape *shape;
    bool is_constant;
} DrawnValue;

/* A snapshot of a model's graphs, with the operator names of its format. */
typedef struct Drawing {
    Model *model;
    const Format *format;
    const Target *target;
    Buffer graphs; /* JSON. */
    ARRAY(DrawnValue) values;
    bool *listed; /* Indexed by value id. */
} Drawing;

/* Returns a snapshot of `model`. `target` is NULL for a model that was just read. */
Drawing draw_model(Model *model, const Format *format, const Target *target);

/* Fills in the types that the file did not record from the values of the same name in the
 * canonicalized model. */
void fill_missing_types(Drawing *drawing);

/* Appends the members "graphs" and "values". */
void json_put_drawing(Buffer *out, const Drawing *drawing);

/* The node or port that fixes the axis order on one side of a transpose. */
typedef struct Anchor {
    const char *location, *reason;
} Anchor;

typedef struct TransposeExplanation {
    Perm perm;
    Anchor upstream, downstream;
    bool is_shared; /* The operand has other users. */
} TransposeExplanation;

/* Returns an array indexed by node id, with NULL for nodes that are not transposes. The graphs must
 * be sorted and not yet lowered. */
const TransposeExplanation **explain_transposes(Model *model);

#endif
