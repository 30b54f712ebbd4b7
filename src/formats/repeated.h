/* Constants that a file stores as one value for all elements. */
#ifndef NETFOLD_FORMATS_REPEATED_H
#define NETFOLD_FORMATS_REPEATED_H

#include "ir/constant.h"

/* Returns `count` copies of `element`, which it borrows. The size is limited, because a small file
 * could otherwise make rules scan terabytes. */
static inline Constant *create_repeated_constant(Arena *arena, ElemType elem, const void *element,
                                                 int64_t count)
{
    enum { MAX_MEBIBYTES = 256 };
    if (elem_count_bytes(elem, count) > (size_t)MAX_MEBIBYTES << 20)
        fail(arena->cx, NF_UNSUPPORTED,
             "a constant repeats one number %lld times, beyond the limit of %d MiB",
             (long long)count, MAX_MEBIBYTES);
    return constant_apply_view(arena, constant_borrow(arena, elem, 1, element),
                               &(View){1, {count}});
}

#endif
