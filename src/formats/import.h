/* The import table and its driver, which convert the foreign nodes of every format to core ops.
 *
 * A format has one row per operator. The driver checks the operands, calls the row's converter,
 * and replaces the node's results. An Importer holds the steps that all rows of a format share. */
#ifndef NETFOLD_FORMATS_IMPORT_H
#define NETFOLD_FORMATS_IMPORT_H

#include "rewrite/rule.h"

/* The flags of a row, in addition to those of a Rule. */
enum {
    /* The operator is a composition of core ops, so a failed check of a part does not make the
     * model invalid. The node stays foreign instead. */
    COMPOSITE = 1 << 8,
    /* The operator has no standard signature, so a missing operand only keeps the node foreign. */
    NONSTANDARD = 1 << 9,
    /* The converter is not called for a node that can pass through. */
    PASS_THROUGH = 1 << 10,
    /* This bit and the higher ones are for each format's Importer. */
    FIRST_FORMAT_FLAG = 1 << 11,
};

enum { MIN_OPERAND_SLOTS = 48, MIN_RESULT_SLOTS = 4 };

typedef struct ImportRow ImportRow;

/* The state of the conversion of one node. */
typedef struct Conversion {
    Builder *b;
    Node *node;
    const ImportRow *row;
    int id;  /* The format's identifier of the operator, or 0. */
    OpId op; /* The core op of the row. */
    unsigned flags;
    int opset;
    bool can_pass_through; /* The target can write the node unconverted. */
    Value **in;  /* A writable copy of the operands, padded with NULL to MIN_OPERAND_SLOTS. */
    Value **out; /* The replacements of the results. It has at least MIN_RESULT_SLOTS entries. */
    QuantMode quant_mode; /* For formats in which the tensor types select a quantized kernel. */
    const void *decoded;  /* For the Importer: its decoded form of the node's payload. */
} Conversion;

/* Builds the core ops, stores the replacements of any results after the first in `c->out`, and
 * returns that of the first. To leave the node foreign, it declines or fails with NF_UNSUPPORTED.
 * It may instead call add_replacement() itself, and return signal_rewritten(). */
typedef Value *Converter(Conversion *c);

/* The steps that all rows of a format share. Each is optional. */
typedef struct Importer {
    /* Returns why the row does not apply, or NULL. It is called before the operands are checked. */
    const char *(*check_version)(const Conversion *c);
    /* Is called instead of the row's converter, which it must call itself. */
    Converter *wrap_converter;
    /* Returns why the node must stay foreign although it was converted, or NULL. */
    const char *(*check_results)(Conversion *c);
} Importer;

struct ImportRow {
    const Importer *importer; /* Optional. */
    int id;
    int operand_count; /* The converter may assume that so many leading operands are present. */
    Converter *convert;
    OpId op;      /* For converters that serve several operators. */
    int argument; /* Likewise, for anything other than a core op. */
    /* For formats whose files do not list the results: their names, separated by spaces, or `*` and
     * the attribute that gives their count. NULL means one result. */
    const char *results;
};

/* The Rule for one row. The optional arguments initialize the ImportRow from `op` on. */
#define IMPORT_RULE(importer, id, foreign_name, name, summary, operand_count, convert, row_flags, \
                    ...)                                                                          \
    {                                                                                             \
        name, summary, import_node,                                                               \
            .foreign = (foreign_name), .flags = (row_flags),                                      \
            .data = &(const ImportRow){importer, id, operand_count, convert, __VA_ARGS__},        \
    }

/* The driver, which is the `apply` function of every row. Fails with NF_INVALID if an operand is
 * missing. If the node stays foreign after its converter succeeded, the core ops still refine the
 * types of its results. */
Value *import_node(Builder *b, Node *node);

/* Helpers for converters */

/* Stores `count` replacements in `c->out`, and returns the first. */
Value *set_results(Conversion *c, Value *const *results, int count);

/* Does the same with the results of the new node `node`. */
Value *use_node_results(Conversion *c, const Node *node);

/* Returns whether the node has a result `index`, and that has users. */
bool is_result_used(const Conversion *c, int index);

/* Returns the type of `value` as text for an error message, such as `f32[1,3]`, or "nothing". */
const char *describe_type(const Builder *b, const Value *value);

/* Fails with NF_INVALID unless `value` is present and its rank is in [min_rank, max_rank]. `label`
 * names the operand in the message. */
void require_operand_rank(const Builder *b, const Value *value, const char *label, int min_rank,
                          int max_rank);

/* Removes `axes` from operand 0, or all its axes of size 1 if `axes` is empty. Declines if those
 * are not known. */
Value *squeeze_operand(Conversion *c, Ints axes);

/* Converters that suit any format, with their operands */

Converter convert_direct;          /* The row's op, with the same operands and no attributes. */
Converter convert_identity;        /* (x) */
Converter convert_square;          /* (x) */
Converter convert_elu;             /* (x), with alpha = 1 */
Converter convert_rank;            /* (x), with an i32 result */
Converter convert_add_n;           /* (summands...) */
Converter convert_transpose;       /* (x, permutation) */
Converter convert_expand_dims;     /* (x, axis) */
Converter convert_reverse;         /* (x, axes) */
Converter convert_slice_by_size;   /* (x, starts, sizes) */
Converter convert_broadcast_args;  /* (shape, shape) */
Converter convert_sparse_to_dense; /* (indices, shape, values, default) */
Converter convert_segments;        /* (x, ids, count?). The row's argument is a Combine. */

#endif
