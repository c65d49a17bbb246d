/* Modules, launches and graphs. */
#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct CUfunc_st {
    const SimulatedKernel *kernel; /* NULL for real machine code */
    int shared_bytes;
};

struct CUmod_st {
    struct CUfunc_st function;
};

/* Libraries stay loaded, since their decoded instructions do. */
static const SimulatedKernel *load_library(const ImageHeader *header) {
    char path[] = "/tmp/ferrule-module-XXXXXX";
    int file = mkstemp(path);
    bool is_written = write(file, header + 1, header->size) == (ssize_t)header->size;
    close(file);
    void *library = is_written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    unlink(path);
    return library ? dlsym(library, "simulated_kernel") : NULL;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    REQUIRE(has_context());
    const SimulatedKernel *kernel = ((const ImageHeader *)image)->magic == IMAGE_MAGIC ? load_library(image) : NULL;
    REQUIRE(kernel || memcmp(image, "\177ELF", 4) == 0);
    *module = malloc(sizeof **module);
    (*module)->function = (struct CUfunc_st){kernel, 48 << 10};
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod) {
    free(hmod);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    *hfunc = &hmod->function;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc) {
    *pi = 0;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
    REQUIRE(value <= group_shared_bytes());
    if (attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        hfunc->shared_bytes = value;
    return CUDA_SUCCESS;
}

static atomic_ullong launches;

uint64_t launches_so_far(void) {
    return launches;
}

static CUresult run(const CUDA_KERNEL_NODE_PARAMS *launch) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const SimulatedKernel *kernel = launch->func->kernel;
    Index groups = {launch->gridDimX, launch->gridDimY, launch->gridDimZ};
    REQUIRE(has_context() && groups.x > 0 && groups.y > 0 && groups.z > 0 && launch->blockDimX <= MOST_THREADS);
    REQUIRE(launch->sharedMemBytes <= (unsigned)launch->func->shared_bytes);
    launches++;
    if (!kernel)
        return CUDA_SUCCESS;
    REQUIRE(kernel->cluster <= LARGEST_CLUSTER && groups.x % kernel->cluster == 0);
    pthread_mutex_lock(&lock);
    bool ran = machine_launch(kernel, groups, (int)launch->blockDimX, launch->sharedMemBytes, launch->kernelParams);
    pthread_mutex_unlock(&lock);
    return ran ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams, void **extra) {
    return run(&(CUDA_KERNEL_NODE_PARAMS){.func = f,
                                          .gridDimX = config->gridDimX,
                                          .gridDimY = config->gridDimY,
                                          .gridDimZ = config->gridDimZ,
                                          .blockDimX = config->blockDimX,
                                          .sharedMemBytes = config->sharedMemBytes,
                                          .kernelParams = kernelParams});
}

struct CUgraphNode_st {
    CUDA_KERNEL_NODE_PARAMS launch;
    void *parameters[MOST_PARAMETERS];
    CUgraphNode next;
    _Alignas(64) unsigned char bytes[4096];
};

/* Its nodes run in the order in which they were added. It is its own executable form. */
struct CUgraph_st {
    CUgraphNode first, last;
    int references;
};

CUresult cuGraphCreate(CUgraph *phGraph, unsigned flags) {
    *phGraph = calloc(1, sizeof **phGraph);
    (*phGraph)->references = 1;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
    if (--hGraph->references > 0)
        return CUDA_SUCCESS;
    for (CUgraphNode node = hGraph->first, next; node; node = next) {
        next = node->next;
        free(node);
    }
    free(hGraph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_KERNEL_NODE_PARAMS *nodeParams) {
    const SimulatedKernel *kernel = nodeParams->func->kernel;
    hNode->launch = *nodeParams;
    hNode->launch.kernelParams = hNode->parameters;
    size_t used = 0;
    for (int i = 0; kernel && i < kernel->parameter_count; i++) {
        size_t size = (size_t)kernel->parameter_sizes[i], alignment = size % 64 == 0 ? 64 : 8;
        used = (used + alignment - 1) / alignment * alignment;
        REQUIRE(used + size <= sizeof hNode->bytes);
        hNode->parameters[i] = memcpy(hNode->bytes + used, nodeParams->kernelParams[i], size);
        used += size;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                              size_t numDependencies, const CUDA_KERNEL_NODE_PARAMS *nodeParams) {
    REQUIRE(has_context());
    CUgraphNode node = aligned_alloc(_Alignof(struct CUgraphNode_st), sizeof *node);
    node->next = NULL;
    *(hGraph->first ? &hGraph->last->next : &hGraph->first) = node;
    *phGraphNode = hGraph->last = node;
    return cuGraphExecKernelNodeSetParams(NULL, node, nodeParams);
}

CUresult cuGraphAddDependencies_v2(CUgraph hGraph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edgeData, size_t numDependencies) {
    REQUIRE((*from)->next == *to && (edgeData->type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT || architecture() >= 90));
    return CUDA_SUCCESS;
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                  size_t numDependencies, CUgraph childGraph) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode, CUgraph childGraph) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags) {
    hGraph->references++;
    *phGraphExec = (CUgraphExec)hGraph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
    return cuGraphDestroy((CUgraph)hGraphExec);
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
    CUresult result = CUDA_SUCCESS;
    for (CUgraphNode node = ((CUgraph)hGraphExec)->first; node && result == CUDA_SUCCESS; node = node->next)
        result = run(&node->launch);
    return result;
}
