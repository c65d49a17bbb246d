#include "gpu/cuda/driver/device.h"

#include "gpu/cuda/backend.h"

#include <string.h>

fr_status context_enter(const CudaDevice *device, fr_error *error) {
    return CUDA(device->api, cuCtxPushCurrent, device->context);
}

void context_leave(const CudaDevice *device) {
    CUcontext left;
    device->api->cuCtxPopCurrent(&left);
}

static fr_status load_code(const CudaDevice *device, const void *code, CudaModule *module, fr_error *error) {
    const CudaApi *api = device->api;
    int fixed_bytes = 0;
    TRY(CUDA(api, cuModuleLoadData, &module->handle, code));
    TRY(CUDA(api, cuModuleGetFunction, &module->function, module->handle, GPU_ENTRY));
    TRY(CUDA(api, cuFuncGetAttribute, &fixed_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, module->function));
    /* Kernels that split a multiprocessor's memory differently cannot share it, and so cannot overlap. */
    if (chip_overlaps_launches(&device->chip))
        TRY(CUDA(api, cuFuncSetAttribute, module->function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                 CU_SHAREDMEM_CARVEOUT_MAX_SHARED));
    return CUDA(api, cuFuncSetAttribute, module->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                device->chip.shared_bytes - fixed_bytes);
}

static void unload_module(GpuDevice *gpu, void *loaded) {
    const CudaDevice *device = (CudaDevice *)gpu;
    CudaModule *module = loaded;
    fr_error ignored;
    if (module->handle && context_enter(device, &ignored) == FR_OK) {
        device->api->cuModuleUnload(module->handle);
        context_leave(device);
    }
    memory_free(module);
}

static fr_status load_module(GpuDevice *gpu, const void *bytes, size_t size, void **loaded, fr_error *error) {
    (void)size;
    const CudaDevice *device = (CudaDevice *)gpu;
    CudaModule *module = NEW(CudaModule);
    if (!module)
        return fail_memory(error);
    fr_status status = IN_CONTEXT(device, load_code(device, bytes, module, error));
    if (status == FR_OK)
        *loaded = module;
    else
        unload_module(gpu, module);
    return status;
}

static fr_status build_module(GpuDevice *gpu, const char *source, void **module, Binary *kept, fr_error *error) {
    const CudaDevice *device = (CudaDevice *)gpu;
    Binary code;
    TRY(compiler_build(device->compiler, device->chip.architecture, source, &code, error));
    fr_status status = load_module(gpu, code.bytes, code.size, module, error);
    if (status == FR_OK && kept)
        *kept = code;
    else
        memory_free(code.bytes);
    return status;
}

static const GpuDriver cuda_driver = {.prelude = cuda_prelude_cu,
                                      .build = build_module,
                                      .load = load_module,
                                      .unload = unload_module,
                                      .launch = cuda_launch,
                                      .open_stream = cuda_open_stream,
                                      .close_stream = cuda_close_stream,
                                      .allocate = cuda_allocate,
                                      .borrow = cuda_borrow,
                                      .upload = cuda_upload,
                                      .download = cuda_download,
                                      .finish = cuda_finish,
                                      .start_timer = cuda_start_timer,
                                      .stop_timer = cuda_stop_timer,
                                      .offer = cuda_offer,
                                      .runs = cuda_runs};

static fr_status describe_chip(CudaDevice *device, fr_error *error) {
    Chip *chip = &device->chip;
    int major = 0, minor = 0;
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } questions[] = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
                     {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
                     {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &chip->units},
                     {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &chip->shared_bytes},
                     {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, &chip->unit_shared_bytes},
                     {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &chip->cache_bytes}};
    for (int i = 0; i < COUNT_OF(questions); i++)
        TRY(CUDA(device->api, cuDeviceGetAttribute, questions[i].value, questions[i].attribute, device->handle));
    chip->architecture = major * 10 + minor;
    device->gpu.limits = (GpuLimits){.groups = {INT32_MAX, UINT16_MAX, UINT16_MAX},
                                     .threads = 1024,
                                     .shared_bytes = 48 * 1024,
                                     .units = chip->units,
                                     .lanes = 32,
                                     .has_f64 = true};
    Device *base = &device->gpu.base;
    base->is_real_gpu = true;
    return CUDA(device->api, cuDeviceGetName, base->description, sizeof base->description, device->handle);
}

static fr_status find_device(CudaDevice *device, int index, fr_error *error) {
    static atomic_int owner;
    TRY(cuda_api(&device->api, error));
    TRY(gpu_claim_driver("cuda", &owner, error));
    int count = 0;
    TRY(CUDA(device->api, cuDeviceGetCount, &count));
    if (index < 0 || index >= count)
        return fail(error, FR_DEVICE_UNAVAILABLE, "there is no CUDA device %d: this machine has %d", index, count);
    TRY(CUDA(device->api, cuDeviceGet, &device->handle, index));
    TRY(describe_chip(device, error));
    return compiler_open(device->api->version, device->chip.architecture, &device->compiler, error);
}

static fr_status open_device(Device *base, const DeviceOptions *options, fr_error *error) {
    CudaDevice *device = (CudaDevice *)base;
    const char *kernels = options->kernels;
    mutex_init(&device->spares.lock);
    if (kernels && strcmp(kernels, "sm_80") != 0 && strcmp(kernels, "portable") != 0)
        return fail(error, FR_INVALID_ARGUMENT, "CUDA has no kernel set '%s': choose sm_80 or portable", kernels);
    TRY(find_device(device, options->index, error));
    device->chip.has_wgmma = device->chip.architecture == CUDA_HOPPER && !kernels;
    device->chip.has_fp8 = device->chip.architecture >= 89 && !kernels;
    /* Never released: to make it again for the next plan would take a third of a second. */
    TRY(CUDA(device->api, cuDevicePrimaryCtxRetain, &device->context, device->handle));
    Label identity = label_printf("cuda %.100s sm_%d x%d driver %d nvrtc %d", device->gpu.base.description,
                                  device->chip.architecture, device->chip.units, device->api->version,
                                  compiler_version(device->compiler));
    device->gpu.driver = &cuda_driver;
    TRY(gpu_device_begin(&device->gpu, options, identity.chars, error));
    base->traits.computes_on_bytes = base->traits.pays_for_zero_points =
        chip_multiplies(&device->chip, FR_I8) && !device->gpu.portable_only;
    base->traits.has_ragged_attention = chip_multiplies(&device->chip, FR_F16) && !device->gpu.portable_only;
    base->traits.joins_convs = device->chip.has_wgmma;
    base->traits.adds_biases = base->traits.has_ragged_attention;
    base->traits.multiplies_fp8 = device->chip.has_fp8;
    return FR_OK;
}

static void close_device(Device *base) {
    CudaDevice *device = (CudaDevice *)base;
    if (device->spares.count && !gpu_is_inherited(base) && context_enter(device, &(fr_error){0}) == FR_OK) {
        (void)spares_free(device);
        context_leave(device);
    }
    mutex_destroy(&device->spares.lock);
    gpu_device_end(base);
}

const Backend cuda_backend = {.name = "cuda",
                              .device_size = sizeof(CudaDevice),
                              .sees_gpu = cuda_sees_gpu,
                              .open = open_device,
                              .close = close_device,
                              GPU_BACKEND_ENTRIES,
                              .free_bytes = cuda_free_bytes,
                              .follow = cuda_follow,
                              .mark = cuda_mark,
                              .await_mark = cuda_await_mark,
                              .record = cuda_record,
                              .patch = cuda_patch,
                              .replay = cuda_replay,
                              .forget = cuda_forget};
