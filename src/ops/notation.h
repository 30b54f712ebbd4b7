/* The syntax of ops, attributes and element types in the text form, in target profiles and for
 * plug-ins. The parsers fail with NF_INVALID and suggest the closest valid name. */
#ifndef NETFOLD_OPS_NOTATION_H
#define NETFOLD_OPS_NOTATION_H

#include "base/lexer.h"
#include "ops/ops.h"

/* The words are separated by spaces. */
Str get_choice(const char *words, int index);
void print_choice(Buffer *out, const char *words, int index);
int parse_choice(Lexer *lexer, const char *words);

/* Iterates over `[a, b, ...]`. Returns true while there is an item to parse. */
bool parse_next_item(Lexer *lexer, int64_t index);

/* Prints `number` with 6 digits if that round-trips, and otherwise with full precision. */
void print_float(Buffer *out, double number, bool is_double);

ElemType parse_elem(Lexer *lexer);
const Op *parse_op(Lexer *lexer);

/* If `op` has no attribute `name`, find_attr() returns ATTR_COUNT and require_attr() fails. */
AttrId find_attr(const Op *op, Str name);
AttrId require_attr(Arena *arena, const Op *op, Str name);

void print_attr(Buffer *out, const Attrs *attrs, AttrId id);
void parse_attr(Lexer *lexer, Attrs *attrs, AttrId id);

#endif
