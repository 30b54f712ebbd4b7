/* The state of one public API call. Each session has its own context, which is freed with it. */
#ifndef NETFOLD_SESSION_SESSION_H
#define NETFOLD_SESSION_SESSION_H

#include "session/options.h"

typedef struct Session {
    Context *cx;
    Arena arena;
    const Options *options;
    Buffer *output; /* For nf_output(). Escape all text that comes from files. */
    Buffer *result; /* For a model or tensors that stay in memory. */
    NfTrace *trace; /* NULL unless tracing. */
    void *trace_data;
    NfAllocate *allocate; /* NULL unless the caller provides a result's memory. */
    void *allocate_data;
    struct Catalog *catalog; /* All rule switches; created on first use. */
} Session;

typedef void SessionFunction(Session *session, void *data);

/* Calls run() in `session` and returns its status. The context holds the message of a failure. */
NfStatus session_run(Session *session, SessionFunction *run, void *data);

/* Calls run() in a child context, whose memory, output and notes are freed on return. Progress and
 * failures are forwarded to `session`. */
void call_in_child_context(Session *session, const Options *options, SessionFunction *run,
                           void *data);

/* Allocates `size` bytes for a model that the API call returns. */
char *session_allocate_result(Session *session, size_t size);

/* Passes one line to the trace callback, if tracing is enabled. */
void session_trace(Session *session, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
