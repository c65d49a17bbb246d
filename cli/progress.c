#include "progress.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

static void *count_seconds(void *context) {
    Progress *progress = context;
    struct timespec tick;
    clock_gettime(CLOCK_REALTIME, &tick);
    int seconds = 0;
    pthread_mutex_lock(&progress->lock);
    for (tick.tv_sec++; !progress->is_over;) {
        if (pthread_cond_timedwait(&progress->ended, &progress->lock, &tick) == 0)
            continue;
        fprintf(stderr, "\r%s... %d s", progress->activity, ++seconds);
        tick.tv_sec++;
    }
    pthread_mutex_unlock(&progress->lock);
    if (seconds)
        fputs("\r\033[K", stderr);
    return NULL;
}

void progress_begin(Progress *progress, const char *activity) {
    *progress = (Progress){.activity = activity, .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
    progress->is_shown = isatty(STDERR_FILENO) && pthread_create(&progress->thread, NULL, count_seconds, progress) == 0;
}

void progress_end(Progress *progress) {
    if (!progress->is_shown)
        return;
    pthread_mutex_lock(&progress->lock);
    progress->is_over = true;
    pthread_cond_signal(&progress->ended);
    pthread_mutex_unlock(&progress->lock);
    pthread_join(progress->thread, NULL);
}
