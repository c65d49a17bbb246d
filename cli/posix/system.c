#include "../system.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <libgen.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

void system_begin(void) {}

double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

bool is_same_file(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

bool is_special_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && !S_ISREG(facts.st_mode);
}

/* Where the system can, the file has no name until it is whole, so a killed command leaves nothing behind. */
static fr_status write_beside(const char *temporary, FileWriter write, const void *context, fr_error *error) {
#ifdef O_TMPFILE
    char *copy = format_text("%s", temporary);
    int file = access("/proc/self/fd", X_OK) == 0 ? open(dirname(copy), O_TMPFILE | O_WRONLY, 0666) : -1;
    free(copy);
    if (file >= 0) {
        char *unnamed = format_text("/proc/self/fd/%d", file);
        fr_status status = write(unnamed, context, error);
        if (status == FR_OK && linkat(AT_FDCWD, unnamed, AT_FDCWD, temporary, AT_SYMLINK_FOLLOW) != 0)
            status = write(temporary, context, error);
        free(unnamed);
        (void)close(file);
        return status;
    }
#endif
    return write(temporary, context, error);
}

fr_status write_whole_file(const char *path, FileWriter write, const void *context, fr_error *error) {
    struct stat existing;
    bool exists = lstat(path, &existing) == 0;
    bool is_special = exists && !S_ISREG(existing.st_mode); /* a rename would replace it */
    char *temporary = is_special ? NULL : format_text("%s.%ld.part", path, (long)getpid());
    fr_status status = temporary ? write_beside(temporary, write, context, error) : write(path, context, error);
    if (temporary && exists)
        (void)chmod(temporary, existing.st_mode & 0777);
    if (temporary && status == FR_OK && rename(temporary, path) != 0)
        status = fail(error, FR_FILE_ERROR, "%s", strerror(errno));
    if (temporary && status != FR_OK)
        unlink(temporary);
    free(temporary);
    return status == FR_OK ? FR_OK : fail(error, status, "cannot write %s: %s", path, error->message);
}

bool decode_text(const unsigned char *from, size_t size, bool is_utf16, Bytes *to) {
    iconv_t converter = iconv_open("UTF-8", is_utf16 ? "UTF-16" : "UTF-8");
    if (converter == (iconv_t)-1)
        return false;
    char *source = (char *)from, *end = (char *)to->at;
    bool is_text = iconv(converter, &source, &size, &end, &(size_t){2 * size}) != (size_t)-1;
    iconv_close(converter);
    to->size = (size_t)(end - (char *)to->at);
    return is_text;
}

void *open_library(const char *name) {
    return dlopen(name, RTLD_NOW);
}

void *find_function(void *library, const char *name) {
    return dlsym(library, name);
}

struct Ticker {
    void (*tick)(void *context);
    void *context;
    bool is_over;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t ended;
};

static void *keep_ticking(void *started) {
    Ticker *ticker = started;
    struct timespec next;
    clock_gettime(CLOCK_REALTIME, &next);
    pthread_mutex_lock(&ticker->lock);
    for (next.tv_sec++; !ticker->is_over;) {
        if (pthread_cond_timedwait(&ticker->ended, &ticker->lock, &next) == 0)
            continue;
        ticker->tick(ticker->context);
        next.tv_sec++;
    }
    pthread_mutex_unlock(&ticker->lock);
    return NULL;
}

Ticker *ticker_start(void (*tick)(void *context), void *context) {
    if (!isatty(STDERR_FILENO))
        return NULL;
    Ticker *ticker = allocate(1, sizeof *ticker);
    *ticker = (Ticker){tick, context, .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
    if (pthread_create(&ticker->thread, NULL, keep_ticking, ticker) == 0)
        return ticker;
    free(ticker);
    return NULL;
}

void ticker_stop(Ticker *ticker) {
    if (!ticker)
        return;
    pthread_mutex_lock(&ticker->lock);
    ticker->is_over = true;
    pthread_cond_signal(&ticker->ended);
    pthread_mutex_unlock(&ticker->lock);
    pthread_join(ticker->thread, NULL);
    free(ticker);
}
