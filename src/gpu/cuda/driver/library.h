/* NVIDIA's libraries, opened on first use and kept for the life of the process. */
#pragma once

#include "base/os/library.h"

#include <cuda.h>

/* `name` is as "nvrtc". Looks where the loader does, then in the toolkit and among NVIDIA's Python wheels. `imports`
 * ends with a NULL symbol. On failure `why` has the cause. */
bool nvidia_import(const char *name, int major, const Import *imports, void *table, Label *why);

/* The forms that every driver since CUDA 12.3 has, whichever header this is built with. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

#define DRIVER_FUNCTIONS(X)                                                                                            \
    X(cuInit)                                                                                                          \
    X(cuDriverGetVersion)                                                                                              \
    X(cuGetErrorName)                                                                                                  \
    X(cuGetErrorString)                                                                                                \
    X(cuDeviceGet)                                                                                                     \
    X(cuDeviceGetCount)                                                                                                \
    X(cuDeviceGetName)                                                                                                 \
    X(cuDeviceGetAttribute)                                                                                            \
    X(cuDevicePrimaryCtxRetain)                                                                                        \
    X(cuCtxPushCurrent)                                                                                                \
    X(cuCtxPopCurrent)                                                                                                 \
    X(cuCtxSynchronize)                                                                                                \
    X(cuModuleLoadData)                                                                                                \
    X(cuModuleUnload)                                                                                                  \
    X(cuModuleGetFunction)                                                                                             \
    X(cuFuncGetAttribute)                                                                                              \
    X(cuFuncSetAttribute)                                                                                              \
    X(cuMemAlloc)                                                                                                      \
    X(cuMemFree)                                                                                                       \
    X(cuMemGetInfo)                                                                                                    \
    X(cuMemHostAlloc)                                                                                                  \
    X(cuMemFreeHost)                                                                                                   \
    X(cuPointerGetAttribute)                                                                                           \
    X(cuMemcpyHtoDAsync)                                                                                               \
    X(cuMemcpyDtoHAsync)                                                                                               \
    X(cuMemsetD32Async)                                                                                                \
    X(cuStreamCreate)                                                                                                  \
    X(cuStreamDestroy)                                                                                                 \
    X(cuStreamSynchronize)                                                                                             \
    X(cuStreamQuery)                                                                                                   \
    X(cuStreamWaitEvent)                                                                                               \
    X(cuStreamBeginCapture)                                                                                            \
    X(cuStreamEndCapture)                                                                                              \
    X(cuEventCreate)                                                                                                   \
    X(cuEventDestroy)                                                                                                  \
    X(cuEventRecord)                                                                                                   \
    X(cuEventSynchronize)                                                                                              \
    X(cuEventElapsedTime)                                                                                              \
    X(cuLaunchKernelEx)                                                                                                \
    X(cuGraphCreate)                                                                                                   \
    X(cuGraphDestroy)                                                                                                  \
    X(cuGraphAddKernelNode)                                                                                            \
    X(cuGraphAddChildGraphNode)                                                                                        \
    X(cuGraphAddDependencies_v2)                                                                                       \
    X(cuGraphInstantiateWithFlags)                                                                                     \
    X(cuGraphExecKernelNodeSetParams)                                                                                  \
    X(cuGraphExecChildGraphNodeSetParams)                                                                              \
    X(cuGraphExecDestroy)                                                                                              \
    X(cuGraphLaunch)                                                                                                   \
    X(cuTensorMapEncodeTiled)                                                                                          \
    X(cuTensorMapEncodeIm2col)

typedef struct CudaApi {
    DRIVER_FUNCTIONS(DECLARE_FUNCTION)
    int version; /* 13000 for CUDA 13.0 */
} CudaApi;

fr_status cuda_api(const CudaApi **api, fr_error *error); /* initialised */
bool cuda_sees_gpu(void);

/* Records a failure of the call named `what`. */
fr_status cuda_status(const CudaApi *api, CUresult result, const char *what, fr_error *error);

/* `CUDA(api, cuInit, 0)` gives an fr_status, and expects `error` in scope. */
#define CUDA(api, function, ...) cuda_status(api, (api)->function(__VA_ARGS__), #function, error)
