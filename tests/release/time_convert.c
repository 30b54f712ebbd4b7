/* Converts once per line of input and prints the elapsed seconds. */
#include <netfold/netfold.h>
#include <stdio.h>
#include <time.h>

static double get_monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    while (argc == 3 && getchar() == '\n') {
        double start = get_monotonic_seconds();
        NfJob *job = nf_job_new();
        if (!job || nf_convert(job, argv[1], argv[2]) != NF_OK)
            return 1;
        nf_job_free(job);
        printf("%f\n", get_monotonic_seconds() - start);
        fflush(stdout);
    }
    return 0;
}
