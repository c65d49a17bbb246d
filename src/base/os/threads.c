#include "base/os/threads.h"

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/os/clock.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* How long an idle thread waits for the next job before it sleeps. */
#define SPIN_IN_RUN_MS 20.0
#define SPIN_AFTER_RUN_MS 0.2

enum { PAUSES_PER_YIELD = 1024, MAX_UNPOOLED_THREADS = 64 };

/* The gate counts the threads inside the current job, says whether more may join, and numbers the job. */
enum { GATE_INSIDE = 0xfff, GATE_OPEN = 0x1000, GATE_JOB = 0x2000 };

typedef struct Worker {
    alignas(MEMORY_ALIGNMENT) atomic_llong next; /* of its stretch of tasks */
    int64_t end;
    Threads *pool;
    pthread_t handle;
} Worker;

struct Threads {
    atomic_uint gate;
    atomic_int sleepers;
    atomic_bool in_run, closing;
    Task *task;
    const void *context;
    int count, started; /* workers[0] is the caller, and the next `started` have threads */
    pid_t process;      /* that started them, or 0 */
    fenv_t float_mode;  /* of the thread that started them */
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    Worker workers[];
};

#if defined(__x86_64__)
#include <xmmintrin.h>

uint64_t float_mode_enter(bool flush_denormals) {
    uint64_t mode = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK | (flush_denormals ? 0x8040 : 0)); /* FTZ and DAZ */
    return mode;
}

void float_mode_restore(uint64_t mode) {
    _mm_setcsr((unsigned)mode);
}

#define PAUSE() _mm_pause()
#elif defined(__aarch64__) || (defined(__arm__) && defined(__ARM_FP))
#ifdef __aarch64__
#define READ_MODE "mrs %0, fpcr"
#define WRITE_MODE "msr fpcr, %0"
#else
#define READ_MODE "vmrs %0, fpscr"
#define WRITE_MODE "vmsr fpscr, %0"
#endif

uint64_t float_mode_enter(bool flush_denormals) {
    uintptr_t mode;
    __asm__ volatile(READ_MODE : "=r"(mode));
    float_mode_restore(flush_denormals ? 1 << 24 : 0); /* FZ */
    return mode;
}

void float_mode_restore(uint64_t mode) {
    __asm__ volatile(WRITE_MODE : : "r"((uintptr_t)mode) : "memory");
}

#define PAUSE() __asm__ volatile("yield")
#else
uint64_t float_mode_enter(bool flush_denormals) {
    (void)flush_denormals;
    return 0;
}

void float_mode_restore(uint64_t mode) {
    (void)mode;
}

#define PAUSE() ((void)0)
#endif

/* The first two numbers of a control group's file; 0 for each that is missing or "max". */
static void read_numbers(const char *group, const char *name, long long numbers[2]) {
    char path[640], line[64] = "", *rest;
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/%s", group, name);
    FILE *file = fopen(path, "re");
    if (file && !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static int64_t within_quota(int64_t count, long long quota, long long period) {
    return quota > 0 && period > 0 ? min_i64(count, max_i64(1, quota / period)) : count;
}

/* Version 2 limits a group by each of its ancestors too. Version 1 is read as a container sees it. */
static int64_t within_control_groups(int64_t count) {
    long long quota[2], period[2];
    read_numbers("/cpu", "cpu.cfs_quota_us", quota);
    read_numbers("/cpu", "cpu.cfs_period_us", period);
    count = within_quota(count, quota[0], period[0]);

    char line[512], group[512] = "/";
    FILE *file = fopen("/proc/self/cgroup", "re");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "0::/", 4) == 0)
            snprintf(group, sizeof group, "%.*s/", (int)strcspn(line + 3, "\n"), line + 3);
    if (file)
        fclose(file);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        read_numbers(group, "cpu.max", quota);
        count = within_quota(count, quota[0], quota[1]);
    }
    return count;
}

int threads_available(void) {
    int64_t count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        count = CPU_COUNT(&allowed);
#endif
    return (int)within_control_groups(clamp_i64(count, 1, GATE_INSIDE));
}

/* True once in a while, when it has also let other threads of an overloaded machine run. */
static bool spin(unsigned *spins) {
    PAUSE();
    if (++*spins % PAUSES_PER_YIELD)
        return false;
    sched_yield();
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
        pthread_mutex_lock(&pool->mutex);
        pool->sleepers++;
        while (!has_news(pool, last_job))
            pthread_cond_wait(&pool->wake, &pool->mutex);
        pool->sleepers--;
        pthread_mutex_unlock(&pool->mutex);
    }
}

static void *worker_main(void *argument) {
    Worker *worker = argument;
    Threads *pool = worker->pool;
    fesetenv(&pool->float_mode);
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
    pool->process = getpid();
    pool->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool->sleepers = 0;
    fegetenv(&pool->float_mode);
    sigset_t all, before; /* the program's signals are for its own threads */
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pool->started = 0; pool->started + 1 < pool->count; pool->started++) {
        Worker *worker = &pool->workers[pool->started + 1];
        worker->pool = pool;
        if (pthread_create(&worker->handle, NULL, worker_main, worker) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void wake_workers(Threads *pool) {
    pthread_mutex_lock(&pool->mutex);
    pthread_mutex_unlock(&pool->mutex); /* whoever counted as a sleeper is now waiting */
    pthread_cond_broadcast(&pool->wake);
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
    if (threads && threads->process && threads->process == getpid()) {
        threads->closing = true;
        wake_workers(threads);
        for (int i = 1; i <= threads->started; i++)
            pthread_join(threads->workers[i].handle, NULL);
        pthread_cond_destroy(&threads->wake);
        pthread_mutex_destroy(&threads->mutex);
    }
    memory_free(threads);
}

void threads_run(Threads *threads, int64_t count, Task *task, const void *context) {
    if (!threads || threads->count == 1 || count <= 1) {
        for (int64_t i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    if (!threads->in_run) {
        threads->in_run = true;
        if (threads->process != getpid())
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
    pthread_t handles[MAX_UNPOOLED_THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    int started = 0, wanted = (int)min_i64(count - 1, MAX_UNPOOLED_THREADS);
    while (started < wanted && pthread_create(&handles[started], &attributes, work_on, context) == 0)
        started++;
    pthread_attr_destroy(&attributes);
    work_on(context);
    while (started > 0)
        pthread_join(handles[--started], NULL);
}
