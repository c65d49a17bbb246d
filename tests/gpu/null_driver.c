#include "gpu/null_driver.h"

#include <string.h>

static const char code[] = "machine code";

const GpuLimits cuda_limits = {{INT32_MAX, 65535, 65535}, 1024, 49152, .units = 132, .lanes = 32, .has_f64 = true};
/* Metal states no largest grid, so this is the narrowest that any driver has. */
const GpuLimits metal_limits = {{65535, 65535, 65535}, 1024, 32768, .units = 8, .lanes = 32};

static fr_status build(GpuDevice *device, const char *source, void **module, Binary *binary, fr_error *error) {
    if (strstr(source, "#error planted"))
        return fail(error, FR_DEVICE_FAILURE, "the compiler refused it");
    ((NullDevice *)device)->builds++;
    *module = device;
    if (binary)
        *binary = (Binary){(unsigned char *)memory_copy_text(code), sizeof code};
    return FR_OK;
}

static fr_status load(GpuDevice *device, const void *bytes, size_t size, void **module, fr_error *error) {
    if (size != sizeof code || memcmp(bytes, code, size) != 0)
        return fail(error, FR_DEVICE_FAILURE, "that is no program");
    ((NullDevice *)device)->loads++;
    *module = device;
    return FR_OK;
}

static void unload(GpuDevice *device, void *module) {
    assert_ptr_equal(module, device);
}

static fr_status launch(Stream *stream, const Launch *launch, fr_error *error) {
    NullDevice *device = (NullDevice *)stream->device;
    for (int axis = 0; axis < 3; axis++)
        if (launch->grid.groups[axis] < 1 || launch->grid.groups[axis] > device->gpu.limits.groups[axis])
            return fail(error, FR_DEVICE_FAILURE, "a grid of %s", extents_label(3, launch->grid.groups).chars);
    if (launch->threads < 1 || launch->threads > GROUP_THREADS || launch->buffer_count > GPU_MAX_BUFFERS)
        return fail(error, FR_DEVICE_FAILURE, "%d threads and %d buffers", launch->threads, launch->buffer_count);
    device->launches++;
    return FR_OK;
}

void null_device_begin(NullDevice *device, const GpuLimits *limits, const DeviceOptions *options) {
    static const GpuDriver driver = {"", build, load, unload, .launch = launch};
    fr_error error;
    *device = (NullDevice){.gpu = {.driver = &driver, .limits = *limits}};
    ASSERT_OK(gpu_device_begin(&device->gpu, options, "null", &error));
}
