/* Compiling source into a pipeline. The shared layer keeps each for the life of the device. */
#include "gpu/metal/device.h"

static fr_status compile_function(const MetalDevice *device, const char *source, Object *function, fr_error *error) {
    const Objc *objc = device->objc;
    Object cause = NULL, text = SEND(objc, objc->string_class, string, source);
    Object name = SEND(objc, objc->string_class, string, GPU_ENTRY);
    if (!text || !name)
        return fail_memory(error);
    Object library = SEND(objc, device->handle, new_library, text, device->compile_options, &cause);
    *function = SEND(objc, library, new_function, name);
    SEND(objc, library, release);
    return *function ? FR_OK : objc_fail(objc, cause, "Metal could not compile a kernel", error);
}

static fr_status make_pipeline(const MetalDevice *device, const char *source, MetalModule *module, fr_error *error) {
    const Objc *objc = device->objc;
    Object function, cause = NULL;
    TRY(compile_function(device, source, &function, error));
    module->pipeline = SEND(objc, device->handle, new_pipeline, function, &cause);
    SEND(objc, function, release);
    if (!module->pipeline)
        return objc_fail(objc, cause, "Metal could not make a kernel's pipeline", error);
    module->most_threads = (int)SEND(objc, module->pipeline, most_threads);
    int lanes = (int)SEND(objc, module->pipeline, lanes), expected = device->gpu.limits.lanes;
    if (expected > 1 && lanes != expected)
        return fail(error, FR_DEVICE_FAILURE, "Metal's SIMD groups have %d threads, not %d", lanes, expected);
    return FR_OK;
}

void metal_unload(GpuDevice *device, void *module) {
    const Objc *objc = metal_of(&device->base)->objc;
    void *pool = objc->push_pool();
    SEND(objc, ((MetalModule *)module)->pipeline, release);
    objc->pop_pool(pool);
    memory_free(module);
}

fr_status metal_build(GpuDevice *device, const char *source, void **module, Binary *binary, fr_error *error) {
    (void)binary;
    const MetalDevice *metal = metal_of(&device->base);
    MetalModule *made = NEW(MetalModule);
    if (!made)
        return fail_memory(error);
    void *pool = metal->objc->push_pool();
    fr_status status = make_pipeline(metal, source, made, error);
    metal->objc->pop_pool(pool);
    if (status == FR_OK)
        *module = made;
    else
        metal_unload(device, made);
    return status;
}
