#include "base/os/disk_copy.h"

#if HAS_DISK_COPIES
#include "base/error.h"
#include "base/memory.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    MOST_OF_FREE_SPACE = 8, /* one part in so many */
    WRITE_STEP = 64 << 10   /* the system caches a file in pieces as large as its writes, and may map a piece whole */
};

struct DiskCopy {
    int descriptor; /* until it is mapped */
    size_t size;
    void *bytes;
};

/* ext4, XFS, Btrfs, F2FS, ZFS and a container's overlay. A file in memory would save none, and a server can go away. */
static bool is_local_disk(const struct statfs *facts) {
    static const uint32_t kinds[] = {0xef53, 0x58465342, 0x9123683e, 0xf2f52010, 0x2fc12fc1, 0x794c7630};
    for (int i = 0; i < COUNT_OF(kinds); i++)
        if ((uint32_t)facts->f_type == kinds[i])
            return true;
    return false;
}

/* Writing past the process's limit would end it with a signal. */
static bool has_room(int descriptor, size_t size) {
    struct statfs facts;
    struct rlimit limit;
    return !fstatfs(descriptor, &facts) && is_local_disk(&facts) &&
           size <= (uint64_t)facts.f_bavail * (uint64_t)facts.f_bsize / MOST_OF_FREE_SPACE &&
           !getrlimit(RLIMIT_FSIZE, &limit) && size <= limit.rlim_cur;
}

DiskCopy *disk_copy_begin(size_t size) {
    const char *folder = getenv("TMPDIR");
    int descriptor = open(folder && *folder ? folder : "/var/tmp", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR);
    if (descriptor < 0)
        return NULL;
    DiskCopy *copy = has_room(descriptor, size) ? NEW(DiskCopy) : NULL;
    if (copy)
        copy->descriptor = descriptor;
    else
        close(descriptor);
    return copy;
}

bool disk_copy_append(DiskCopy *copy, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written =
            write(copy->descriptor, (const char *)bytes + done, size - done < WRITE_STEP ? size - done : WRITE_STEP);
        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    copy->size += size;
    return true;
}

const void *disk_copy_map(DiskCopy *copy) {
    void *bytes = mmap(NULL, copy->size, PROT_READ, MAP_PRIVATE, copy->descriptor, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    close(copy->descriptor);
    return copy->bytes = bytes;
}

void disk_copy_free(DiskCopy *copy) {
    if (copy->bytes)
        munmap(copy->bytes, copy->size);
    else
        close(copy->descriptor);
    memory_free(copy);
}
#endif
