#include "platform/process.h"

#include <dlfcn.h>
#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "platform/file.h"

long os_get_process_id(void)
{
    return (long)getpid();
}

double os_get_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void os_sleep(int milliseconds)
{
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
}

void os_call_without_signals(void (*function)(void *data), void *data)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    function(data);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

void os_call_in_c_locale(void (*function)(void *data), void *data)
{
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    locale_t previous = uselocale(c_locale);
    function(data);
    uselocale(previous);
    if (c_locale)
        freelocale(c_locale);
}

void *os_load_library(const char *path, const char **error)
{
    if (!os_is_readable(path)) {
        *error = strerror(errno);
        return NULL;
    }
    /* Without a slash, dlopen() searches the system's directories. */
    char explicit_path[sizeof "./" + MAX_PATH_BYTES];
    snprintf(explicit_path, sizeof explicit_path, "%s%s", strchr(path, '/') ? "" : "./", path);
    void *library = dlopen(explicit_path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        *error = dlerror();
    return library;
}

void (*os_find_function(void *library, const char *name))(void)
{
    void (*function)(void);
    *(void **)&function = dlsym(library, name);
    return function;
}

void os_unload_library(void *library)
{
    dlclose(library);
}
