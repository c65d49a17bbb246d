#include "base/os/system.h"

#include <pthread.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

int64_t process_id(void) {
    return getpid();
}

static int generation = 1;

static void count_fork(void) {
    generation++;
}

static void watch_forks(void) {
    (void)pthread_atfork(NULL, NULL, count_fork);
}

int process_generation(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return generation;
}

bool system_entropy(void *bytes, size_t size) {
    return getentropy(bytes, size) == 0;
}

bool system_has_arm_dot_product(void) {
#if defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__aarch64__) && defined(__APPLE__)
    return true; /* every Mac with an ARM processor */
#else
    return false;
#endif
}

const void *system_find_bytes(const void *bytes, size_t size, const void *wanted, size_t wanted_size) {
    return memmem(bytes, size, wanted, wanted_size);
}

int64_t system_memory(void) {
    int64_t pages = sysconf(_SC_PHYS_PAGES);
    return pages > 0 ? pages * sysconf(_SC_PAGESIZE) : 0;
}
