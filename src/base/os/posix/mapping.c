/* Mapped files.
 *
 * Reading a page that another process has cut off the file raises SIGBUS. While any file is mapped, a handler puts
 * zeros in its place and marks it as changed, so the reader ends with an error and the process lives. A signal for any
 * other address goes to the handler that was there before. */
#include "base/os/file.h"
#include "base/os/mutex.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_MAPPINGS = 4096 };

/* A signal handler can take no lock, so the table has a fixed size and atomic entries. */
typedef struct MappedRange {
    _Atomic(unsigned char *) start; /* NULL if the entry is free */
    atomic_size_t size;
    atomic_bool is_lost;
} MappedRange;

static MappedRange ranges[MOST_MAPPINGS];
static Mutex ranges_lock = MUTEX_INITIALIZER; /* for taking and freeing entries, and the next two */
static int range_count;
static struct sigaction earlier_action;

static bool replace_with_zeros(uintptr_t address) {
    for (MappedRange *range = ranges; range < ranges + MOST_MAPPINGS; range++) {
        unsigned char *start = range->start;
        if (!start || address - (uintptr_t)start >= range->size)
            continue;
        range->is_lost = true;
        return mmap(start, range->size, PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    if (info->si_code > 0 && replace_with_zeros((uintptr_t)info->si_addr))
        return;
    if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(number, info, context);
    } else {
        sigaction(number, &earlier_action, NULL);
        raise(number);
    }
}

static bool is_handling(void) {
    struct sigaction current;
    return !sigaction(SIGBUS, NULL, &current) && current.sa_sigaction == on_bus_error;
}

static MappedRange *watch(void *start, size_t size) {
    mutex_lock(&ranges_lock);
    MappedRange *range = range_count < MOST_MAPPINGS ? ranges : NULL;
    if (range) {
        while (range->start)
            range++;
        range->size = size;
        range->is_lost = false;
        range->start = start;
        struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        if (range_count++ == 0 && !is_handling())
            sigaction(SIGBUS, &action, &earlier_action);
    }
    mutex_unlock(&ranges_lock);
    return range;
}

static void unwatch(MappedRange *range) {
    mutex_lock(&ranges_lock);
    range->start = NULL;
    if (--range_count == 0 && is_handling())
        sigaction(SIGBUS, &earlier_action, NULL);
    mutex_unlock(&ranges_lock);
}

static int64_t modified_ns(const struct stat *facts) {
#ifdef __APPLE__
    struct timespec time = facts->st_mtimespec;
#else
    struct timespec time = facts->st_mtim;
#endif
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static fr_status map_descriptor(int descriptor, const char *path, MappedFile *file, fr_error *error) {
    struct stat facts;
    if (fstat(descriptor, &facts))
        return fail_system(error, "read", path);
    if (!S_ISREG(facts.st_mode))
        return fail(error, FR_FILE_ERROR, "cannot read '%s': it is not a regular file", path);
    if ((uint64_t)facts.st_size > PTRDIFF_MAX)
        return fail(error, FR_LIMIT_EXCEEDED, "cannot read '%s': it is larger than the address space", path);
    size_t size = (size_t)facts.st_size;
    void *bytes = mmap(NULL, size ? size : 1, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED)
        return fail_system(error, "map", path);
    *file = (MappedFile){bytes, size, modified_ns(&facts), descriptor, watch(bytes, size)};
    if (file->handle)
        return FR_OK;
    munmap(bytes, size ? size : 1);
    *file = (MappedFile){0};
    return fail(error, FR_LIMIT_EXCEEDED, "cannot map '%s': %d files are mapped already", path, MOST_MAPPINGS);
}

fr_status file_map(const char *path, MappedFile *file, fr_error *error) {
    *file = (MappedFile){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* opening a FIFO must not wait */
    if (descriptor < 0)
        return fail_system(error, "open", path);
    fr_status status = map_descriptor(descriptor, path, file, error);
    if (status != FR_OK)
        close(descriptor);
    return status;
}

void file_unmap(MappedFile *file) {
    if (file->handle) {
        unwatch(file->handle);
        munmap((void *)file->bytes, file->size ? file->size : 1);
        close(file->descriptor);
    }
    *file = (MappedFile){0};
}

bool file_has_changed(const MappedFile *file) {
    struct stat facts;
    const MappedRange *range = file->handle;
    return range->is_lost || fstat(file->descriptor, &facts) || (uint64_t)facts.st_size != file->size ||
           modified_ns(&facts) != file->modified;
}

bool file_may_stay_mapped(const MappedFile *file) {
    return file->descriptor < sysconf(_SC_OPEN_MAX) / 2 && (MappedRange *)file->handle < ranges + MOST_MAPPINGS / 2;
}

void file_drop_pages(const MappedFile *file, size_t offset, size_t size) {
    size_t lead = offset % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(file->bytes + offset - lead), lead + size, MADV_DONTNEED);
}
