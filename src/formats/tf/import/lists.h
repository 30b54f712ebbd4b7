/* The list helpers that the loop converters use. */
#ifndef NETFOLD_FORMATS_TF_IMPORT_LISTS_H
#define NETFOLD_FORMATS_TF_IMPORT_LISTS_H

#include "formats/tf/import/import.h"

/* Returns whether `node` is a TensorArray operator of TensorFlow 1. */
bool tf_is_array_op(const Node *node);

/* Returns the index of the list operand. */
int tf_get_list_operand_index(const Node *node);

/* Returns the node that creates `list` if nothing has been written to it, and otherwise NULL. */
const Node *tf_get_list_constructor(const Value *list);

/* These build the length of a new list, and pad `list` to at least `length`. Lengths are i64
 * vectors. */
Value *tf_build_initial_length(Builder *b, const Node *constructor);
Value *tf_grow_list(Builder *b, Value *list, Value *length);

/* Returns the element shape that `constructor` declares. */
Shape tf_get_element_shape(Builder *b, const Node *constructor);

/* Builds the new list as a tensor of zeros. Local dims are read from `dim_source`. */
Value *tf_build_zero_list(Builder *b, const Node *constructor, const Shape *element,
                          Value *dim_source);

#endif
