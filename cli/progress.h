/* A line on a terminal that counts the seconds of a long step, and vanishes after it. */
#pragma once

#include "system.h"

typedef struct Progress {
    const char *activity;
    int seconds;
    Ticker *ticker;
} Progress;

void progress_begin(Progress *progress, const char *activity);
void progress_end(Progress *progress);
