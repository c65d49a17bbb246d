/* The shared part of a GPU device and of its buffers. */
#include "gpu/codegen/modules.h"
#include "gpu/disk_cache.h"
#include "gpu/ops/copy.h"

#include <string.h>

#define DISK_CACHE_BYTES (INT64_C(256) << 20)

fr_status gpu_device_begin(GpuDevice *device, const DeviceOptions *options, const char *identity, fr_error *error) {
    device->base.traits =
        (DeviceTraits){.runs_deconv_as_conv = true, .merges_gated_products = true, .fuses_projections = true};
    const GpuLimits *limits = &device->limits;
    if (limits->threads < GROUP_THREADS || limits->shared_bytes < GROUP_SHARED_BYTES)
        return fail(error, FR_DEVICE_UNAVAILABLE,
                    "%s has groups of %d threads that share %d bytes, and Ferrule's kernels need %d and %d",
                    device->base.description, limits->threads, limits->shared_bytes, GROUP_THREADS, GROUP_SHARED_BYTES);
    device->portable_only = options->kernels && strcmp(options->kernels, "portable") == 0;
    device->disk = disk_cache_open(options->cache_folder, options->cache_read_only, identity, DISK_CACHE_BYTES);
    device->modules = modules_new();
    device->copier = copier_new();
    return device->modules && device->copier ? FR_OK : fail_memory(error);
}

void gpu_device_end(Device *base) {
    GpuDevice *device = (GpuDevice *)base;
    copier_free(device->copier);
    modules_free(device);
    disk_cache_close(device->disk);
    device->copier = NULL;
    device->disk = NULL;
}

typedef struct GpuBuffer {
    Buffer base;
    void (*free_handle)(Buffer *buffer);
} GpuBuffer;

static void destroy_buffer(Buffer *buffer) {
    GpuBuffer *self = (GpuBuffer *)buffer;
    if (self->free_handle)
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
