#include "platform/thread.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

struct Thread {
    pthread_t handle;
};

struct Monitor {
    pthread_mutex_t mutex;
    pthread_cond_t condition;
};

long os_count_processors(void)
{
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

Thread *os_start_thread(void *(*function)(void *data), void *data, size_t stack_bytes)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return NULL;
    pthread_attr_setstacksize(&attributes, stack_bytes);
    Thread *thread = malloc(sizeof *thread);
    if (thread && pthread_create(&thread->handle, &attributes, function, data) != 0) {
        free(thread);
        thread = NULL;
    }
    pthread_attr_destroy(&attributes);
    return thread;
}

void os_join_thread(Thread *thread)
{
    pthread_join(thread->handle, NULL);
    free(thread);
}

void os_yield_thread(void)
{
    sched_yield();
}

Monitor *os_create_monitor(void)
{
    Monitor *monitor = malloc(sizeof *monitor);
    if (monitor)
        *monitor = (Monitor){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    return monitor;
}

void os_destroy_monitor(Monitor *monitor)
{
    pthread_cond_destroy(&monitor->condition);
    pthread_mutex_destroy(&monitor->mutex);
    free(monitor);
}

void os_lock_monitor(Monitor *monitor)
{
    pthread_mutex_lock(&monitor->mutex);
}

void os_unlock_monitor(Monitor *monitor)
{
    pthread_mutex_unlock(&monitor->mutex);
}

void os_wait_for_monitor(Monitor *monitor)
{
    pthread_cond_wait(&monitor->condition, &monitor->mutex);
}

void os_notify_monitor(Monitor *monitor)
{
    pthread_cond_broadcast(&monitor->condition);
}
