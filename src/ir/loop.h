/* Accessors and edits for a `loop`, which ops.def describes. */
#ifndef NETFOLD_IR_LOOP_H
#define NETFOLD_IR_LOOP_H

#include "ir/graph.h"

/* Operand indices. The body's inputs have the same indices, with the iteration number first. */
enum { LOOP_LIMIT, LOOP_CONDITION, LOOP_CARRIED };

static inline int loop_count_carried(const Node *loop)
{
    return loop->in_count - loop->capture_count - LOOP_CARRIED;
}

static inline Value *graph_get_input(const Graph *body, int index)
{
    return body->inputs.items[index].value;
}

/* Return loop-carried value `index` before the loop, at the start of the body, and at its end. */

static inline Value *get_carried_initial(const Node *loop, int index)
{
    return loop->in[LOOP_CARRIED + index];
}

static inline Value *get_carried_input(const Node *loop, int index)
{
    return graph_get_input(loop->bodies[0], LOOP_CARRIED + index);
}

static inline Value *get_carried_next(const Node *loop, int index)
{
    return graph_get_output(loop->bodies[0], (size_t)index + 1);
}

/* Fails with NF_INVALID unless the operand and result counts of an `if` or a `loop` match its
 * bodies. The other functions rely on that, so it is checked when a model is read, even in
 * unreachable code. */
void check_bodies(const Node *node);

/* Sets the value that loop-carried value `index` has at the end of the body. */
void set_carried_next(Node *loop, int index, Value *next);

/* Returns the index of the loop-carried value whose body input is `inner`, or -1. */
int find_carried_index(const Node *loop, const Value *inner);

/* Returns `inner` if it is a constant, the outer value if it is a capture, and else NULL. */
Value *get_outer_value(const Graph *body, Value *inner);

/* Returns whether the scalar `inner` is the iteration number plus a constant, stored in
 * `offset`. */
bool match_induction_variable(const Node *loop, const Value *inner, int64_t *offset);

/* Adds a result that stacks the body's value `part` over the iterations. Returns it, untyped. */
Value *add_scan_output(Node *loop, Value *part);

/* Removes the unused result `index` of an `if` or a `loop`. The body input of a loop-carried value
 * must be unused too, except as its own next value. */
void remove_result(Node *node, int index);

/* Returns whether `loop` has a scalar condition, and no trip count, used iteration number or scan
 * output. */
static inline bool loop_is_while(const Node *loop)
{
    const Graph *body = loop->bodies[0];
    const Value *condition = loop->in[LOOP_CONDITION];
    bool counts = loop->in[LOOP_LIMIT] || graph_get_input(body, LOOP_LIMIT)->uses;
    bool collects = loop->out_count > loop_count_carried(loop);
    return !counts && !collects && condition && get_rank(condition) == 0 &&
           get_rank(graph_get_output(body, 0)) == 0 &&
           get_rank(graph_get_input(body, LOOP_CONDITION)) == 0;
}

#endif
