#include "progress.h"

static void count_second(void *context) {
    Progress *progress = context;
    fprintf(stderr, "\r%s... %d s", progress->activity, ++progress->seconds);
}

void progress_begin(Progress *progress, const char *activity) {
    *progress = (Progress){.activity = activity};
    progress->ticker = ticker_start(count_second, progress);
}

void progress_end(Progress *progress) {
    ticker_stop(progress->ticker);
    if (progress->seconds)
        fputs("\r\033[K", stderr);
}
