/* netfold: optimize and convert neural-network graphs.
 *
 *     NfJob *job = nf_job_new();
 *     nf_set(job, "input-shape", "image:1,3,224,224");
 *     if (nf_convert(job, "model.onnx", "model.tflite") != NF_OK)
 *         puts(nf_error(job));
 *     nf_job_free(job);
 *
 * The library never prints or exits and has no global state. Only one thread at a time can use a
 * job; different jobs can run concurrently. Data that a job returns is valid until its next
 * call. */
#ifndef NETFOLD_NETFOLD_H
#define NETFOLD_NETFOLD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "netfold/status.h"

#ifdef __cplusplus
extern "C" {
#endif

#define NF_API __attribute__((visibility("default")))

NF_API const char *nf_version(void);

/* A set of options and the result of the last call that used them. */
typedef struct NfJob NfJob;

/* Creates a job. Returns NULL if out of memory. */
NF_API NfJob *nf_job_new(void);
NF_API void nf_job_free(NfJob *job);

typedef struct NfOption {
    const char *name;     /* As on the command line, without the dashes. */
    const char *argument; /* A placeholder for the value, or NULL for a switch. */
    const char *topic;
    const char *help;
} NfOption;

/* Returns all options, terminated by one whose name is NULL. */
NF_API const NfOption *nf_options(void);

/* Returns the entry of the NULL-terminated `names` that is most similar to `typed`, or NULL if none
 * is similar. */
NF_API const char *nf_nearest_name(const char *typed, const char *const *names);

/* Sets an option. `value` is NULL for a switch. A list option appends to its list. An option that
 * has no effect makes a conversion fail with NF_USAGE; other calls only add a note. */
NF_API NfStatus nf_set(NfJob *job, const char *option, const char *value);

/* Called periodically during a long call. Return false to cancel the call. */
typedef bool NfProgress(void *data, const char *stage, uint64_t done, uint64_t total);
NF_API void nf_on_progress(NfJob *job, NfProgress *callback, void *data);

/* Makes the running call and every later call on `job` return NF_CANCELLED. It is thread-safe and
 * async-signal-safe. */
NF_API void nf_cancel(NfJob *job);

/* Called with each line of the `trace` option. */
typedef void NfTrace(void *data, const char *line);
NF_API void nf_on_trace(NfJob *job, NfTrace *callback, void *data);

/* Optimizes a model and writes it in the format of the extension of `destination`. On failure the
 * destination is unchanged. */
NF_API NfStatus nf_convert(NfJob *job, const char *source, const char *destination);

typedef struct NfBytes {
    const void *data;
    size_t size;
} NfBytes;

/* A model in a file or a directory, or in memory if `path` is NULL. */
typedef struct NfModel {
    const char *path;
    NfBytes bytes;
} NfModel;

/* Like nf_convert(), but `source` can be in memory. */
NF_API NfStatus nf_convert_model(NfJob *job, NfModel source, const char *destination);

/* Like nf_convert_model(), but writes to memory. `format` is "onnx", "tflite", "circle", "nf" or
 * "dot", or NULL for the format of `source`. */
NF_API NfStatus nf_convert_memory(NfJob *job, NfModel source, const char *format, NfBytes *result);

/* Allocates caller-owned memory for the result of nf_convert_memory(), which avoids a copy. It is
 * called once. Return NULL to fail the call. */
typedef void *NfAllocate(void *data, size_t size);
NF_API void nf_on_allocate(NfJob *job, NfAllocate *callback, void *data);

/* A dense, row-major tensor in native byte order. */
typedef struct NfTensor {
    const char *name; /* May be NULL for a model's only input. */
    const char *type; /* "f16", "f32", "f64", "i8" to "i64", "u8" to "u64", "bool", "c64", "c128" */
    int rank;
    const int64_t *shape;
    const void *data;
} NfTensor;

typedef struct NfTensors {
    const NfTensor *items;
    size_t count;
} NfTensors;

/* Adds one sample, a tensor per input, by copying it into `job`. Later calls run, verify and
 * calibrate on all added samples, as with the `data` option. */
NF_API NfStatus nf_add_sample(NfJob *job, NfTensors inputs);

/* Evaluates `model` on the single sample, or on random inputs if there is none. `outputs` can be
 * NULL. */
NF_API NfStatus nf_run(NfJob *job, NfModel model, NfTensors *outputs);

/* Returns the random inputs that nf_run() uses without a sample. They depend on the `seed`
 * option. */
NF_API NfStatus nf_random_inputs(NfJob *job, NfModel model, NfTensors *inputs);

/* Evaluates two models of any formats on the same inputs. Returns NF_OK if they agree, NF_MISMATCH
 * if they differ, and NF_UNSUPPORTED if that cannot be determined. nf_output() has the metrics in
 * all three cases. Interface options apply to `first`. */
NF_API NfStatus nf_verify(NfJob *job, NfModel first, NfModel second);

/* Like nf_verify(), for tensors that were computed elsewhere, matched by name. The tolerance is
 * that of the element type, or the `tolerance` option. */
NF_API NfStatus nf_compare(NfJob *job, NfTensors expected, NfTensors actual);

/* Describes a model, or two side by side. */
NF_API NfStatus nf_info(NfJob *job, NfModel model);
NF_API NfStatus nf_diff(NfJob *job, NfModel first, NfModel second);

/* Lists "passes", "ops" or "targets". */
NF_API NfStatus nf_list(NfJob *job, const char *list_name);

/* Returns the output of the last call: text, or JSON with the `json` option. Never returns NULL. */
NF_API const char *nf_output(const NfJob *job);

/* Returns the error message of the last call. Never returns NULL. */
NF_API const char *nf_error(const NfJob *job);

#ifdef __cplusplus
}
#endif

#endif
