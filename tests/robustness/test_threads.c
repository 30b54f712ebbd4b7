/* Concurrent jobs give the same results as serial ones. `make races` runs this under
 * ThreadSanitizer. */
#include <pthread.h>

#include "sample.h"

/* Enough weights for the writer and the evaluator to start threads of their own. */
enum { SIDE = 1100, JOBS_PER_FORMAT = 2 };

static const char *const formats[] = {"onnx", "tflite", "circle"};

typedef struct Worker {
    pthread_t thread;
    NfModel source;
    const char *format;
    NfJob *job;
    NfBytes result;
} Worker;

static void *run_conversions(void *data)
{
    Worker *worker = data;
    NfJob *job = worker->job = nf_job_new();
    NfModel broken = {.bytes = {worker->source.bytes.data, worker->source.bytes.size / 2}};
    EXPECT(nf_convert_memory(job, broken, worker->format, &worker->result) == NF_INVALID);
    EXPECT(strstr(nf_error(job), "line "));

    /* The second conversion reads what the first wrote. */
    EXPECT(nf_convert_memory(job, worker->source, worker->format, &worker->result) == NF_OK);
    EXPECT(nf_set(job, "verify", NULL) == NF_OK);
    EXPECT(nf_convert_memory(job, (NfModel){.bytes = worker->result}, "onnx", &worker->result) ==
           NF_OK);
    return NULL;
}

static void *cancel_job(void *job)
{
    nf_cancel(job);
    return NULL;
}

static bool cancel_from_another_thread(void *job, const char *stage, uint64_t done, uint64_t total)
{
    (void)stage, (void)done, (void)total;
    pthread_t thread;
    return pthread_create(&thread, NULL, cancel_job, job) == 0 && pthread_join(thread, NULL) == 0;
}

int main(void)
{
    char text[512];
    NfModel source = sample_model(text, sizeof text, SIDE);
    Worker workers[COUNT_OF(formats) * JOBS_PER_FORMAT];
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        workers[i] = (Worker){.source = source, .format = formats[i % COUNT_OF(formats)]};
        EXPECT(pthread_create(&workers[i].thread, NULL, run_conversions, &workers[i]) == 0);
    }
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        EXPECT(pthread_join(workers[i].thread, NULL) == 0);

    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        Worker serial = {.source = source, .format = formats[i]};
        run_conversions(&serial);
        for (size_t k = i; k < COUNT_OF(workers); k += COUNT_OF(formats)) {
            EXPECT(str_is_equal((Str){serial.result.data, serial.result.size},
                                (Str){workers[k].result.data, workers[k].result.size}));
            nf_job_free(workers[k].job);
        }
        nf_on_progress(serial.job, cancel_from_another_thread, serial.job);
        EXPECT(nf_convert_memory(serial.job, source, "onnx", &serial.result) == NF_CANCELLED);
        nf_job_free(serial.job);
    }
    return 0;
}
