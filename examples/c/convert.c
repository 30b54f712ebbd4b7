/* Converts a model with the installed library: convert IN OUT [OPTION VALUE]... */
#include <netfold/netfold.h>
#include <stdio.h>
#include <stdlib.h>

/* Returning false would cancel the conversion. */
static bool show_progress(void *log, const char *stage, uint64_t done, uint64_t total)
{
    fprintf(log, "%s: %llu of %llu\n", stage, (unsigned long long)done, (unsigned long long)total);
    return true;
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc % 2 == 0) {
        fputs("usage: convert IN OUT [OPTION VALUE]...\n", stderr);
        return EXIT_FAILURE;
    }
    NfJob *job = nf_job_new();
    if (!job)
        return EXIT_FAILURE;
    nf_on_progress(job, show_progress, stderr);

    NfStatus status = NF_OK;
    for (int i = 3; i < argc && status == NF_OK; i += 2)
        status = nf_set(job, argv[i], argv[i + 1]);
    if (status == NF_OK)
        status = nf_convert(job, argv[1], argv[2]);

    if (status == NF_OK)
        fputs(nf_output(job), stdout);
    else
        fprintf(stderr, "%s\n", nf_error(job));
    nf_job_free(job);
    return status == NF_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
