#include "api/job.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "api/tensors.h"
#include "base/escape.h"

struct NfJob {
    Context *cx;
    Arena arena;
    Options options;
    Buffer output, result, error;
    NfStatus status;
    NfProgress *progress;
    NfTrace *trace;
    NfAllocate *allocate;
    void *progress_data, *trace_data, *allocate_data;
    atomic_bool cancelled;
};

const char *nf_version(void)
{
    return NETFOLD_VERSION;
}

const NfOption *nf_options(void)
{
    return get_option_descriptions();
}

const char *nf_nearest_name(const char *typed, const char *const *names)
{
    Suggestion suggestion = {str_from(typed)};
    for (; *names; names++)
        suggestion_add_candidate(&suggestion, str_from(*names));
    return suggestion.best.data;
}

NfJob *nf_job_new(void)
{
    NfJob *job = malloc(sizeof *job);
    Context *cx = context_new();
    if (!job || !cx) {
        free(job);
        context_free(cx);
        return NULL;
    }
    *job = (NfJob){cx, {.cx = cx}, .output.cx = cx, .result.cx = cx, .error.cx = cx};
    return job;
}

void nf_job_free(NfJob *job)
{
    if (job)
        context_free(job->cx);
    free(job);
}

void nf_on_progress(NfJob *job, NfProgress *callback, void *data)
{
    job->progress = callback;
    job->progress_data = data;
}

void nf_cancel(NfJob *job)
{
    job->cancelled = true;
}

void nf_on_trace(NfJob *job, NfTrace *callback, void *data)
{
    job->trace = callback;
    job->trace_data = data;
}

void nf_on_allocate(NfJob *job, NfAllocate *callback, void *data)
{
    job->allocate = callback;
    job->allocate_data = data;
}

const char *nf_output(const NfJob *job)
{
    return buffer_get_str(&job->output).data;
}

const char *nf_error(const NfJob *job)
{
    return job->status != NF_OK && !job->error.size ? "out of memory"
                                                    : buffer_get_str(&job->error).data;
}

typedef struct Failure {
    NfJob *job;
    const char *message;
} Failure;

/* netfold's messages have line breaks only before an indent. Other breaks come from file content
 * and are escaped. */
static void store_error_message(void *data)
{
    const Failure *failure = data;
    Buffer *error = &failure->job->error;
    const char *rest = failure->message;
    for (const char *end; (end = strstr(rest, "\n  ")); rest = end + 1) {
        append_printable(error, (Str){rest, (size_t)(end - rest)});
        buffer_append(error, STR("\n"));
    }
    append_printable(error, str_from(rest));
}

static NfStatus set_job_status(NfJob *job, const Context *cx, NfStatus status)
{
    buffer_release(&job->error);
    if (status != NF_OK && cx)
        call_protected(job->cx, store_error_message, &(Failure){job, get_error_message(cx)});
    return job->status = status;
}

typedef struct OptionAssignment {
    NfJob *job;
    const char *option, *value;
} OptionAssignment;

static void set_option(void *data)
{
    const OptionAssignment *setting = data;
    options_set(&setting->job->options, &setting->job->arena, setting->option, setting->value);
}

NfStatus nf_set(NfJob *job, const char *option, const char *value)
{
    return set_job_status(
        job, job->cx, call_protected(job->cx, set_option, &(OptionAssignment){job, option, value}));
}

typedef struct SampleAddition {
    NfJob *job;
    NfTensors inputs;
} SampleAddition;

static void add_sample(void *data)
{
    const SampleAddition *addition = data;
    NfJob *job = addition->job;
    import_tensors(&job->arena, addition->inputs, &job->options.samples);
}

NfStatus nf_add_sample(NfJob *job, NfTensors inputs)
{
    return set_job_status(job, job->cx,
                          call_protected(job->cx, add_sample, &(SampleAddition){job, inputs}));
}

static void move_buffer_to_job(NfJob *job, Buffer *destination, const Buffer *source)
{
    buffer_release(destination);
    heap_adopt(job->cx, source->data);
    *destination = (Buffer){job->cx, source->data, source->size, source->capacity};
}

NfStatus job_run_session(NfJob *job, SessionFunction *run, void *data)
{
    Context *cx = context_new();
    if (!cx)
        return set_job_status(job, NULL, NF_NO_MEMORY);
    set_progress_callback(cx, job->progress, job->progress_data);
    context_set_cancellation_flag(cx, &job->cancelled);
    Buffer output = {.cx = cx}, result = {.cx = cx};
    NfTrace *trace = job->options.trace ? job->trace : NULL;
    Session session = {cx,    {.cx = cx},      &job->options, &output,           &result,
                       trace, job->trace_data, job->allocate, job->allocate_data};
    NfStatus status = set_job_status(job, cx, session_run(&session, run, data));

    /* The previous result is freed only now, because it may have been the source of this call. */
    move_buffer_to_job(job, &job->output, &output);
    move_buffer_to_job(job, &job->result, &result);
    context_free(cx);
    return status;
}
