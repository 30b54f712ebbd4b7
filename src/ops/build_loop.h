/* Building a loop with a fixed trip count.
 *
 * Call loop_begin() and loop_carry() for each loop-carried value. Build the body with `body`,
 * calling loop_capture() for outer values. Yield the next carried values, then the values to stack,
 * and call loop_end(). */
#ifndef NETFOLD_OPS_BUILD_LOOP_H
#define NETFOLD_OPS_BUILD_LOOP_H

#include "ops/build.h"

typedef struct LoopBuilder {
    Builder body;
    Value *iteration; /* An i64 scalar of the body. */
    Values operands;
    int capture_count;
} LoopBuilder;

/* Starts a loop whose trip count is the i64 scalar `count`. */
LoopBuilder loop_begin(Builder *b, Value *count);

/* Both return the corresponding body input. loop_capture() returns NULL for NULL. */
Value *loop_carry(LoopBuilder *loop, Value *initial);
Value *loop_capture(LoopBuilder *loop, Value *outer);

void loop_yield(LoopBuilder *loop, Value *inner);

/* Builds the loop node, which has one result per yielded value. */
Node *loop_end(Builder *b, const LoopBuilder *loop);

#endif
