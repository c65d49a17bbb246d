/* A pool of threads for one caller, who works too. The threads start when they are first needed, spin between the jobs
 * of a run, and sleep between runs. A job never waits for a thread that has not joined it, so it also ends when
 * threads cannot start or, after a fork, are gone. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Threads Threads;

/* `thread` is below the pool's count, and no two tasks have the same one at the same time. */
typedef void Task(const void *context, int64_t task, int thread);

/* The processors that this process may keep busy, by its affinity mask and its control group's quota. */
int threads_available(void);

Threads *threads_new(int count);     /* the caller included; NULL if out of memory */
void threads_free(Threads *threads); /* takes NULL */

/* Returns when all `count` tasks are done. Each thread starts on a stretch of neighbouring tasks, and then helps with
 * the others'. With one thread, one task or a NULL pool, this is a plain loop. */
void threads_run(Threads *threads, int64_t count, Task *task, const void *context);

void threads_rest(Threads *threads); /* the run is over */

/* For work that blocks or needs a deep stack, such as a compiler's: calls `work_on` on the caller's thread and on up to
 * `count` - 1 new ones, and returns when all are done. */
void threads_run_each(int count, size_t stack_bytes, void *(*work_on)(void *context), void *context);
