/* The device, memory, streams, events and tensor maps. */
#include "driver.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(performance-no-int-to-ptr) */

CUresult refuse(const char *function, const char *condition) {
    (void)fprintf(stderr, "simulated GPU: %s needs %s\n", function, condition);
    return CUDA_ERROR_INVALID_VALUE;
}

static int setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

int architecture(void) {
    return setting("SIMULATED_ARCHITECTURE", 90);
}

int group_shared_bytes(void) {
    return 1024 * (architecture() == 90 ? 227 : architecture() == 80 ? 163 : architecture() == 75 ? 64 : 99);
}

CUresult cuInit(unsigned Flags) {
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion) {
    *driverVersion = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr) {
    *pStr = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "a simulated error";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
    return cuGetErrorName(error, pStr);
}

CUresult cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    (void)snprintf(name, (size_t)len, "Simulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    const int answers[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = architecture() / 10,
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = architecture() % 10,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = setting("SIMULATED_UNITS", 132),
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = group_shared_bytes(),
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = group_shared_bytes() + 1024,
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 50 << 20};
    *pi = answers[attrib];
    return CUDA_SUCCESS;
}

static _Thread_local int context_depth;

bool has_context(void) {
    return context_depth > 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    *pctx = (CUcontext)1;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
    REQUIRE(ctx);
    context_depth++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
    REQUIRE(has_context());
    context_depth--;
    return CUDA_SUCCESS;
}

typedef struct Block {
    struct Block *next;
    size_t size;
    _Alignas(256) unsigned char bytes[];
} Block;

static Block *blocks;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static bool is_allocated(CUdeviceptr address, size_t size) {
    pthread_mutex_lock(&blocks_lock);
    const Block *block = blocks;
    while (block && (address < (uintptr_t)block->bytes || address + size > (uintptr_t)block->bytes + block->size))
        block = block->next;
    pthread_mutex_unlock(&blocks_lock);
    return block != NULL;
}

/* New memory holds NaNs. */
CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    REQUIRE(has_context() && bytesize > 0);
    Block *block;
    if (bytesize > (size_t)8 << 30 || posix_memalign((void **)&block, _Alignof(Block), sizeof *block + bytesize) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *dptr = (uintptr_t)memset(block->bytes, 0xff, bytesize);
    pthread_mutex_lock(&blocks_lock);
    *block = (Block){blocks, bytesize};
    blocks = block;
    pthread_mutex_unlock(&blocks_lock);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
    REQUIRE(has_context() && is_allocated(dptr, 1));
    pthread_mutex_lock(&blocks_lock);
    Block **link = &blocks;
    while ((uintptr_t)(*link)->bytes != dptr)
        link = &(*link)->next;
    Block *block = *link;
    *link = block->next;
    pthread_mutex_unlock(&blocks_lock);
    free(block);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
    return cuMemAlloc((CUdeviceptr *)pp, bytesize);
}

CUresult cuMemFreeHost(void *p) {
    return cuMemFree((uintptr_t)p);
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr) {
    *(int *)data = attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? CU_MEMORYTYPE_DEVICE : 0;
    return is_allocated(ptr, 1) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream) {
    REQUIRE(has_context() && is_allocated(dstDevice, ByteCount));
    memcpy((void *)dstDevice, srcHost, ByteCount);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
    REQUIRE(has_context() && is_allocated(srcDevice, ByteCount));
    memcpy(dstHost, (void *)srcDevice, ByteCount);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream) {
    REQUIRE(has_context() && is_allocated(dstDevice, N * sizeof ui));
    for (size_t i = 0; i < N; i++)
        ((unsigned *)dstDevice)[i] = ui;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
    REQUIRE(has_context());
    *phStream = malloc(1);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream) {
    free(hStream);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream) {
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    REQUIRE(has_context());
    return CUDA_SUCCESS;
}

