/* The terminal and the signal handlers of the netfold command. The libraries do not contain this
 * directory, because signal handlers are process-wide. */
#ifndef NETFOLD_PLATFORM_COMMAND_CONSOLE_H
#define NETFOLD_PLATFORM_COMMAND_CONSOLE_H

#include <stdbool.h>
#include <stdio.h>

/* Returns whether `stream` is a terminal that supports escape sequences. */
bool os_is_capable_terminal(FILE *stream);

/* Until os_release_signals(), SIGINT, SIGTERM and SIGHUP call cancel(data) instead of terminating
 * the process. `cancel` must be async-signal-safe, and `data` must not be NULL. From this call on,
 * access to a truncated mapped file prints an error and exits with EXIT_FAILURE. */
void os_trap_signals(void (*cancel)(void *data), void *data);

/* Terminates the process by the signal that was trapped, if any, so that the shell sees it. */
void os_release_signals(void);

#endif
