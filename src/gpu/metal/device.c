/* Opening the system's default GPU. */
#include "gpu/metal/device.h"

#include <stdio.h>
#include <string.h>

enum {
    FAMILY_APPLE_7 = 1007,      /* the M1 and later, whose SIMD groups always have 32 threads */
    LANGUAGE_2_3 = 2 << 16 | 3, /* of macOS 11: kernels need 64-bit integers in buffers */
    MATH_SAFE = 0,
    FUNCTIONS_PRECISE = 1,
    LIKELY_CORES = 16 /* Metal does not tell, and the number only tunes how work is split */
};

extern const char metal_prelude_metal[];

/* The default language depends on the SDK that the host program was linked with, and may be as old as 1.2. Fast math
 * is the default too, and would drop NaNs and infinities. macOS 15 split its switch in two. */
static Object compile_options(const Objc *objc) {
    Object options = SEND(objc, objc->options_class, make);
    SEND(objc, options, set_language, LANGUAGE_2_3);
    if (SEND(objc, options, responds_to, objc->set_math_mode.selector)) {
        SEND(objc, options, set_math_mode, MATH_SAFE);
        SEND(objc, options, set_math_functions, FUNCTIONS_PRECISE);
    } else {
        SEND(objc, options, set_fast_math, false);
    }
    return options;
}

static void describe(MetalDevice *device) {
    const Objc *objc = device->objc;
    const char *name = SEND(objc, SEND(objc, device->handle, name), chars);
    Device *base = &device->gpu.base;
    (void)snprintf(base->description, sizeof base->description, "%s", name ? name : "Metal");
    base->is_real_gpu = true;
    device->gpu.limits = (GpuLimits){.groups = {UINT16_MAX, UINT16_MAX, UINT16_MAX},
                                     .threads = GROUP_THREADS,
                                     .shared_bytes = (int)SEND(objc, device->handle, shared_bytes),
                                     .units = LIKELY_CORES,
                                     .lanes = SEND(objc, device->handle, supports_family, FAMILY_APPLE_7) ? 32 : 1};
}

static atomic_bool found_gpu;

static bool sees_gpu(void) {
    return found_gpu;
}

static fr_status take_device(MetalDevice *device, fr_error *error) {
    const Objc *objc = device->objc;
    if (!(device->handle = objc->default_device()))
        return fail(error, FR_DEVICE_UNAVAILABLE,
                    "Metal found no GPU: a virtual machine or a remote login may have none; choose another device");
    found_gpu = true;
    describe(device);
    device->compile_options = compile_options(objc);
    device->nothing = SEND(objc, device->handle, new_buffer, VECTOR_BYTES, STORAGE_SHARED);
    if (!device->compile_options || !device->nothing)
        return fail(error, FR_OUT_OF_MEMORY, "Metal is out of memory");
    return FR_OK;
}

static fr_status open_device(Device *base, const DeviceOptions *options, fr_error *error) {
    MetalDevice *device = (MetalDevice *)base;
    if (options->kernels && strcmp(options->kernels, "portable") != 0)
        return fail(error, FR_INVALID_ARGUMENT, "Metal has no kernel set '%s', only portable", options->kernels);
    if (options->index != 0)
        return fail(error, FR_DEVICE_UNAVAILABLE, "Metal runs on the system's default GPU alone, which is metal:0");
    static atomic_int owner;
    TRY(objc_open(&device->objc, error));
    TRY(gpu_claim_driver("metal", &owner, error));
    void *pool = device->objc->push_pool();
    fr_status status = take_device(device, error);
    device->objc->pop_pool(pool);
    TRY(status);
    text_printf(&device->prelude, "#define LANES %d\n%s", device->gpu.limits.lanes, metal_prelude_metal);
    TRY(text_status(&device->prelude, error));
    /* There is no `load`, since the system keeps what Metal compiled in a cache of its own. */
    device->driver = (GpuDriver){.prelude = device->prelude.chars,
                                 .build = metal_build,
                                 .unload = metal_unload,
                                 .launch = metal_launch,
                                 .open_stream = metal_open_stream,
                                 .close_stream = metal_close_stream,
                                 .allocate = metal_allocate,
                                 .borrow = metal_borrow,
                                 .upload = metal_upload,
                                 .download = metal_download,
                                 .finish = metal_finish,
                                 .start_timer = metal_start_timer,
                                 .stop_timer = metal_stop_timer};
    device->gpu.driver = &device->driver;
    return gpu_device_begin(&device->gpu, options, "metal", error);
}

static void close_device(Device *base) {
    MetalDevice *device = metal_of(base);
    gpu_device_end(base);
    if (device->handle && !gpu_is_inherited(base)) {
        void *pool = device->objc->push_pool();
        SEND(device->objc, device->nothing, release);
        SEND(device->objc, device->compile_options, release);
        SEND(device->objc, device->handle, release);
        device->objc->pop_pool(pool);
    }
    text_free(&device->prelude);
}

const Backend metal_backend = {.name = "metal",
                               .device_size = sizeof(MetalDevice),
                               .sees_gpu = sees_gpu,
                               .open = open_device,
                               .close = close_device,
                               GPU_BACKEND_ENTRIES,
                               .end_run = metal_submit};
