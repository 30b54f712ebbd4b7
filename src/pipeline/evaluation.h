/* Loading a model for evaluation. */
#ifndef NETFOLD_PIPELINE_EVALUATION_H
#define NETFOLD_PIPELINE_EVALUATION_H

#include "eval/eval.h"
#include "pipeline/load.h"

/* Reads a model and converts it to core ops under `options`. Applies as few rewrites as possible,
 * so that the evaluated graph matches the file. */
LoadedModel load_for_evaluation(Session *session, ModelLocation location, Options options);

/* Returns the options for evaluating such a model. An operator that remained foreign because a rank
 * or an operand was unknown is converted to core ops during evaluation. */
EvalOptions get_evaluation_options(const Options *options);

#endif
