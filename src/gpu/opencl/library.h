/* The OpenCL loader, opened at run time, and the devices that it lists. */
#pragma once

#include "base/error.h"
#include "base/os/library.h"

#define CL_TARGET_OPENCL_VERSION 200 /* for shared virtual memory, where a device has it; the rest is 1.2 */
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>

/* clang-format off */
#define OPENCL_FUNCTIONS(each)                                                                                         \
    each(clGetPlatformIDs) each(clGetDeviceIDs) each(clGetDeviceInfo) each(clCreateContext)                            \
    each(clCreateCommandQueue) each(clReleaseCommandQueue) each(clFinish) each(clFlush) each(clCreateBuffer)           \
    each(clRetainMemObject) each(clReleaseMemObject) each(clGetMemObjectInfo) each(clSetMemObjectDestructorCallback)   \
    each(clEnqueueWriteBuffer) each(clEnqueueReadBuffer) each(clCreateProgramWithSource)                               \
    each(clCreateProgramWithBinary) each(clBuildProgram) each(clGetProgramInfo) each(clGetProgramBuildInfo)            \
    each(clReleaseProgram) each(clCreateKernel) each(clReleaseKernel) each(clSetKernelArg)                             \
    each(clEnqueueNDRangeKernel) each(clEnqueueMarkerWithWaitList) each(clWaitForEvents)                               \
    each(clGetEventProfilingInfo) each(clReleaseEvent) each(clGetKernelWorkGroupInfo)
/* clang-format on */
#define OPENCL_OPTIONAL_FUNCTIONS(each) each(clSVMAlloc) each(clSVMFree)

typedef struct OpenclApi {
    OPENCL_FUNCTIONS(DECLARE_FUNCTION)
    OPENCL_OPTIONAL_FUNCTIONS(DECLARE_FUNCTION)
} OpenclApi;

/* A device and its one context, which lasts as long as the process, so that all who open it can share buffers. */
typedef struct Adapter {
    const OpenclApi *api;
    cl_device_id id;
    cl_context context;
} Adapter;

fr_status opencl_adapter(int index, Adapter *adapter, fr_error *error);
bool opencl_sees_gpu(void); /* once an adapter has been asked for */

fr_status opencl_status(cl_int code, const char *function, fr_error *error);
#define OPENCL(adapter, function, ...) opencl_status((adapter)->api->function(__VA_ARGS__), #function, error)
