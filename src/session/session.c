#include "session/session.h"

#include "base/escape.h"
#include "platform/memory.h"
#include "platform/process.h"

typedef struct SessionTask {
    Session *session;
    SessionFunction *run;
    void *data;
    NfStatus status;
} SessionTask;

static void run_task(void *data)
{
    const SessionTask *task = data;
    report_progress(task->session->cx, "starting", 0, 1);
    task->run(task->session, task->data);
}

static void run_task_protected(void *data)
{
    SessionTask *task = data;
    task->status = call_protected(task->session->cx, run_task, task);
}

NfStatus session_run(Session *session, SessionFunction *run, void *data)
{
    SessionTask task = {session, run, data};
    /* Numbers in files and in JSON must not depend on the host's locale. */
    os_call_in_c_locale(run_task_protected, &task);
    return task.status;
}

typedef struct ChildContext {
    Context *parent, *cx;
    const char *stage;
    uint64_t done, total;
} ChildContext;

static void report_outer_progress(void *data)
{
    const ChildContext *child = data;
    report_progress(child->parent, child->stage, child->done, child->total);
}

static bool forward_progress(void *data, const char *stage, uint64_t done, uint64_t total)
{
    ChildContext *child = data;
    *child = (ChildContext){child->parent, child->cx, stage, done, total};
    return call_protected(child->parent, report_outer_progress, child) == NF_OK;
}

static void free_child_context(void *data)
{
    ChildContext *child = data;
    context_free(child->cx);
    child->cx = NULL;
}

void call_in_child_context(Session *session, const Options *options, SessionFunction *run,
                           void *data)
{
    ChildContext *child = NEW(&session->arena, ChildContext);
    defer(session->cx, free_child_context, child);
    Context *cx = context_new();
    if (!cx)
        fail(session->cx, NF_NO_MEMORY, "out of memory");
    *child = (ChildContext){session->cx, cx};
    set_progress_callback(cx, forward_progress, child);
    context_set_cancellation_flag(cx, context_get_cancellation_flag(child->parent));
    Buffer output = {.cx = cx}, result = {.cx = cx};
    NfStatus status = session_run(&(Session){cx, {.cx = cx}, options, &output, &result}, run, data);
    Str message =
        status == NF_OK ? STR("") : str_copy(&session->arena, str_from(get_error_message(cx)));
    free_child_context(child);
    if (status != NF_OK)
        fail(session->cx, status, "%s", message.data);
}

char *session_allocate_result(Session *session, size_t size)
{
    if (!session->allocate)
        return buffer_extend(session->result, size);
    char *memory = session->allocate(session->allocate_data, size);
    if (!memory)
        fail(session->cx, NF_NO_MEMORY, "out of memory: cannot allocate %zu bytes for the result",
             size);
    os_request_huge_pages(memory, size);
    return memory;
}

void session_trace(Session *session, const char *format, ...)
{
    if (!session->trace)
        return;
    Arena scratch = {.cx = session->cx};
    va_list arguments;
    va_start(arguments, format);
    Str text = str_vformat(&scratch, format, arguments);
    va_end(arguments);
    Buffer line = {.cx = session->cx};
    append_printable(&line, text);
    session->trace(session->trace_data, buffer_get_str(&line).data);
    buffer_release(&line);
    arena_release(&scratch);
}
