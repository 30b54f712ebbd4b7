/* The families that the op table names. Each is defined in the file of its ops. */
#ifndef NETFOLD_OPS_FAMILIES_H
#define NETFOLD_OPS_FAMILIES_H

#include "ops/ops.h"

#define OP(id, name, operands, results, attrs, traits, family) extern const Family family##_family;
#include "ir/ops.def"
#undef OP

#endif
