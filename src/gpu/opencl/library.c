#include "gpu/opencl/library.h"

#include "base/os/mutex.h"
#include "gpu/driver.h"

#define MOST_PLATFORMS 16
#define MOST_DEVICES 64

#if defined(_WIN32)
#define LOADER "OpenCL.dll"
#elif defined(__ANDROID__)
#define LOADER "libOpenCL.so"
#elif defined(__APPLE__)
#define LOADER "/System/Library/Frameworks/OpenCL.framework/OpenCL"
#else
#define LOADER "libOpenCL.so.1"
#endif

static struct {
    Mutex lock;
    bool loaded;
    OpenclApi api;
    atomic_int owner;
    atomic_bool has_gpu;
    cl_uint count;
    cl_device_id ids[MOST_DEVICES];
    cl_context contexts[MOST_DEVICES];
} driver = {.lock = MUTEX_INITIALIZER};

fr_status opencl_status(cl_int code, const char *function, fr_error *error) {
    if (code == CL_SUCCESS)
        return FR_OK;
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY || code == CL_INVALID_BUFFER_SIZE)
        return fail(error, FR_OUT_OF_MEMORY, "out of memory on the OpenCL device (%s gave error %d)", function, code);
    return fail(error, FR_DEVICE_FAILURE, "%s failed with OpenCL error %d", function, code);
}

static fr_status load_functions(fr_error *error) {
#define OPENCL_IMPORT(name) IMPORT(OpenclApi, name)
    static const Import needed[] = {OPENCL_FUNCTIONS(OPENCL_IMPORT){0}};
    static const Import optional[] = {OPENCL_OPTIONAL_FUNCTIONS(OPENCL_IMPORT){0}};
    Label why;
    Library *library = library_open(LOADER, &why);
    if (!library)
        return fail(error, FR_DEVICE_UNAVAILABLE,
                    "OpenCL is not installed: cannot open " LOADER " (Debian: ocl-icd-libopencl1 and a driver)");
    const char *missing = library_import(library, needed, &driver.api);
    if (missing)
        return fail(error, FR_DEVICE_UNAVAILABLE, LOADER " lacks %s: OpenCL 1.2 or later is needed", missing);
    (void)library_import(library, optional, &driver.api);
    return FR_OK;
}

static void list_devices(cl_device_type types) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    if (driver.api.clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < platform_count && i < MOST_PLATFORMS; i++) {
        cl_uint room = MOST_DEVICES - driver.count, found = 0;
        if (driver.api.clGetDeviceIDs(platforms[i], types, room, driver.ids + driver.count, &found) == CL_SUCCESS)
            driver.count += found < room ? found : room;
    }
}

static fr_status find_adapter(int index, Adapter *adapter, fr_error *error) {
    if (!driver.loaded) {
        TRY(load_functions(error));
        list_devices(CL_DEVICE_TYPE_GPU);
        driver.has_gpu = driver.count > 0;
        list_devices(CL_DEVICE_TYPE_ACCELERATOR);
        list_devices(CL_DEVICE_TYPE_CPU);
        driver.loaded = true;
    }
    if (driver.count == 0)
        return fail(error, FR_DEVICE_UNAVAILABLE,
                    "there is no OpenCL device: install the GPU's driver, or PoCL (Debian: pocl-opencl-icd)");
    TRY(gpu_claim_driver("opencl", &driver.owner, error));
    if (index < 0 || (cl_uint)index >= driver.count)
        return fail(error, FR_DEVICE_UNAVAILABLE, "there is no OpenCL device %d: this machine has %u", index,
                    driver.count);
    cl_int code = CL_SUCCESS;
    if (!driver.contexts[index])
        driver.contexts[index] = driver.api.clCreateContext(NULL, 1, &driver.ids[index], NULL, NULL, &code);
    *adapter = (Adapter){&driver.api, driver.ids[index], driver.contexts[index]};
    return opencl_status(code, "clCreateContext", error);
}

fr_status opencl_adapter(int index, Adapter *adapter, fr_error *error) {
    mutex_lock(&driver.lock);
    fr_status status = find_adapter(index, adapter, error);
    mutex_unlock(&driver.lock);
    return status;
}

bool opencl_sees_gpu(void) {
    return driver.has_gpu;
}
