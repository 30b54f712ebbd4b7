/* The commands. Each writes its summary to the session's output. */
#ifndef NETFOLD_COMMANDS_COMMANDS_H
#define NETFOLD_COMMANDS_COMMANDS_H

#include "pipeline/load.h"

/* Converts `source` and writes the result to `path`. */
void convert_to_file(Session *session, ModelLocation source, const char *path);

/* Converts `source` to the format `format_name`, or to its own format if that is NULL. Returns the
 * bytes, which come from session_allocate_result(). */
NfBytes convert_to_memory(Session *session, ModelLocation source, const char *format_name);

/* Describes one model, or two side by side. */
void describe_models(Session *session, const ModelLocation *models, int count);

/* Evaluates `model` once and returns its outputs, in the session's arena. */
NamedTensors run_model(Session *session, ModelLocation model);

/* Returns the inputs that run_model() uses if the options give no data. */
NamedTensors generate_random_inputs(Session *session, ModelLocation model);

/* Prints the list "passes", "ops" or "targets". Fails with NF_USAGE for any other name. */
void print_list(Session *session, const char *list_name);

#endif
