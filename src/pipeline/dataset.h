/* User-supplied inputs for a graph: those from an option, then those from nf_add_sample().
 *
 * A sample has one tensor per input. Files are validated when the dataset is opened, and read one
 * sample at a time. Every error message names the file. */
#ifndef NETFOLD_PIPELINE_DATASET_H
#define NETFOLD_PIPELINE_DATASET_H

#include "ir/graph.h"
#include "session/session.h"

typedef struct Dataset Dataset;

/* Opens the `paths` of `option`, each NAME=PATH or PATH. Returns NULL if the user gave no data, and
 * otherwise a dataset with at least one sample. */
const Dataset *dataset_open(Session *session, const Graph *graph, const Strs *paths,
                            const char *option);

/* Returns the number of samples. */
size_t dataset_get_count(const Dataset *dataset);

/* Returns sample `index` for evaluate_graph(), allocated in `arena` and converted to the inputs'
 * element types. */
Tensor *dataset_load(const Dataset *dataset, size_t index, Arena *arena);

/* Returns `NAME.npy`, with an underscore for each character that is not portable in a file name. */
const char *get_tensor_file_name(Arena *arena, Str name);

/* Returns whether `path` ends in .npy. */
bool is_tensor_file(const char *path);

#endif
