/* The operating system's threads. */
#ifndef NETFOLD_PLATFORM_THREAD_H
#define NETFOLD_PLATFORM_THREAD_H

#include <stddef.h>

/* Returns the number of processors that this process may run on. */
long os_count_processors(void);

typedef struct Thread Thread;

/* Calls function(data) on a new thread. Returns NULL if the system cannot create one. */
Thread *os_start_thread(void *(*function)(void *data), void *data, size_t stack_bytes);

/* Waits until `thread` has ended, and frees it. */
void os_join_thread(Thread *thread);

/* Lets another thread run on this processor. */
void os_yield_thread(void);

/* A mutex with one condition variable. */
typedef struct Monitor Monitor;

/* Returns an unlocked monitor, or NULL when out of memory. */
Monitor *os_create_monitor(void);
void os_destroy_monitor(Monitor *monitor);

void os_lock_monitor(Monitor *monitor);
void os_unlock_monitor(Monitor *monitor);

/* Unlocks `monitor`, blocks until it is notified, and locks it again. It may return spuriously. */
void os_wait_for_monitor(Monitor *monitor);

/* Wakes every thread that waits for `monitor`. The caller need not hold the lock. */
void os_notify_monitor(Monitor *monitor);

#endif
