#include "gpu/codegen/modules.h"

#include "base/arithmetic.h"
#include "base/map.h"
#include "base/os/mutex.h"
#include "base/os/threads.h"
#include "gpu/codegen/codegen.h"
#include "gpu/codegen/sources.h"
#include "gpu/disk_cache.h"

#define MOST_BUILDERS 32
#define BUILDER_STACK_BYTES (16 << 20) /* compilers recurse deeply, and some systems give a thread only 512 KB */

struct Module {
    Mutex lock; /* held while it compiles */
    char *text; /* until it is built */
    void *handle;
    Module *next_queued;
};

struct Modules {
    Mutex lock;
    Map by_text;
    Module *queue;
    int queued;
};

Modules *modules_new(void) {
    Modules *modules = NEW(Modules);
    if (modules)
        mutex_init(&modules->lock);
    return modules;
}

static void module_free(GpuDevice *device, Module *module) {
    if (module->handle && !gpu_is_inherited(&device->base))
        device->driver->unload(device, module->handle);
    mutex_destroy(&module->lock);
    memory_free(module->text);
    memory_free(module);
}

void modules_free(GpuDevice *device) {
    Modules *modules = device->modules;
    if (!modules)
        return;
    Module *module;
    for (size_t at = 0; (module = map_next(&modules->by_text, &at));)
        module_free(device, module);
    map_free(&modules->by_text);
    mutex_destroy(&modules->lock);
    memory_free(modules);
    device->modules = NULL;
}

static Module *module_queue(GpuDevice *device, const char *text) {
    Modules *modules = device->modules;
    Module *module = NEW(Module);
    if (!module)
        return NULL;
    mutex_init(&module->lock);
    module->text = memory_copy_text(text);
    if (!module->text || !map_put_text(&modules->by_text, text, module)) {
        module_free(device, module);
        return NULL;
    }
    module->next_queued = modules->queue;
    modules->queue = module;
    modules->queued++;
    return module;
}

fr_status module_find(GpuDevice *device, const char *text, Module **module, fr_error *error) {
    mutex_lock(&device->modules->lock);
    *module = map_get_text(&device->modules->by_text, text);
    if (!*module)
        *module = module_queue(device, text);
    mutex_unlock(&device->modules->lock);
    return *module ? FR_OK : fail_memory(error);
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

static fr_status build_locked(GpuDevice *device, Module *module, fr_error *error) {
    Text source = {0};
    text_printf(&source, "%s\n%s\n%s", device->driver->prelude, gpu_dialect_h, module->text);
    void *handle = NULL;
    fr_status status = text_status(&source, error);
    if (status == FR_OK)
        status = build_source(device, source.chars, &handle, error);
    text_free(&source);
    TRY(status);
    module->handle = handle;
    memory_free(module->text);
    module->text = NULL;
    atomic_fetch_add(&device->base.compiles, 1);
    return FR_OK;
}

fr_status module_build(GpuDevice *device, Module *module, void **handle, fr_error *error) {
    mutex_lock(&module->lock);
    fr_status status = module->handle ? FR_OK : build_locked(device, module, error);
    *handle = module->handle;
    mutex_unlock(&module->lock);
    return status;
}

static Module *take_queued(Modules *modules) {
    mutex_lock(&modules->lock);
    Module *module = modules->queue;
    if (module) {
        modules->queue = module->next_queued;
        modules->queued--;
    }
    mutex_unlock(&modules->lock);
    return module;
}

static void *drain_queue(void *context) {
    GpuDevice *device = context;
    for (Module *module; (module = take_queued(device->modules));) {
        fr_error retried_by_its_user;
        void *handle;
        (void)module_build(device, module, &handle, &retried_by_its_user);
    }
    return NULL;
}

static int builder_count(GpuDevice *device) {
    mutex_lock(&device->modules->lock);
    int queued = device->modules->queued;
    mutex_unlock(&device->modules->lock);
    int threads = device->base.options.threads;
    return (int)min_i64(min_i64(queued, MOST_BUILDERS), threads ? threads : threads_available());
}

void gpu_build_queued(GpuDevice *device) {
    threads_run_each(builder_count(device), BUILDER_STACK_BYTES, drain_queue, device);
}
