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

/* A stretch of tasks is one word, with its end above its first, so that one exchange claims a task from either side. */
enum { MOST_TASKS = 1 << 30, END_SHIFT = 32 };

/* An idle thread watches its own line of the cache and no other, so starting a job makes no two threads contend. The
 * job's fields are read only after a task is claimed, which keeps the job from ending. */
typedef struct Worker {
    alignas(MEMORY_ALIGNMENT) atomic_ullong stretch;
    Task *task;
    const void *context;
    int64_t first_task; /* that the stretch counts from */
    Threads *pool;
    Thread thread;
} Worker;

struct Threads {
    atomic_int sleepers;
    atomic_bool in_run, closing;
    int count, started;  /* workers[0] is the caller, and the next `started` have threads */
    int64_t process;     /* that started them, or 0 */
    uint64_t float_mode; /* of the thread that started them */
    unsigned wakings;
    Mutex mutex;
    Condition wake;
    alignas(MEMORY_ALIGNMENT) atomic_int unfinished; /* tasks of the job */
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

static bool has_tasks(unsigned long long stretch) {
    return (uint32_t)stretch < stretch >> END_SHIFT;
}

/* Helpers take from the end, and leave the owner the tasks that follow on from what its cache holds. */
static void work_for(Threads *pool, Worker *owner, int thread) {
    const bool helps = owner != &pool->workers[thread];
    int done = 0;
    for (unsigned long long stretch = atomic_load(&owner->stretch); has_tasks(stretch);) {
        if (!atomic_compare_exchange_weak(&owner->stretch, &stretch,
                                          helps ? stretch - (1ull << END_SHIFT) : stretch + 1))
            continue;
        owner->task(owner->context, owner->first_task + (uint32_t)(helps ? (stretch >> END_SHIFT) - 1 : stretch),
                    thread);
        done++;
        stretch = atomic_load(&owner->stretch);
    }
    if (done)
        atomic_fetch_sub(&pool->unfinished, done);
}

static void work(Threads *pool, int thread) {
    for (int i = 0; i < pool->count; i++)
        work_for(pool, &pool->workers[(thread + i) % pool->count], thread);
}

static bool has_news(Worker *worker) {
    return has_tasks(atomic_load(&worker->stretch)) || atomic_load(&worker->pool->closing);
}

/* Once woken it spins again, even if others have taken its tasks by then. */
static void await_news(Worker *worker) {
    Threads *pool = worker->pool;
    double since = 0;
    for (unsigned spins = 0; !has_news(worker);) {
        if (!spin(&spins))
            continue;
        double now = clock_ms();
        since = since != 0 ? since : now;
        if (now - since < (pool->in_run ? SPIN_IN_RUN_MS : SPIN_AFTER_RUN_MS))
            continue;
        mutex_lock(&pool->mutex);
        pool->sleepers++;
        for (unsigned wakings = pool->wakings; wakings == pool->wakings && !has_news(worker);)
            condition_wait(&pool->wake, &pool->mutex);
        pool->sleepers--;
        mutex_unlock(&pool->mutex);
        since = 0;
    }
}

static void *worker_main(void *argument) {
    Worker *worker = argument;
    Threads *pool = worker->pool;
    float_mode_restore(pool->float_mode);
    while (!atomic_load(&pool->closing)) {
        work(pool, (int)(worker - pool->workers));
        await_news(worker);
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
    pool->wakings++;
    mutex_unlock(&pool->mutex); /* whoever counted as a sleeper is now waiting */
    condition_broadcast(&pool->wake);
}

Threads *threads_new(int count) {
    count = (int)max_i64(count, 1);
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

static void run_job(Threads *pool, int64_t first_task, int64_t count, Task *task, const void *context) {
    atomic_store_explicit(&pool->unfinished, (int)count, memory_order_relaxed);
    for (int64_t i = 0, first = 0, end; i < pool->count; i++, first = end) {
        Worker *worker = &pool->workers[i];
        end = ceil_div(count * (i + 1), pool->count);
        if (first == end)
            continue;
        worker->task = task;
        worker->context = context;
        worker->first_task = first_task;
        atomic_store_explicit(&worker->stretch, (uint64_t)end << END_SHIFT | (uint64_t)first, memory_order_release);
    }
    if (atomic_load_explicit(&pool->sleepers, memory_order_relaxed)) /* one that is missed is woken for the next job */
        wake_workers(pool);
    work(pool, 0);
    for (unsigned spins = 0; atomic_load(&pool->unfinished);)
        spin(&spins);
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
    for (int64_t first = 0; first < count; first += MOST_TASKS)
        run_job(threads, first, min_i64(count - first, MOST_TASKS), task, context);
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
