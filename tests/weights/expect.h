/* What the C tests of kernels and constants share. */
#ifndef NETFOLD_TESTS_EXPECT_H
#define NETFOLD_TESTS_EXPECT_H

#include <stdio.h>
#include <stdlib.h>

#include "base/context.h"

#define EXPECT(condition)                                                   \
    do {                                                                    \
        if (!(condition)) {                                                 \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                        \
        }                                                                   \
    } while (0)

static inline int64_t random_below(uint64_t *state, int64_t bound)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)(*state >> 33) % bound;
}

static inline int run_tests(void (*tests)(void *cx))
{
    Context *cx = context_new();
    NfStatus status = call_protected(cx, tests, cx);
    if (status != NF_OK)
        fprintf(stderr, "%s\n", get_error_message(cx));
    context_free(cx);
    return status != NF_OK;
}

#endif
