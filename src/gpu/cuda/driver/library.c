#include "gpu/cuda/driver/library.h"

#include "base/os/file.h"
#include "base/os/mutex.h"

#include <string.h>

/* A place is a folder, or an environment variable that holds one, or with neither this library's own folder; and a
 * pattern under that. */
typedef struct Place {
    const char *folder, *variable, *pattern;
} Place;

#ifdef _WIN32
#define DRIVER "nvcuda.dll"
#define NVRTC_BUILTINS "nvrtc-builtins64_%d*.dll"

/* CUDA 13 moved its libraries a folder down. */
static const Place places[] = {{NULL, "CUDA_PATH", "bin/x64"},
                               {NULL, "CUDA_PATH", "bin"},
                               {NULL, NULL, "../nvidia/*/bin/x86_64"},
                               {NULL, NULL, "../nvidia/*/bin"},
                               {NULL, "VIRTUAL_ENV", "Lib/site-packages/nvidia/*/bin/x86_64"},
                               {NULL, "VIRTUAL_ENV", "Lib/site-packages/nvidia/*/bin"},
                               {NULL, "CONDA_PREFIX", "Library/bin"}};

static Label file_name(const char *name, int major) {
    return label_printf(strcmp(name, "nvrtc") == 0 ? "%s64_%d0_0.dll" : "%s64_%d.dll", name, major);
}
#else
#define DRIVER "libcuda.so.1"
#define NVRTC_BUILTINS "libnvrtc-builtins.so.%d.*"

static const Place places[] = {{NULL, "CUDA_HOME", "lib64"},
                               {NULL, "CUDA_PATH", "lib64"},
                               {"/usr/local/cuda", NULL, "lib64"},
                               {"/opt/cuda", NULL, "lib64"},
                               {NULL, NULL, "../nvidia/*/lib"}, /* the Python extension lies beside NVIDIA's wheels */
                               {NULL, "VIRTUAL_ENV", "lib/python3*/site-packages/nvidia/*/lib"},
                               {NULL, "CONDA_PREFIX", "lib/python3*/site-packages/nvidia/*/lib"}};

static Label file_name(const char *name, int major) {
    return label_printf("lib%s.so.%d", name, major);
}
#endif

static Library *open_in(const Place *place, const char *file) {
    Text root = {0};
    bool is_known =
        place->folder || (place->variable ? library_variable(place->variable, &root) : library_folder(places, &root));
    Label pattern = label_printf("%s/%s", place->pattern, file);
    Library *library =
        is_known ? library_open_matching(place->folder ? place->folder : root.chars, pattern.chars) : NULL;
    text_free(&root);
    return library;
}

static bool import_all(Library *library, const char *file, const Import *imports, void *table, Label *why) {
    const char *missing = library ? library_import(library, imports, table) : NULL;
    if (missing)
        *why = label_printf("%s is too old to have %s", file, missing);
    return library && !missing;
}

bool nvidia_import(const char *name, int major, const Import *imports, void *table, Label *why) {
    Label file = file_name(name, major);
    Library *library = library_open(file.chars, why);
    for (int i = 0; i < COUNT_OF(places) && !library; i++) {
        /* NVRTC opens its other half by name alone, which finds only what is loaded or on the loader's path. */
        if ((library = open_in(&places[i], file.chars)) && strcmp(name, "nvrtc") == 0)
            (void)open_in(&places[i], label_printf(NVRTC_BUILTINS, major).chars);
    }
    return import_all(library, file.chars, imports, table, why);
}

static CudaApi driver;
static fr_error driver_error;
static bool sees_gpu;

static fr_status start_driver(fr_error *error) {
#define DRIVER_IMPORT(name) IMPORT(CudaApi, name)
    static const Import imports[] = {DRIVER_FUNCTIONS(DRIVER_IMPORT){0}};
    Label why;
    sees_gpu = folder_has("/dev", "nvidiactl");
    if (!import_all(library_open(DRIVER, &why), DRIVER, imports, &driver, &why))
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
