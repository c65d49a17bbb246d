#include "gpu/cuda/driver/library.h"

#include "base/os/file.h"
#include "base/os/mutex.h"

#include <string.h>

static Library *open_under(const char *root, const char *folder, const char *file) {
    Library *library = library_open_matching(root, label_printf("%s/%s", folder, file).chars);
    /* NVRTC opens its other half by name alone, which finds only what is loaded or on the loader's path. */
    if (library && strncmp(file, "libnvrtc.", 9) == 0)
        (void)library_open_matching(root, label_printf("%s/libnvrtc-builtins.%s.*", folder, file + 9).chars);
    return library;
}

static Library *open_installed(const char *file) {
    const char *toolkits[] = {library_variable("CUDA_HOME"), library_variable("CUDA_PATH"), "/usr/local/cuda",
                              "/opt/cuda"};
    Library *library = NULL;
    for (int i = 0; i < COUNT_OF(toolkits) && !library; i++)
        library = open_under(toolkits[i], "lib64", file);

    Text package = {0}; /* which lies beside NVIDIA's wheels, when this is the Python extension */
    if (!library && library_folder((const void *)&nvidia_import, &package))
        library = open_under(package.chars, "../nvidia/*/lib", file);
    text_free(&package);
    const char *environments[] = {library_variable("VIRTUAL_ENV"), library_variable("CONDA_PREFIX")};
    for (int i = 0; i < COUNT_OF(environments) && !library; i++)
        library = open_under(environments[i], "lib/python3*/site-packages/nvidia/*/lib", file);
    return library;
}

bool nvidia_import(const char *file, const Import *imports, void *table, Label *why) {
    Library *library = library_open(file, why);
    if (!library && !(library = open_installed(file)))
        return false;
    const char *missing = library_import(library, imports, table);
    if (missing)
        *why = label_printf("%s is too old to have %s", file, missing);
    return !missing;
}

static CudaApi driver;
static fr_error driver_error;
static bool sees_gpu;

static fr_status start_driver(fr_error *error) {
#define DRIVER_IMPORT(name) IMPORT(CudaApi, name)
    static const Import imports[] = {DRIVER_FUNCTIONS(DRIVER_IMPORT){0}};
    Label why;
    sees_gpu = folder_has("/dev", "nvidiactl");
    if (!nvidia_import("libcuda.so.1", imports, &driver, &why))
        return fail(error, FR_DEVICE_UNAVAILABLE,
                    "cannot load NVIDIA's driver (%s); install one for CUDA 12.3 or later, or choose another device",
                    why.chars);
    CUresult started = driver.cuInit(0);
    /* There is no device also when CUDA_VISIBLE_DEVICES hides them all. */
    sees_gpu = started == CUDA_SUCCESS || (sees_gpu && started != CUDA_ERROR_NO_DEVICE);
    if (cuda_status(&driver, started, "cuInit", error) != FR_OK ||
        CUDA(&driver, cuDriverGetVersion, &driver.version) != FR_OK) {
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

bool cuda_sees_gpu(void) {
    const CudaApi *api;
    fr_error ignored;
    (void)cuda_api(&api, &ignored);
    return sees_gpu;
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
