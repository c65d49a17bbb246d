#include "api/parts.h"

#include <string.h>

#ifdef FERRULE_HAS_CPU
#include "cpu/cpu.h"
#define CPU_BACKEND (&cpu_backend)
#else
#define CPU_BACKEND NULL
#endif

#ifdef FERRULE_HAS_CUDA
extern const Backend cuda_backend;
#define CUDA_BACKEND (&cuda_backend)
#else
#define CUDA_BACKEND NULL
#endif

#ifdef FERRULE_HAS_METAL
extern const Backend metal_backend;
#define METAL_BACKEND (&metal_backend)
#else
#define METAL_BACKEND NULL
#endif

#ifdef FERRULE_HAS_OPENCL
extern const Backend opencl_backend;
#define OPENCL_BACKEND (&opencl_backend)
#else
#define OPENCL_BACKEND NULL
#endif

const BackendEntry all_backends[] = {
    {"cuda", CUDA_BACKEND, "the CUDA headers (a toolkit, or NVIDIA's wheels, which ./dev build installs)", "nvidiactl"},
    {"metal", METAL_BACKEND, "macOS", NULL},
    {"opencl", OPENCL_BACKEND, "the OpenCL headers (Debian: opencl-headers)", NULL},
    {"cpu", CPU_BACKEND, "the option FERRULE_CPU", NULL},
    {"reference", &reference_backend, NULL, NULL},
    {NULL, NULL, NULL, NULL},
};

bool backend_is_built(const char *name) {
    for (const BackendEntry *entry = all_backends; entry->name; entry++)
        if (strcmp(entry->name, name) == 0)
            return entry->backend != NULL;
    return false;
}

extern const Format onnx_format, tensorflow_format, tflite_format, nnef_format, gguf_format, safetensors_format;

/* Those with a magic number come before the protocol buffers, which have none. */
const Format *const all_formats[] = {
#ifdef FERRULE_HAS_GGUF
    &gguf_format,
#endif
#ifdef FERRULE_HAS_SAFETENSORS
    &safetensors_format,
#endif
#ifdef FERRULE_HAS_TFLITE
    &tflite_format,
#endif
#ifdef FERRULE_HAS_NNEF
    &nnef_format,
#endif
#ifdef FERRULE_HAS_ONNX
    &onnx_format,
#endif
#ifdef FERRULE_HAS_TENSORFLOW
    &tensorflow_format,
#endif
    NULL,
};

const char *fr_version(void) {
    return FERRULE_VERSION;
}
