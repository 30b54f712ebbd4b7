/* What the C tests of faults share. */
#ifndef NETFOLD_TESTS_SAMPLE_H
#define NETFOLD_TESTS_SAMPLE_H

#include "../weights/expect.h"
#include "base/str.h"
#include "netfold/netfold.h"

/* A model with something to fold, to lay out and to lower. Its weights are `side` squared. */
static inline NfModel sample_model(char *text, size_t capacity, int side)
{
    int size = snprintf(text, capacity,
                        "graph main(%%x: f32[1,%d,2,2]) {\n"
                        "  %%w: f32[%d,%d] = const 0.001\n"
                        "  %%last = transpose %%x perm=[0,2,3,1]\n"
                        "  %%turned = transpose %%w perm=[1,0]\n"
                        "  %%product = matmul %%last, %%turned\n"
                        "  %%y = tanh %%product\n"
                        "  return %%y\n"
                        "}\n",
                        side, side, side);
    return (NfModel){.bytes = {text, (size_t)size}};
}

#endif
