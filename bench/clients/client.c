/* client path|memory [COMMAND] FILE... [--OPTION[=VALUE]]...: time one call of the C library.
 *
 * With `memory` the models are read beforehand, and a result stays in memory. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "netfold/netfold.h"

static double get_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static NfModel load_model(const char *path, bool in_memory)
{
    if (!in_memory)
        return (NfModel){.path = path};
    FILE *file = fopen(path, "rb");
    long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    void *data = size > 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc((size_t)size) : NULL;
    if (!data || fread(data, (size_t)size, 1, file) != 1) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    fclose(file);
    return (NfModel){.bytes = {data, (size_t)size}};
}

static bool is_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static NfStatus call_library(NfJob *job, char **arguments, bool in_memory, double *start)
{
    bool has_one_model = is_equal(arguments[0], "info") || is_equal(arguments[0], "run");
    bool has_two_models = is_equal(arguments[0], "diff") || is_equal(arguments[0], "verify");
    NfModel first = load_model(arguments[has_one_model || has_two_models], in_memory);
    NfModel second = has_two_models ? load_model(arguments[2], in_memory) : first;
    *start = get_seconds();
    if (has_one_model)
        return is_equal(arguments[0], "info") ? nf_info(job, first) : nf_run(job, first, NULL);
    if (has_two_models)
        return (is_equal(arguments[0], "diff") ? nf_diff : nf_verify)(job, first, second);
    return in_memory ? nf_convert_memory(job, first, strrchr(arguments[1], '.') + 1, &(NfBytes){0})
                     : nf_convert_model(job, first, arguments[1]);
}

int main(int argc, char **argv)
{
    NfJob *job = nf_job_new();
    NfStatus status = NF_OK;
    for (int i = 2; i < argc && status == NF_OK; i++) {
        if (strncmp(argv[i], "--", 2) != 0)
            continue;
        char *value = argv[i] + 2;
        const char *option = strsep(&value, "=");
        status = nf_set(job, option, value);
    }
    double start = 0;
    if (status == NF_OK)
        status = call_library(job, argv + 2, is_equal(argv[1], "memory"), &start);
    if (status != NF_OK)
        fprintf(stderr, "%s\n", nf_error(job));
    nf_job_free(job);
    printf("%.9f\n", get_seconds() - start);
    return status != NF_OK;
}
