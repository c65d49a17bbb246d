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
    if (!compiler->version && library_open(label_printf("libnvrtc.so.%d", major).chars, imports, compiler, why) &&
        compiler->nvrtcVersion(&major, &minor) == NVRTC_SUCCESS)
        compiler->version = major * 1000 + minor * 10;
    return compiler->version != 0;
}

fr_status compiler_open(int driver_version, const Compiler **compiler, fr_error *error) {
    static Compiler twelve, thirteen;
    static Mutex lock = MUTEX_INITIALIZER;
    bool takes_thirteen = driver_version >= 13000;
    Label why = {0}, why_older = {0};
    mutex_lock(&lock);
    *compiler = takes_thirteen && load(&thirteen, 13, &why)             ? &thirteen
                : load(&twelve, 12, takes_thirteen ? &why_older : &why) ? &twelve
                                                                        : NULL;
    mutex_unlock(&lock);
    if (!*compiler)
        return fail(error, FR_DEVICE_UNAVAILABLE,
                    "cannot load NVRTC, which compiles the GPU's kernels (%s); install the CUDA toolkit, or run "
                    "`pip install %s`",
                    why.chars, takes_thirteen ? "nvidia-cuda-nvrtc" : "nvidia-cuda-nvrtc-cu12");
    return FR_OK;
}

int compiler_version(const Compiler *compiler) {
    return compiler->version;
}

bool compiler_targets(const Compiler *compiler, int architecture) {
    int count = 0, known[256];
    if (compiler->nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count > COUNT_OF(known) ||
        compiler->nvrtcGetSupportedArchs(known) != NVRTC_SUCCESS)
        return false;
    while (count > 0 && known[count - 1] != architecture)
        count--;
    return count > 0;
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
