/* The progress line on a terminal. */

#include "cli.h"
#include "platform/command/console.h"
#include "platform/process.h"

static const double first_delay = 0.5, interval = 0.1;

static bool print_progress(void *data, const char *stage, uint64_t done, uint64_t total)
{
    ProgressLine *line = data;
    double now = os_get_seconds();
    if (now >= line->next_update) {
        fprintf(stderr, "\r%s %.0f%%\033[K", stage,
                total ? 100.0 * (double)done / (double)total : 0);
        *line = (ProgressLine){now + interval, true};
    }
    return true;
}

void progress_start(ProgressLine *line, NfJob *job)
{
    if (!os_is_capable_terminal(stderr))
        return;
    line->next_update = os_get_seconds() + first_delay;
    nf_on_progress(job, print_progress, line);
}

void progress_end(ProgressLine *line)
{
    if (line->shown)
        fputs("\r\033[K", stderr);
}
