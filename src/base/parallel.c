/* A thread pool whose workers take a loop's indices from a shared counter. It belongs to the
 * context, so no thread outlives an API call, and the library is safe to fork from and to
 * unload. */
#include "base/parallel.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/str.h"
#include "platform/thread.h"

enum { MAX_WORKERS = 32, STACK_BYTES = 1 << 20 };

/* A worker yields up to SPIN_COUNT times before it blocks, because a wake-up costs more than a
 * short loop. */
enum { SPIN_COUNT = 256 };

static int64_t get_requested_worker_count(void)
{
    const char *setting = getenv("NETFOLD_THREADS");
    int64_t count;
    if (setting && str_parse_int(str_from(setting), &count) && count > 0)
        return count;
    return os_count_processors();
}

int get_worker_count(void)
{
    /* The count must not change, because callers size memory by it. */
    static atomic_int cached_count;
    if (!cached_count) {
        int64_t requested = get_requested_worker_count();
        int unset = 0;
        atomic_compare_exchange_strong(&cached_count, &unset,
                                       (int)MAX(1, MIN(requested, MAX_WORKERS)));
    }
    return cached_count;
}

typedef struct Loop {
    ParallelTask *task;
    void *data;
    size_t count;
    atomic_size_t next_index;
    size_t worker_count; /* The workers that have joined. */
} Loop;

struct ThreadPool {
    Monitor *monitor;
    Thread *threads[MAX_WORKERS];
    size_t thread_count;
    Loop *current_loop;       /* The loop that workers may join, or NULL. */
    atomic_size_t generation; /* Incremented by each loop and by the shutdown. */
    atomic_size_t busy_count; /* The pool threads that are inside a loop. */
    bool is_shut_down;
};

static void run_loop(Loop *loop, int worker)
{
    for (size_t index = loop->next_index++; index < loop->count; index = loop->next_index++)
        loop->task(loop->data, index, worker);
}

/* Waits until `counter` differs from `old`, and returns with the lock held. */
static void wait_for_change(ThreadPool *pool, const atomic_size_t *counter, size_t old)
{
    for (int spin = 0; spin < SPIN_COUNT && *counter == old; spin++)
        os_yield_thread();
    os_lock_monitor(pool->monitor);
    while (*counter == old)
        os_wait_for_monitor(pool->monitor);
}

static void unlock_and_notify(ThreadPool *pool)
{
    os_unlock_monitor(pool->monitor);
    os_notify_monitor(pool->monitor);
}

static void *run_worker(void *data)
{
    ThreadPool *pool = data;
    for (size_t seen = 0;;) {
        wait_for_change(pool, &pool->generation, seen);
        seen = pool->generation;
        Loop *loop = pool->current_loop;
        if (loop && loop->worker_count >= loop->count)
            loop = NULL;
        int worker = loop ? (int)loop->worker_count++ : 0;
        bool is_shut_down = pool->is_shut_down;
        pool->busy_count += loop != NULL;
        os_unlock_monitor(pool->monitor);
        if (is_shut_down)
            return NULL;
        if (!loop)
            continue;
        run_loop(loop, worker);
        os_lock_monitor(pool->monitor);
        pool->busy_count--;
        unlock_and_notify(pool);
    }
}

static void thread_pool_shutdown(void *data)
{
    ThreadPool *pool = data;
    os_lock_monitor(pool->monitor);
    pool->is_shut_down = true;
    pool->generation++;
    unlock_and_notify(pool);
    for (size_t i = 0; i < pool->thread_count; i++)
        os_join_thread(pool->threads[i]);
    os_destroy_monitor(pool->monitor);
}

/* Returns the context's pool with `thread_count` threads, or fewer if the system cannot create
 * them. */
static ThreadPool *get_thread_pool(Context *cx, size_t thread_count)
{
    ThreadPool **slot = context_get_pool_slot(cx), *pool = *slot;
    if (!pool) {
        pool = heap_alloc(cx, sizeof *pool);
        *pool = (ThreadPool){os_create_monitor()};
        if (!pool->monitor)
            fail(cx, NF_NO_MEMORY, "out of memory: cannot allocate the thread pool's mutex");
        defer(cx, thread_pool_shutdown, pool);
        *slot = pool;
    }
    while (pool->thread_count < thread_count &&
           (pool->threads[pool->thread_count] = os_start_thread(run_worker, pool, STACK_BYTES)))
        pool->thread_count++;
    return pool;
}

void parallel_for_if(Context *cx, bool is_worthwhile, size_t count, ParallelTask *task, void *data)
{
    Loop loop = {task, data, count, .worker_count = 1};
    if (!is_worthwhile || count < 2 || get_worker_count() == 1) {
        run_loop(&loop, 0);
        return;
    }
    ThreadPool *pool = get_thread_pool(cx, MIN(count, (size_t)get_worker_count()) - 1);
    os_lock_monitor(pool->monitor);
    pool->current_loop = &loop;
    pool->generation++;
    unlock_and_notify(pool);
    run_loop(&loop, 0);

    /* Waits only for the workers that have already joined the loop. */
    os_lock_monitor(pool->monitor);
    pool->current_loop = NULL;
    for (size_t busy; (busy = pool->busy_count) > 0; wait_for_change(pool, &pool->busy_count, busy))
        os_unlock_monitor(pool->monitor);
    os_unlock_monitor(pool->monitor);
}

void parallel_for(Context *cx, size_t count, ParallelTask *task, void *data)
{
    parallel_for_if(cx, true, count, task, data);
}
