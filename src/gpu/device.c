/* The shared part of a GPU device and of its buffers. */
#include "base/os/system.h"
#include "gpu/codegen/modules.h"
#include "gpu/disk_cache.h"
#include "gpu/ops/copy.h"

#include <string.h>

#define DISK_CACHE_BYTES (INT64_C(1) << 30) /* tuning one model writes up to about 35 MB */

fr_status gpu_device_begin(GpuDevice *device, const DeviceOptions *options, const char *identity, fr_error *error) {
    device->base.traits = (DeviceTraits){
        .runs_deconv_as_conv = true, .merges_gated_products = true, .fuses_projections = true, .narrows_caches = true};
    const GpuLimits *limits = &device->limits;
    device->generation = process_generation();
    if (limits->threads < GROUP_THREADS || limits->shared_bytes < GROUP_SHARED_BYTES)
        return fail(error, FR_DEVICE_UNAVAILABLE,
                    "%s has groups of %d threads that share %d bytes, and Ferrule's kernels need %d and %d",
                    device->base.description, limits->threads, limits->shared_bytes, GROUP_THREADS, GROUP_SHARED_BYTES);
    device->portable_only = options->kernels && strcmp(options->kernels, "portable") == 0;
    device->disk = disk_cache_open(options->cache_folder, options->cache_read_only, identity, DISK_CACHE_BYTES);
    device->modules = modules_new();
    device->copier = copier_new();
    device->sites = sites_new();
    return device->modules && device->copier && device->sites ? FR_OK : fail_memory(error);
}

void gpu_device_end(Device *base) {
    GpuDevice *device = (GpuDevice *)base;
    copier_free(device->copier);
    modules_free(device);
    disk_cache_close(device->disk);
    sites_free(device->sites);
    device->copier = NULL;
    device->disk = NULL;
    device->sites = NULL;
}

static fr_status fail_forked(const char *name, fr_error *error) {
    return fail(error, FR_DEVICE_UNAVAILABLE,
                "%s was started before this process was forked, and a GPU's driver does not survive that: fork first, "
                "or start the process anew (in Python, with multiprocessing's \"spawn\")",
                name);
}

bool gpu_is_inherited(const Device *device) {
    int generation = ((const GpuDevice *)device)->generation;
    return generation && generation != process_generation();
}

fr_status gpu_check_process(const Device *device, fr_error *error) {
    return gpu_is_inherited(device) ? fail_forked(device->backend->name, error) : FR_OK;
}

fr_status gpu_claim_driver(const char *name, atomic_int *owner, fr_error *error) {
    int first = 0, generation = process_generation();
    bool is_ours = atomic_compare_exchange_strong(owner, &first, generation) || first == generation;
    return is_ours ? FR_OK : fail_forked(name, error);
}

fr_status gpu_allocate(Device *device, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error) {
    TRY(gpu_check_process(device, error));
    return ((GpuDevice *)device)->driver->allocate(device, size, kind, buffer, error);
}

fr_status gpu_borrow(Device *device, void *handle, size_t size, Buffer **buffer, fr_error *error) {
    TRY(gpu_check_process(device, error));
    return ((GpuDevice *)device)->driver->borrow(device, handle, size, buffer, error);
}

typedef struct GpuBuffer {
    Buffer base;
    void (*free_handle)(Buffer *buffer);
} GpuBuffer;

static void destroy_buffer(Buffer *buffer) {
    GpuBuffer *self = (GpuBuffer *)buffer;
    if (self->free_handle && !gpu_is_inherited(buffer->device))
        self->free_handle(buffer);
    device_release(buffer->device);
    memory_free(self);
}

fr_status gpu_buffer_new(Device *device, void *handle, void *host, size_t size, void (*free_handle)(Buffer *buffer),
                         Buffer **buffer, fr_error *error) {
    GpuBuffer made = {{1, device, handle, host, size, destroy_buffer}, free_handle}, *self = NEW(GpuBuffer);
    if (!self) {
        if (free_handle)
            free_handle(&made.base);
        return fail_memory(error);
    }
    *self = made;
    device_retain(device);
    *buffer = &self->base;
    return FR_OK;
}
