#include "gpu/cuda/driver/library.h"

#include "base/os/mutex.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NVRTC opens its other half by name alone, which finds only what is loaded or on the loader's path. */
static void open_companion(const char *path) {
    char pattern[PATH_MAX];
    const char *file = strrchr(path, '/') + 1;
    if (strncmp(file, "libnvrtc.", 9) != 0)
        return;
    (void)snprintf(pattern, sizeof pattern, "%.*slibnvrtc-builtins.so.*", (int)(file - path), path);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) == 0)
        (void)dlopen(found.gl_pathv[0], RTLD_NOW | RTLD_LOCAL);
    globfree(&found);
}

static void *open_matching(const char *root, const char *folder, const char *file) {
    char pattern[PATH_MAX];
    if (!root || root[0] != '/' || snprintf(pattern, sizeof pattern, "%s/%s/%s", root, folder, file) >= PATH_MAX)
        return NULL;
    glob_t found;
    void *handle = NULL;
    if (glob(pattern, 0, NULL, &found) == 0)
        handle = dlopen(found.gl_pathv[0], RTLD_NOW | RTLD_LOCAL);
    if (handle)
        open_companion(found.gl_pathv[0]);
    globfree(&found);
    return handle;
}

/* The folder above the one that holds this code: site-packages, when this is the Python extension. */
static const char *own_packages(char *path) {
    Dl_info info;
    if (!dladdr((const void *)&library_open, &info) || !realpath(info.dli_fname, path))
        return NULL;
    for (int level = 0; level < 2 && strrchr(path, '/'); level++)
        *strrchr(path, '/') = '\0';
    return path;
}

static void *open_installed(const char *file) {
    const char *toolkits[] = {secure_getenv("CUDA_HOME"), secure_getenv("CUDA_PATH"), "/usr/local/cuda", "/opt/cuda"};
    void *handle = NULL;
    for (int i = 0; i < COUNT_OF(toolkits) && !handle; i++)
        handle = open_matching(toolkits[i], "lib64", file);

    char packages[PATH_MAX];
    if (!handle)
        handle = open_matching(own_packages(packages), "nvidia/*/lib", file);
    const char *environments[] = {secure_getenv("VIRTUAL_ENV"), secure_getenv("CONDA_PREFIX")};
    for (int i = 0; i < COUNT_OF(environments) && !handle; i++)
        handle = open_matching(environments[i], "lib/python3*/site-packages/nvidia/*/lib", file);
    return handle;
}

bool library_open(const char *file, const Import *imports, void *table, Label *why) {
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        *why = label_printf("%s", dlerror());
        handle = open_installed(file);
    }
    for (const Import *import = imports; handle && import->symbol; import++) {
        void *address = dlsym(handle, import->symbol);
        if (!address) {
            *why = label_printf("%s is too old to have %s", file, import->symbol);
            return false;
        }
        memcpy((char *)table + import->offset, (const void *)&address, sizeof address);
    }
    return handle != NULL;
}

static CudaApi driver;
static fr_error driver_error;

static fr_status start_driver(fr_error *error) {
#define DRIVER_IMPORT(name) IMPORT(CudaApi, name)
    static const Import imports[] = {DRIVER_FUNCTIONS(DRIVER_IMPORT){0}};
    Label why;
    if (!library_open("libcuda.so.1", imports, &driver, &why))
        return fail(error, FR_DEVICE_UNAVAILABLE,
                    "cannot load NVIDIA's driver (%s); install one for CUDA 12.3 or later, or choose another device",
                    why.chars);
    if (CUDA(&driver, cuInit, 0) != FR_OK || CUDA(&driver, cuDriverGetVersion, &driver.version) != FR_OK) {
        error->status = FR_DEVICE_UNAVAILABLE;
        return error_context(error, "NVIDIA's driver did not start");
    }
    return FR_OK;
}

static void start_driver_once(void) {
    (void)start_driver(&driver_error);
}

fr_status cuda_api(const CudaApi **api, fr_error *error) {
    static Once once = ONCE_INITIALIZER;
    run_once(&once, start_driver_once);
    *api = &driver;
    if (driver_error.status != FR_OK)
        *error = driver_error;
    return driver_error.status;
}

/* After one of these, every call on the context fails until the process ends. */
static bool is_sticky(CUresult result) {
    static const CUresult sticky[] = {
        CUDA_ERROR_ILLEGAL_ADDRESS,       CUDA_ERROR_LAUNCH_TIMEOUT,       CUDA_ERROR_ASSERT,
        CUDA_ERROR_ILLEGAL_INSTRUCTION,   CUDA_ERROR_HARDWARE_STACK_ERROR, CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC,           CUDA_ERROR_LAUNCH_FAILED,
        CUDA_ERROR_ECC_UNCORRECTABLE,     CUDA_ERROR_NVLINK_UNCORRECTABLE, CUDA_ERROR_CONTEXT_IS_DESTROYED,
        CUDA_ERROR_DEINITIALIZED};
    for (int i = 0; i < COUNT_OF(sticky); i++)
        if (result == sticky[i])
            return true;
    return false;
}

fr_status cuda_status(const CudaApi *api, CUresult result, const char *what, fr_error *error) {
    if (result == CUDA_SUCCESS)
        return FR_OK;
    const char *name = NULL, *meaning = NULL;
    if (api->cuGetErrorName(result, &name) != CUDA_SUCCESS || api->cuGetErrorString(result, &meaning) != CUDA_SUCCESS)
        return fail(error, FR_DEVICE_FAILURE, "%s: CUDA error %d", what, (int)result);
    if (is_sticky(result))
        return fail(error, FR_DEVICE_LOST, "%s: %s (%s); this process cannot use the GPU again", what, meaning, name);
    fr_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? FR_OUT_OF_MEMORY : FR_DEVICE_FAILURE;
    return fail(error, status, "%s: %s (%s)", what, meaning, name);
}
