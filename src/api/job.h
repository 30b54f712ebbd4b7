/* Runs the public functions in a job. */
#ifndef NETFOLD_API_JOB_H
#define NETFOLD_API_JOB_H

#include "session/session.h"

/* Calls run() in a new session and stores its output or its error in `job`. */
NfStatus job_run_session(NfJob *job, SessionFunction *run, void *data);

#endif
