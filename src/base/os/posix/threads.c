/* Threads and locks, and how many processors there are for them. */
#include "base/os/threads.h"

#include "base/arithmetic.h"
#include "base/os/native.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void mutex_destroy(Mutex *mutex) {
    pthread_mutex_destroy(&mutex->handle);
}

void mutex_lock(Mutex *mutex) {
    pthread_mutex_lock(&mutex->handle);
}

void mutex_unlock(Mutex *mutex) {
    pthread_mutex_unlock(&mutex->handle);
}

void run_once(Once *once, void (*function)(void)) {
    pthread_once(&once->handle, function);
}

void condition_init(Condition *condition) {
    *condition = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

void condition_destroy(Condition *condition) {
    pthread_cond_destroy(condition);
}

void condition_wait(Condition *condition, Mutex *mutex) {
    pthread_cond_wait(condition, &mutex->handle);
}

void condition_broadcast(Condition *condition) {
    pthread_cond_broadcast(condition);
}

bool thread_start(Thread *thread, size_t stack_bytes) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread->handle, &attributes, thread->main, thread->context) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void thread_join(Thread *thread) {
    pthread_join(thread->handle, NULL);
}

void thread_yield(void) {
    sched_yield();
}

#ifdef __linux__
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
#endif

int threads_available(void) {
    int64_t count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    count = within_control_groups(sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : count);
#endif
    return (int)max_i64(count, 1);
}
