#include "platform/command/console.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool os_is_capable_terminal(FILE *stream)
{
    const char *terminal = getenv("TERM");
    return isatty(fileno(stream)) && terminal && strcmp(terminal, "dumb") != 0;
}

/* The timeout for code that does not poll for cancellation, such as a plug-in that hangs. */
enum { GRACE_SECONDS = 2 };

static const int termination_signals[] = {SIGINT, SIGTERM, SIGHUP, 0};

static void (*_Atomic cancel_callback)(void *data);
static void *_Atomic cancel_data; /* NULL unless signals are trapped. */
static volatile sig_atomic_t received_signal;

static void set_handler(int number, void (*handler)(int))
{
    sigaction(number, &(struct sigaction){.sa_handler = handler}, NULL);
}

static void terminate_by_signal(int number)
{
    set_handler(number, SIG_DFL);
    raise(number);
}

static void handle_timeout(int number)
{
    (void)number;
    terminate_by_signal(received_signal);
}

static void handle_termination(int number)
{
    void *data = cancel_data;
    if (!data) {
        terminate_by_signal(number);
    } else if (!received_signal) {
        received_signal = number;
        cancel_callback(data);
        set_handler(SIGALRM, handle_timeout);
        alarm(GRACE_SECONDS);
    }
}

/* A mapped file was truncated. An unfinished output is anonymous, so no cleanup is needed. */
static void handle_bus_error(int number, siginfo_t *cause, void *context)
{
    static const char message[] =
        "netfold: a file was truncated or became unreadable while it was being read\n";
    (void)context;
    if (cause->si_code == BUS_ADRERR && write(STDERR_FILENO, message, sizeof message - 1) > 0)
        _exit(EXIT_FAILURE);
    terminate_by_signal(number);
}

void os_trap_signals(void (*cancel)(void *data), void *data)
{
    cancel_callback = cancel;
    cancel_data = data;
    /* Past a file size limit, a write should fail with a message and not kill the program. */
    set_handler(SIGXFSZ, SIG_IGN);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = handle_bus_error, .sa_flags = SA_SIGINFO},
              NULL);
    for (const int *number = termination_signals; *number; number++) {
        struct sigaction inherited;
        sigaction(*number, NULL, &inherited);
        if (inherited.sa_handler != SIG_IGN) /* As under nohup. */
            set_handler(*number, handle_termination);
    }
}

void os_release_signals(void)
{
    cancel_data = NULL;
    if (received_signal)
        terminate_by_signal(received_signal);
}
