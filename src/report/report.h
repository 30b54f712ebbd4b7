/* The HTML page that `--report` writes. */
#ifndef NETFOLD_REPORT_REPORT_H
#define NETFOLD_REPORT_REPORT_H

#include "pipeline/pipeline.h"

typedef struct Report Report;

/* Takes a snapshot of the source model and listens to `compilation`, which must not have started.
 * Fails immediately if the page cannot be created. */
Report *report_begin(Compilation *compilation, const LoadedModel *source,
                     OutputTransaction *transaction);

/* Writes the page into the transaction. `summary` is the conversion's JSON summary. */
void report_finish(Report *report, const char *destination, Str summary);

#endif
