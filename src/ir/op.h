/* The description of an op. The core ops are the rows of ops.def. */
#ifndef NETFOLD_IR_OP_H
#define NETFOLD_IR_OP_H

#include "ir/attrs.h"

typedef enum OpId {
    OP_NONE,
#define OP(id, name, operands, results, attrs, traits, family) OP_##id,
#include "ir/ops.def"
#undef OP
    OP_COUNT
} OpId;

typedef enum Trait {
    /* Each result element depends on the same element of each broadcast operand. */
    ELEMENTWISE = 1 << 0,
    COMMUTES = 1 << 1,
    /* f(f(x)) = f(x) */
    IDEMPOTENT = 1 << 2,
    /* f(f(x)) = x */
    INVOLUTION = 1 << 3,
    /* The result is bool. */
    PREDICATE = 1 << 4,
    /* Every result element is a copy of an operand's element, whatever its type. */
    MOVES_DATA = 1 << 5,
    /* The result has the first operand's elements in the same order. */
    RESHAPES = 1 << 6,
    /* Combines the elements along `axes`. */
    REDUCES = 1 << 7,
    /* Transposing the D operands transposes the results, once `axis`, `axes` and the V operands
     * are remapped. Axes that the op drops or adds are dropped from or added to the permutation. */
    MOVABLE = 1 << 8,
    /* Two runs may differ: never folded or merged. */
    RANDOM = 1 << 9,
    /* Operands and results may have an unknown rank or element type. No other op's may. */
    UNTYPED = 1 << 10,
} Trait;

/* A value of Op.results: the result count is chosen per node. */
enum { ANY_RESULTS = -1 };

typedef struct Family Family;

typedef struct Op {
    OpId id;
    const char *name;
    /* A letter per operand, in lower case if it is optional; a final + repeats the last.
     *   D  data whose axes line up, from the last, with those of the highest-ranked D operand
     *   V  a vector of one or more blocks, each with an entry per member of `axes` in ascending
     *      order, or per axis if the op has no `axes`
     *   P  any other parameter */
    const char *operands;
    int results;
    AttrSet attrs;
    unsigned traits;
    const Family *family;
} Op;

/* Returns the number of operand slots that every node of `op` has. */
static inline int op_count_slots(const Op *op)
{
    int letters = (int)strlen(op->operands);
    return op->operands[letters - 1] == '+' ? letters - 2 : letters;
}

static inline bool op_is_variadic(const Op *op)
{
    return op->operands[op_count_slots(op)] != '\0';
}

/* Returns the letter of `slot` in Op.operands. */
static inline char op_get_slot_letter(const Op *op, int slot)
{
    int slots = op_count_slots(op);
    return op->operands[MIN(slot, slots)];
}

#endif
