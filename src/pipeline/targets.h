/* Resolves --target and --plugin to built-in targets, profiles and plug-ins. */
#ifndef NETFOLD_PIPELINE_TARGETS_H
#define NETFOLD_PIPELINE_TARGETS_H

#include "backend/backends.h"
#include "formats/format.h"
#include "session/session.h"

/* Loads, but does not initialize, the plug-ins and profiles that the options name. Fails with
 * NF_USAGE for an unknown --target. */
Engines load_requested_engines(Session *session);

/* Sets the CPU's `target` and the `backends` for writing `model` in `format`, which can be NULL.
 * Returns false if `target` supports all ops and layouts. */
bool select_targets(Session *session, Model *model, const Format *format, Target *target,
                    Backends *backends);

#endif
