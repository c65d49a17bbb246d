/* How long work tells its caller how far it has come. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

typedef struct Progress {
    void (*report)(void *context, const char *stage, double fraction);
    void *context;
    atomic_bool is_reporting;
} Progress;

/* Takes NULL. From any thread: a report that would overlap another is dropped. */
static inline void progress_report(Progress *progress, const char *stage, double fraction) {
    if (!progress || atomic_exchange(&progress->is_reporting, true))
        return;
    progress->report(progress->context, stage, fraction < 1 ? fraction : 1);
    atomic_store(&progress->is_reporting, false);
}
