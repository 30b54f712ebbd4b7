/* The layout problem: a graph viewed as layout nodes connected by value classes.
 *
 * A layout conversion is a node that changes only the layout of a tensor: a transpose in one
 * problem, a reshape in the other. A ValueClass is a value and all values converted from it. Its
 * endpoints are the result that produces it and the operands that consume it. A LayoutNode is a
 * node that supports other layouts of its tensors. A class costs one conversion for each distinct
 * consumed layout that differs from the produced one.
 *
 * Both are built on demand, so parts of the graph without conversions cost no time. */
#ifndef NETFOLD_PASSES_LAYOUT_REGION_H
#define NETFOLD_PASSES_LAYOUT_REGION_H

#include "ops/axis_map.h"
#include "rewrite/rule.h"

typedef struct LayoutNode LayoutNode;
typedef struct ValueClass ValueClass;

typedef enum { MOVE_TRANSPOSES, MOVE_RESHAPES } LayoutProblem;

/* The graph's state; the best found so far; the move under evaluation, otherwise equal to BEST. */
typedef enum { ORIGINAL, BEST, CANDIDATE, STATE_COUNT } LayoutState;

/* Unit axes are interchangeable, so moving them changes `shape` but not `order`. */
typedef struct TensorLayout {
    const Shape *shape; /* Interned. */
    Perm order;         /* The order of the value's non-unit axes; empty for MOVE_RESHAPES. */
} TensorLayout;

/* Costs are dominated by bytes moved; operator counts break ties. */
typedef int64_t Cost;
enum { OPERATOR_COST = 1 };

/* A change of order moves the data; any change of layout needs an operator. */
typedef enum { CHANGE_OF_ORDER, CHANGE_OF_LAYOUT, CHANGE_COUNT } LayoutChange;

typedef struct Endpoint {
    Node *node; /* NULL for a graph's input. */
    int index;
    bool is_result;
    LayoutNode *lnode;  /* NULL if the layout is fixed. */
    ValueClass *vclass; /* NULL for a constant, and until endpoint_get_class(). */
    TensorLayout layout[STATE_COUNT];
    int tried_in_round;
} Endpoint;

typedef ARRAY(Endpoint *) Endpoints;

/* Counts the search's visits to a layout node or a value class. */
typedef struct VisitCounter {
    int last_move, round, count;
} VisitCounter;

struct ValueClass {
    Value *value;
    Endpoints endpoints; /* The first is the producer. */
    Cost change_cost[CHANGE_COUNT];
    VisitCounter visits;
    bool is_seed;
};

/* The parts of a LayoutNode's state other than the layouts of its endpoints. */
typedef struct Arrangement {
    AxisSet named;
    Perm perm; /* The permutation of the per-axis (V) operands; empty if unchanged. */
    Cost cost;
} Arrangement;

struct LayoutNode {
    Node *node;
    AxisMap map; /* Empty for a reshape, which has one operand endpoint and one result endpoint. */
    Endpoint *endpoints; /* Operands in order, then results. */
    int endpoint_count;
    int max_non_unit_rank; /* Over all endpoints. */
    Arrangement arrangement[STATE_COUNT];
    VisitCounter visits;
    int vertex; /* In the flow network, while the node is part of a move. */
    bool has_moved;
};

typedef ARRAY(LayoutNode *) LayoutNodes;
typedef ARRAY(ValueClass *) ValueClasses;

typedef struct Region {
    Builder *b;
    Arena *arena;
    LayoutProblem problem;
    Table lnodes, classes;
    ElemSet queried_elems, transposable_elems;
    /* Scratch arrays. */
    ARRAY(TensorLayout) layouts;
    ARRAY(Value) query_values;
    Values query_slots;
} Region;

#define FOR_ENDPOINTS(item, lnode)                                                                 \
    for (Endpoint *item = (lnode)->endpoints; item < (lnode)->endpoints + (lnode)->endpoint_count; \
         item++)

/* region.c */

/* Returns whether `node` is a transpose or reshape that the region's problem may move. */
bool is_layout_conversion(const Region *region, const Node *node);

/* Returns the class of `value`, which must be typed and non-constant. */
ValueClass *get_value_class(Region *region, Value *value);

/* Returns the class of `endpoint`, or NULL for a constant. */
ValueClass *endpoint_get_class(Region *region, Endpoint *endpoint);

Value *endpoint_get_value(const Endpoint *endpoint);

/* Returns the layout with an interned copy of `shape`. */
TensorLayout make_layout(const Region *region, const Shape *shape, Perm order);

/* Returns whether converting `a` to `b` involves no `change`. */
static inline bool layouts_match(const TensorLayout *a, const TensorLayout *b, LayoutChange change)
{
    return (change == CHANGE_OF_ORDER || a->shape == b->shape) && perm_is_equal(a->order, b->order);
}

static inline bool layout_is_equal(const TensorLayout *a, const TensorLayout *b)
{
    return layouts_match(a, b, CHANGE_OF_LAYOUT);
}

/* Returns the index of the first match in region->layouts, after appending `layout` if there is
 * none. */
size_t intern_layout(Region *region, const TensorLayout *layout, LayoutChange change);

void copy_state(LayoutNode *lnode, LayoutState to, LayoutState from);

/* region_cost.c */

/* Returns whether `value` is internal to an integer kernel, where no node may be inserted. */
bool is_inside_kernel(const Value *value);

/* Computes the cost of one conversion of each kind for `vclass`. */
void set_change_costs(Region *region, ValueClass *vclass);

/* Returns the cost of all conversions that `vclass` needs in `state`. */
Cost get_class_cost(Region *region, const ValueClass *vclass, LayoutState state);

/* Sets the cost of the node's arrangement in `state`, and returns whether the target supports
 * it. */
bool evaluate_layout_node(Region *region, LayoutNode *lnode, LayoutState state);

/* Returns the constant added to the matmul `node` that could become its bias, or NULL. */
Value *find_unfused_bias(const Node *node);

/* proposal.c */

/* Sets the CANDIDATE state of the node so that `endpoint` has the `requested` layout. Returns false
 * if the node does not allow that. */
bool propose_layouts(Region *region, const Endpoint *endpoint, const TensorLayout *requested);

/* region_edit.c */

/* Applies the BEST state of `lnodes` to the graph. Their changed endpoints must all be in
 * `classes`. */
void edit_region(Region *region, const LayoutNodes *lnodes, const ValueClasses *classes);

#endif
