/* A line on a terminal that counts the seconds of a long step, and vanishes after it. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef struct Progress {
    const char *activity;
    bool is_shown, is_over;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t ended;
} Progress;

void progress_begin(Progress *progress, const char *activity);
void progress_end(Progress *progress);
