#include "gpu/programs.h"

#include "base/arithmetic.h"
#include "base/map.h"
#include "gpu/disk_cache.h"
#include "gpu/recipe.h"
#include "gpu/sources.h"

#include <pthread.h>
#include <unistd.h>

#define MOST_BUILDERS 32
#define BUILDER_STACK_BYTES (16 << 20) /* compilers recurse deeply, and some systems give a thread only 512 KB */

struct Program {
    pthread_mutex_t lock; /* held while it compiles */
    char *text;           /* until it is built */
    void *handle;
    Program *next_queued;
};

struct Programs {
    pthread_mutex_t lock;
    Map by_text;
    Program *queue;
    int queued;
};

Programs *programs_new(void) {
    Programs *programs = NEW(Programs);
    if (programs)
        pthread_mutex_init(&programs->lock, NULL);
    return programs;
}

static void program_free(GpuDevice *device, Program *program) {
    if (program->handle)
        device->driver->unload(device, program->handle);
    pthread_mutex_destroy(&program->lock);
    memory_free(program->text);
    memory_free(program);
}

void programs_free(GpuDevice *device) {
    Programs *programs = device->programs;
    if (!programs)
        return;
    Program *program;
    for (size_t at = 0; (program = map_next(&programs->by_text, &at));)
        program_free(device, program);
    map_free(&programs->by_text);
    pthread_mutex_destroy(&programs->lock);
    memory_free(programs);
    device->programs = NULL;
}

static Program *program_queue(GpuDevice *device, const char *text) {
    Programs *programs = device->programs;
    Program *program = NEW(Program);
    if (!program)
        return NULL;
    pthread_mutex_init(&program->lock, NULL);
    program->text = memory_copy_text(text);
    if (!program->text || !map_put_text(&programs->by_text, text, program)) {
        program_free(device, program);
        return NULL;
    }
    program->next_queued = programs->queue;
    programs->queue = program;
    programs->queued++;
    return program;
}

fr_status program_find(GpuDevice *device, const char *text, Program **program, fr_error *error) {
    pthread_mutex_lock(&device->programs->lock);
    *program = map_get_text(&device->programs->by_text, text);
    if (!*program)
        *program = program_queue(device, text);
    pthread_mutex_unlock(&device->programs->lock);
    return *program ? FR_OK : fail_memory(error);
}

static bool load_cached(GpuDevice *device, DiskCache *disk, const char *source, void **handle) {
    Binary binary;
    if (!disk_cache_get(disk, source, &binary))
        return false;
    fr_error ignored;
    bool loaded = device->driver->load(device, binary.bytes, binary.size, handle, &ignored) == FR_OK;
    memory_free(binary.bytes);
    return loaded;
}

static fr_status build_source(GpuDevice *device, const char *source, void **handle, fr_error *error) {
    DiskCache *disk = device->driver->load ? device->disk : NULL;
    if (load_cached(device, disk, source, handle))
        return FR_OK;
    Binary binary = {0};
    fr_status status = device->driver->build(device, source, handle, disk ? &binary : NULL, error);
    if (status == FR_OK && binary.bytes)
        disk_cache_put(disk, source, binary.bytes, binary.size);
    memory_free(binary.bytes);
    return status;
}

static fr_status build_locked(GpuDevice *device, Program *program, fr_error *error) {
    Text source = {0};
    text_printf(&source, "%s\n%s\n%s", device->driver->prelude, gpu_dialect_h, program->text);
    void *handle = NULL;
    fr_status status = text_status(&source, error);
    if (status == FR_OK)
        status = build_source(device, source.chars, &handle, error);
    text_free(&source);
    TRY(status);
    program->handle = handle;
    memory_free(program->text);
    program->text = NULL;
    atomic_fetch_add(&device->base.compiles, 1);
    return FR_OK;
}

fr_status program_build(GpuDevice *device, Program *program, void **handle, fr_error *error) {
    pthread_mutex_lock(&program->lock);
    fr_status status = program->handle ? FR_OK : build_locked(device, program, error);
    *handle = program->handle;
    pthread_mutex_unlock(&program->lock);
    return status;
}

static Program *take_queued(Programs *programs) {
    pthread_mutex_lock(&programs->lock);
    Program *program = programs->queue;
    if (program) {
        programs->queue = program->next_queued;
        programs->queued--;
    }
    pthread_mutex_unlock(&programs->lock);
    return program;
}

static void *drain_queue(void *context) {
    GpuDevice *device = context;
    for (Program *program; (program = take_queued(device->programs));) {
        fr_error retried_by_its_user;
        void *handle;
        (void)program_build(device, program, &handle, &retried_by_its_user);
    }
    return NULL;
}

static int builder_count(GpuDevice *device) {
    pthread_mutex_lock(&device->programs->lock);
    int queued = device->programs->queued;
    pthread_mutex_unlock(&device->programs->lock);
    int threads = device->base.options.threads;
    return (int)min_i64(min_i64(queued, MOST_BUILDERS), threads ? threads : sysconf(_SC_NPROCESSORS_ONLN));
}

void gpu_build_queued(GpuDevice *device) {
    pthread_t helpers[MOST_BUILDERS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, BUILDER_STACK_BYTES);
    int started = 0, wanted = builder_count(device) - 1;
    while (started < wanted && pthread_create(&helpers[started], &attributes, drain_queue, device) == 0)
        started++;
    pthread_attr_destroy(&attributes);
    drain_queue(device);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
}
