/* A TensorFlow checkpoint: an index file, and shard files that hold the raw tensor data. */
#ifndef NETFOLD_FORMATS_TF_READ_BUNDLE_H
#define NETFOLD_FORMATS_TF_READ_BUNDLE_H

#include "ir/graph.h"

typedef struct Bundle Bundle;

/* Opens the checkpoint whose index file is `prefix` + `.index`. */
Bundle *tf_bundle_open(Model *model, Str prefix);

/* Returns the tensor `key` as a view of its shard, or NULL if it is not numeric or is stored in
 * slices. Fails with NF_INVALID on a checksum mismatch. */
Value *tf_bundle_read_tensor(Bundle *bundle, Str key);

#endif
