/* The running process: its identity, clock, signal mask, locale and shared libraries. */
#ifndef NETFOLD_PLATFORM_PROCESS_H
#define NETFOLD_PLATFORM_PROCESS_H

long os_get_process_id(void);

/* Returns the seconds since an arbitrary moment, from a monotonic clock. */
double os_get_seconds(void);
void os_sleep(int milliseconds);

/* Call function(data) with all signals deferred, or with the "C" locale, in the calling thread.
 * `function` must return normally. */
void os_call_without_signals(void (*function)(void *data), void *data);
void os_call_in_c_locale(void (*function)(void *data), void *data);

/* Loads the shared library at `path`, and searches no other directory. On failure it returns NULL
 * and sets `error` to a message that is valid until the next call. */
void *os_load_library(const char *path, const char **error);

/* Returns NULL if the library does not export `name`. */
void (*os_find_function(void *library, const char *name))(void);
void os_unload_library(void *library);

#endif
