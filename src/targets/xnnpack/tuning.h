/* Rewrites that make XNNPACK, LiteRT's default delegate, faster. */
#ifndef NETFOLD_TARGETS_XNNPACK_TUNING_H
#define NETFOLD_TARGETS_XNNPACK_TUNING_H

#include "rewrite/rule.h"

/* Runs on core nodes that are legal for TFLite, before they are lowered. */
extern const Pass xnnpack_tuning_pass;

#endif
