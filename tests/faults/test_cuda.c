/* Faults from NVIDIA's driver, or the simulated one, put in between it and the CUDA back end. */
#include "faults/story.h"

#ifdef FERRULE_HAS_CUDA
#include "cuda/devices.h"

static CudaApi real;
static CUresult injected;
static long handles;

/* Each call that can fail: its parameters, its arguments, and how many handles it makes. */
#define FALLIBLE(X)                                                                                                    \
    X(cuMemAlloc, (CUdeviceptr * a, size_t b), (a, b), 1)                                                              \
    X(cuMemHostAlloc, (void **a, size_t b, unsigned c), (a, b, c), 1)                                                  \
    X(cuStreamCreate, (CUstream * a, unsigned b), (a, b), 1)                                                           \
    X(cuEventCreate, (CUevent * a, unsigned b), (a, b), 1)                                                             \
    X(cuGraphCreate, (CUgraph * a, unsigned b), (a, b), 1)                                                             \
    X(cuGraphInstantiateWithFlags, (CUgraphExec * a, CUgraph b, unsigned long long c), (a, b, c), 1)                   \
    X(cuMemcpyHtoDAsync, (CUdeviceptr a, const void *b, size_t c, CUstream d), (a, b, c, d), 0)                        \
    X(cuMemcpyDtoHAsync, (void *a, CUdeviceptr b, size_t c, CUstream d), (a, b, c, d), 0)                              \
    X(cuStreamSynchronize, (CUstream a), (a), 0)                                                                       \
    X(cuLaunchKernelEx, (const CUlaunchConfig *a, CUfunction b, void **c, void **d), (a, b, c, d), 0)                  \
    X(cuGraphLaunch, (CUgraphExec a, CUstream b), (a, b), 0)

#define RELEASING(X)                                                                                                   \
    X(cuMemFree, (CUdeviceptr a), (a), -1)                                                                             \
    X(cuMemFreeHost, (void *a), (a), -1)                                                                               \
    X(cuStreamDestroy, (CUstream a), (a), -1)                                                                          \
    X(cuEventDestroy, (CUevent a), (a), -1)                                                                            \
    X(cuGraphDestroy, (CUgraph a), (a), -1)                                                                            \
    X(cuGraphExecDestroy, (CUgraphExec a), (a), -1)

#define DEFINE(name, parameters, arguments, made)                                                                      \
    static CUresult faulty_##name parameters {                                                                         \
        if ((made) >= 0 && countdown_strikes())                                                                        \
            return injected;                                                                                           \
        handles += (made);                                                                                             \
        return real.name arguments;                                                                                    \
    }
FALLIBLE(DEFINE)
RELEASING(DEFINE)

static long count_handles(void) {
    return handles;
}

typedef struct Setting {
    Source *model;
    Device *device;
} Setting;

static uint64_t tell(const void *context) {
    const Setting *setting = context;
    return story_tell(setting->model, setting->device);
}

static void sweep_with(CUresult result, fr_status status) {
    static Device *device; /* kept open, so that its kernels are compiled once */
    static CudaApi faulty;
    if (!device) {
        device = open_cuda((DeviceOptions){.threads = 1});
        faulty = real = *((CudaDevice *)device)->api;
#define INSTALL(name, parameters, arguments, made) faulty.name = faulty_##name;
        FALLIBLE(INSTALL)
        RELEASING(INSTALL)
        ((CudaDevice *)device)->api = &faulty;
    }
    injected = result;
    Setting setting = {story_model(), device};
    Fault fault = {status, countdown_arm, countdown_struck, count_handles, status == FR_DEVICE_LOST};
    assert_true(sweep(result ? &fault : &heap_fault, 32, tell, &setting) > 10);
    source_release(setting.model);
}

TEST(any_host_allocation_may_fail) {
    sweep_with(CUDA_SUCCESS, FR_OK);
}

TEST(any_call_may_run_out_of_memory) {
    sweep_with(CUDA_ERROR_OUT_OF_MEMORY, FR_OUT_OF_MEMORY);
}

TEST(the_context_may_be_lost_at_any_time) {
    sweep_with(CUDA_ERROR_ILLEGAL_ADDRESS, FR_DEVICE_LOST);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_host_allocation_may_fail),
                                       cmocka_unit_test(any_call_may_run_out_of_memory),
                                       cmocka_unit_test(the_context_may_be_lost_at_any_time)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void) {
    print_message("skipped: this build leaves CUDA out\n");
    return 0;
}
#endif
