#include "gpu/cuda/driver/compiler.h"

#include "base/os/mutex.h"
#include "gpu/cuda/driver/library.h"

#include <nvrtc.h>

#define NVRTC_FUNCTIONS(X)                                                                                             \
    X(nvrtcVersion)                                                                                                    \
    X(nvrtcGetNumSupportedArchs)                                                                                       \
    X(nvrtcGetSupportedArchs)                                                                                          \
    X(nvrtcGetErrorString)                                                                                             \
    X(nvrtcCreateProgram)                                                                                              \
    X(nvrtcDestroyProgram)                                                                                             \
    X(nvrtcCompileProgram)                                                                                             \
    X(nvrtcGetProgramLogSize)                                                                                          \
    X(nvrtcGetProgramLog)                                                                                              \
    X(nvrtcGetCUBINSize)                                                                                               \
    X(nvrtcGetCUBIN)

struct Compiler {
    NVRTC_FUNCTIONS(DECLARE_FUNCTION)
    int version; /* 0 until it is loaded */
};

static bool load(Compiler *compiler, int major, Label *why) {
#define NVRTC_IMPORT(name) IMPORT(Compiler, name)
    static const Import imports[] = {NVRTC_FUNCTIONS(NVRTC_IMPORT){0}};
    int minor = 0;
    if (!compiler->version && nvidia_import("nvrtc", major, imports, compiler, why) &&
        compiler->nvrtcVersion(&major, &minor) == NVRTC_SUCCESS)
        compiler->version = major * 1000 + minor * 10;
    return compiler->version != 0;
}

static bool targets(const Compiler *compiler, int architecture) {
    int count = 0, known[256];
    if (compiler->nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count > COUNT_OF(known) ||
        compiler->nvrtcGetSupportedArchs(known) != NVRTC_SUCCESS)
        return false;
    while (count > 0 && known[count - 1] != architecture)
        count--;
    return count > 0;
}

/* The newest first. A release's code needs a driver of at least its major version. */
static const struct {
    int major, oldest_architecture;
    const char *package;
} releases[] = {{13, 75, "nvidia-cuda-nvrtc"}, {12, 50, "nvidia-cuda-nvrtc-cu12"}};

static bool try_release(int release, int architecture, const Compiler **compiler, Label *why) {
    static Compiler compilers[COUNT_OF(releases)];
    static Mutex lock = MUTEX_INITIALIZER;
    mutex_lock(&lock);
    bool is_loaded = load(&compilers[release], releases[release].major, why);
    mutex_unlock(&lock);
    *compiler = &compilers[release];
    if (is_loaded)
        *why = label_printf("NVRTC %d.%d does not know it", releases[release].major, (*compiler)->version % 1000 / 10);
    return is_loaded && targets(*compiler, architecture);
}

fr_status compiler_open(int driver_version, int architecture, const Compiler **compiler, fr_error *error) {
    Label whys[COUNT_OF(releases)];
    int best = -1;
    for (int i = 0; i < COUNT_OF(releases); i++) {
        if (driver_version < releases[i].major * 1000 || architecture < releases[i].oldest_architecture)
            continue;
        if (try_release(i, architecture, compiler, &whys[i]))
            return FR_OK;
        best = best < 0 ? i : best;
    }
    if (best < 0)
        return fail(error, FR_DEVICE_UNAVAILABLE, "this card (sm_%d) is too old for CUDA 12", architecture);
    return fail(error, FR_DEVICE_UNAVAILABLE,
                "this card (sm_%d) and driver need NVRTC %d to compile their kernels (%s); install that CUDA toolkit, "
                "or run `pip install --upgrade %s`",
                architecture, releases[best].major, whys[best].chars, releases[best].package);
}

int compiler_version(const Compiler *compiler) {
    return compiler->version;
}

static fr_status explain(const Compiler *compiler, nvrtcProgram module, nvrtcResult result, fr_error *error) {
    size_t size = 0;
    char *log = NULL;
    if (module && compiler->nvrtcGetProgramLogSize(module, &size) == NVRTC_SUCCESS)
        log = memory_zeroed(size + 1, 1);
    if (log)
        compiler->nvrtcGetProgramLog(module, log);
    fr_status status = result == NVRTC_ERROR_OUT_OF_MEMORY ? FR_OUT_OF_MEMORY : FR_DEVICE_FAILURE;
    error_format(error, status, "%s: %s", compiler->nvrtcGetErrorString(result), log ? log : "");
    memory_free(log);
    return status;
}

static nvrtcResult take_code(const Compiler *compiler, nvrtcProgram module, Binary *binary) {
    nvrtcResult result = compiler->nvrtcGetCUBINSize(module, &binary->size);
    if (result != NVRTC_SUCCESS)
        return result;
    binary->bytes = memory_zeroed(binary->size, 1);
    return binary->bytes ? compiler->nvrtcGetCUBIN(module, (char *)binary->bytes) : NVRTC_ERROR_OUT_OF_MEMORY;
}

fr_status compiler_build(const Compiler *compiler, int architecture, const char *source, Binary *binary,
                         fr_error *error) {
    /* wgmma exists only in Hopper's own target. */
    Label target = label_printf("--gpu-architecture=sm_%d%s", architecture, architecture == 90 ? "a" : "");
    const char *options[] = {target.chars,         "--std=c++17", "--device-as-default-execution-space",
                             "--disable-warnings", "--minimal",   "--no-cache"};
    /* The last two save time where they exist. NVRTC's own cache would only repeat ours. */
    int count = COUNT_OF(options) - (compiler->version < 12090) - (compiler->version < 12040);
    nvrtcProgram module = NULL;
    *binary = (Binary){0};
    nvrtcResult result = compiler->nvrtcCreateProgram(&module, source, "kernel.cu", 0, NULL, NULL);
    if (result == NVRTC_SUCCESS)
        result = compiler->nvrtcCompileProgram(module, count, options);
    if (result == NVRTC_SUCCESS)
        result = take_code(compiler, module, binary);
    fr_status status = result == NVRTC_SUCCESS ? FR_OK : explain(compiler, module, result, error);
    if (module)
        compiler->nvrtcDestroyProgram(&module);
    if (status != FR_OK) {
        memory_free(binary->bytes);
        *binary = (Binary){0};
    }
    return status;
}