/* It may always say so, and callers then take their longer way. */
CUresult cuStreamQuery(CUstream hStream) {
    REQUIRE(has_context());
    return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
    REQUIRE(has_context() && hStream && hEvent);
    return CUDA_SUCCESS;
}

/* Only other libraries' work is captured, and they do not run here. */
CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* Each launch takes a microsecond. */
struct CUevent_st {
    uint64_t launches;
};

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    REQUIRE(has_context());
    *phEvent = calloc(1, sizeof **phEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
    free(hEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    hEvent->launches = launches_so_far();
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent) {
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    *milliseconds = (float)(end->launches - start->launches) / 1000;
    return CUDA_SUCCESS;
}

static CUresult begin_map(TensorMap *map, CUtensorMapDataType type, unsigned rank, void *address,
                          const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *steps) {
    _Static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap), "it must fit");
    REQUIRE(has_context() && (uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0 && rank <= 5);
    *map = (TensorMap){.address = address, .rank = rank, .rounds = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32};
    map->element_bytes = type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2 : 4;
    for (unsigned axis = 0; axis < rank; axis++) {
        REQUIRE(extents[axis] > 0 && steps[axis] >= 1 && steps[axis] <= 8);
        REQUIRE(axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] < UINT64_C(1) << 40));
        map->extents[axis] = (int32_t)extents[axis];
        map->strides[axis] = axis ? (int64_t)strides[axis - 1] : map->element_bytes;
        map->steps[axis] = (int16_t)steps[axis];
    }
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType, cuuint32_t tensorRank,
                                void *globalAddress, const cuuint64_t *globalDim, const cuuint64_t *globalStrides,
                                const cuuint32_t *boxDim, const cuuint32_t *elementStrides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion l2Promotion, CUtensorMapFloatOOBfill oobFill) {
    TensorMap *map = (TensorMap *)tensorMap;
    REQUIRE(!begin_map(map, tensorDataType, tensorRank, globalAddress, globalDim, globalStrides, elementStrides));
    REQUIRE(swizzle == CU_TENSOR_MAP_SWIZZLE_128B && boxDim[0] * map->element_bytes == 128 && boxDim[1] <= 256);
    map->box[0] = (int16_t)boxDim[0];
    map->box[1] = (int16_t)boxDim[1];
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType, cuuint32_t tensorRank,
                                 void *globalAddress, const cuuint64_t *globalDim, const cuuint64_t *globalStrides,
                                 const int *pixelBoxLowerCorner, const int *pixelBoxUpperCorner,
                                 cuuint32_t channelsPerPixel, cuuint32_t pixelsPerColumn,
                                 const cuuint32_t *elementStrides, CUtensorMapInterleave interleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion l2Promotion,
                                 CUtensorMapFloatOOBfill oobFill) {
    REQUIRE(tensorRank >= 3);
    REQUIRE(!cuTensorMapEncodeTiled(tensorMap, tensorDataType, tensorRank, globalAddress, globalDim, globalStrides,
                                    (cuuint32_t[]){channelsPerPixel, pixelsPerColumn}, elementStrides, interleave,
                                    swizzle, l2Promotion, oobFill));
    TensorMap *map = (TensorMap *)tensorMap;
    int reach = 1 << (16 / (tensorRank - 2) - 1);
    for (unsigned axis = 0; axis < tensorRank - 2; axis++) {
        int lower = pixelBoxLowerCorner[axis], upper = pixelBoxUpperCorner[axis];
        REQUIRE(lower >= -reach && lower < reach && upper >= -reach && upper < reach);
        REQUIRE(map->extents[axis + 1] + upper > lower);
        map->lower[axis] = (int16_t)lower;
        map->upper[axis] = (int16_t)upper;
    }
    return CUDA_SUCCESS;
}

/* NOLINTEND(performance-no-int-to-ptr) */

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    REQUIRE(has_context());
    *free = *total = (size_t)8 << 30;
    return CUDA_SUCCESS;
}
