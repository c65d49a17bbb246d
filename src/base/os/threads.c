#include "base/os/threads.h"

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/os/clock.h"
#include "base/os/native.h"
#include "base/os/processor.h"
#include "base/os/system.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

/* How long an idle thread waits for the next job before it sleeps. */
#define SPIN_IN_RUN_MS 20.0
#define SPIN_AFTER_RUN_MS 0.2

enum { PAUSES_PER_YIELD = 1024, MAX_UNPOOLED_THREADS = 64 };

enum { TASK_STACK_BYTES = 1 << 20 }; /* stated, since musl's default is an eighth of that */

/* The gate counts the threads inside the current job, says whether more may join, and numbers the job. */
enum { GATE_INSIDE = 0xfff, GATE_OPEN = 0x1000, GATE_JOB = 0x2000 };

typedef struct Worker {
    alignas(MEMORY_ALIGNMENT) atomic_llong next; /* of its stretch of tasks */
    int64_t end;
    Threads *pool;
    Thread thread;
} Worker;

struct Threads {
    atomic_uint gate;
    atomic_int sleepers;
    atomic_bool in_run, closing;
    Task *task;
    const void *context;
    int count, started;  /* workers[0] is the caller, and the next `started` have threads */
    int64_t process;     /* that started them, or 0 */
    uint64_t float_mode; /* of the thread that started them */
    Mutex mutex;
    Condition wake;
    Worker workers[];
};

/* True once in a while, when it has also let other threads of an overloaded machine run. */
static bool spin(unsigned *spins) {
    processor_pause();
    if (++*spins % PAUSES_PER_YIELD)
        return false;
    thread_yield();
    return true;
}

static void work(Threads *pool, int thread) {
    for (int i = 0; i < pool->count; i++) {
        Worker *owner = &pool->workers[(thread + i) % pool->count];
        while (atomic_load_explicit(&owner->next, memory_order_relaxed) < owner->end) {
            int64_t task = atomic_fetch_add_explicit(&owner->next, 1, memory_order_relaxed);
            if (task < owner->end)
                pool->task(pool->context, task, thread);
        }
    }
}

static bool has_news(Threads *pool, unsigned last_job) {
    return atomic_load(&pool->gate) / GATE_JOB != last_job || atomic_load(&pool->closing);
}

static void await_news(Threads *pool, unsigned last_job) {
    double since = clock_ms();
    for (unsigned spins = 0; !has_news(pool, last_job);) {
        if (!spin(&spins) || clock_ms() - since < (pool->in_run ? SPIN_IN_RUN_MS : SPIN_AFTER_RUN_MS))
            continue;
        mutex_lock(&pool->mutex);
        pool->sleepers++;
        while (!has_news(pool, last_job))
            condition_wait(&pool->wake, &pool->mutex);
        pool->sleepers--;
        mutex_unlock(&pool->mutex);
    }
}

static void *worker_main(void *argument) {
    Worker *worker = argument;
    Threads *pool = worker->pool;
    float_mode_restore(pool->float_mode);
    while (!atomic_load(&pool->closing)) {
        unsigned gate = atomic_load(&pool->gate);
        if (gate & GATE_OPEN) {
            if (!atomic_compare_exchange_weak(&pool->gate, &gate, gate + 1))
                continue;
            work(pool, (int)(worker - pool->workers));
            atomic_fetch_sub(&pool->gate, 1);
        }
        await_news(pool, gate / GATE_JOB);
    }
    return NULL;
}

/* Also in the child of a fork, which has the parent's locks in any state and none of its threads. */
static void start_workers(Threads *pool) {
    pool->process = process_id();
    mutex_init(&pool->mutex);
    condition_init(&pool->wake);
    pool->sleepers = 0;
    pool->float_mode = float_mode();
    for (pool->started = 0; pool->started + 1 < pool->count; pool->started++) {
        Worker *worker = &pool->workers[pool->started + 1];
        worker->pool = pool;
        worker->thread = (Thread){.main = worker_main, .context = worker};
        if (!thread_start(&worker->thread, TASK_STACK_BYTES))
            break;
    }
}

static void wake_workers(Threads *pool) {
    mutex_lock(&pool->mutex);
    mutex_unlock(&pool->mutex); /* whoever counted as a sleeper is now waiting */
    condition_broadcast(&pool->wake);
}

Threads *threads_new(int count) {
    count = (int)clamp_i64(count, 1, GATE_INSIDE);
    size_t size = sizeof(Threads) + (size_t)count * sizeof(Worker);
    Threads *pool = memory_aligned(size);
    if (pool)
        ((Threads *)memset(pool, 0, size))->count = count;
    return pool;
}

void threads_free(Threads *threads) {
    if (threads && threads->process && threads->process == process_id()) {
        threads->closing = true;
        wake_workers(threads);
        for (int i = 1; i <= threads->started; i++)
            thread_join(&threads->workers[i].thread);
        condition_destroy(&threads->wake);
        mutex_destroy(&threads->mutex);
    }
    memory_free_aligned(threads);
}

void threads_run(Threads *threads, int64_t count, Task *task, const void *context) {
    if (!threads || threads->count == 1 || count <= 1) {
        for (int64_t i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    if (!threads->in_run) {
        threads->in_run = true;
        if (threads->process != process_id())
            start_workers(threads);
    }
    threads->task = task;
    threads->context = context;
    for (int i = 0; i < threads->count; i++) {
        atomic_store_explicit(&threads->workers[i].next, ceil_div(count * i, threads->count), memory_order_relaxed);
        threads->workers[i].end = ceil_div(count * (i + 1), threads->count);
    }
    atomic_fetch_add(&threads->gate, GATE_JOB + GATE_OPEN);
    if (threads->sleepers)
        wake_workers(threads);
    work(threads, 0);
    atomic_fetch_sub(&threads->gate, GATE_OPEN);
    for (unsigned spins = 0; atomic_load(&threads->gate) & GATE_INSIDE;)
        spin(&spins);
}

void threads_rest(Threads *threads) {
    if (atomic_load_explicit(&threads->in_run, memory_order_relaxed))
        threads->in_run = false;
}

void threads_run_each(int count, size_t stack_bytes, void *(*work_on)(void *context), void *context) {
    Thread threads[MAX_UNPOOLED_THREADS];
    int started = 0;
    for (; started < min_i64(count - 1, MAX_UNPOOLED_THREADS); started++) {
        threads[started] = (Thread){.main = work_on, .context = context};
        if (!thread_start(&threads[started], stack_bytes))
            break;
    }
    work_on(context);
    while (started > 0)
        thread_join(&threads[--started]);
}
