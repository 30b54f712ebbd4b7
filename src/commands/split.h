/* Implements --split: writes each partition as a separate model, and the plan that connects
 * them. */
#ifndef NETFOLD_COMMANDS_SPLIT_H
#define NETFOLD_COMMANDS_SPLIT_H

#include "pipeline/pipeline.h"

/* Stages the partitions and their plan in `directory`, and the removal of an earlier plan's files.
 * `result_path` is the path of the whole model, or NULL. */
void split_write(Compilation *compilation, OutputTransaction *transaction, const char *directory,
                 const char *result_path);

#endif
