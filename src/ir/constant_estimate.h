/* Estimates of a constant's magnitude that are cheap at any size.
 *
 * They take a constant of a computable type, and are exact for a small one. Large data is sampled.
 */
#ifndef NETFOLD_IR_CONSTANT_ESTIMATE_H
#define NETFOLD_IR_CONSTANT_ESTIMATE_H

#include "ir/constant.h"

/* Returns the largest magnitude, or infinity if a NaN is found. A large expression is bounded from
 * its operands, so the estimate includes every factor that was folded in. */
double constant_estimate_abs_max(Constant *constant);

/* Returns the smallest magnitude. */
double constant_estimate_abs_min(Constant *constant);

#endif
