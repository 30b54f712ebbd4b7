/* launcher REPORT COMMAND...: run COMMAND and write its seconds and peak bytes to REPORT.
 *
 * A child's ru_maxrss starts at the size of the process that forked it and survives exec, so
 * a process started from Python reports at least Python's size. This parent is about 1 MiB. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef __APPLE__
enum { MAXRSS_UNIT = 1 };
#else
enum { MAXRSS_UNIT = 1024 };
#endif

enum { CANNOT_RUN = 127, SIGNAL_BASE = 128 };

static double get_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int report_error(const char *name)
{
    perror(name);
    return CANNOT_RUN;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: launcher REPORT COMMAND...\n", stderr);
        return CANNOT_RUN;
    }
    double start = get_seconds();
    pid_t child = fork();
    if (child == 0) {
        execvp(argv[2], argv + 2);
        _exit(report_error(argv[2]));
    }
    int status;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) < 0)
        return report_error(argv[2]);
    double seconds = get_seconds() - start;

    FILE *report = fopen(argv[1], "w");
    if (!report)
        return report_error(argv[1]);
    fprintf(report, "%.9f %lld\n", seconds, (long long)usage.ru_maxrss * MAXRSS_UNIT);
    if (fclose(report) != 0)
        return report_error(argv[1]);
    return WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_BASE + WTERMSIG(status);
}
