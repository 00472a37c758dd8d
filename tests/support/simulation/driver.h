// The documented CUDA driver functions that we call. Handles and device addresses are pointers.
#pragma once

#include <cstddef>

enum Status {
    kSuccess = 0,
    kInvalidValue = 1,
    kOutOfMemory = 2,
    kNotInitialized = 3,
    kInvalidDevice = 101,
    kInvalidImage = 200,
    kInvalidContext = 201,
    kInvalidHandle = 400,
    kIllegalState = 401,
    kNotFound = 500,
    kNotReady = 600,
    kLaunchFailed = 719,
    kCaptureUnsupported = 900,
    kCaptureInvalidated = 901,
};

enum PointerAttribute { kPointerContext = 1, kPointerDevice = 9 };

extern "C" {
Status cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int* status);
Status cuInit(unsigned flags);
Status cuDriverGetVersion(int* version);
Status cuDeviceGetCount(int* count);
Status cuDeviceGet(int* device, int ordinal);
Status cuDeviceGetName(char* name, int size, int device);
Status cuDeviceGetAttribute(int* value, int attribute, int device);

Status cuDevicePrimaryCtxRetain(void** context, int device);
Status cuCtxCreate(void** context);  // The other arguments vary by version, and are not read.
Status cuCtxPushCurrent(void* context);
Status cuCtxPopCurrent(void** context);
Status cuCtxGetCurrent(void** context);
Status cuCtxSetCurrent(void* context);
Status cuCtxGetDevice(int* device);
Status cuCtxSynchronize();

Status cuMemAlloc(void** address, std::size_t size);
Status cuMemFree(void* address);
Status cuMemHostAlloc(void** address, std::size_t size, unsigned flags);
Status cuMemFreeHost(void* address);
Status cuMemGetInfo(std::size_t* free, std::size_t* total);
Status cuPointerGetAttribute(void* value, int attribute, const void* address);
Status cuMemcpyHtoDAsync(void* device, const void* host, std::size_t size, void* stream);
Status cuMemcpyDtoHAsync(void* host, const void* device, std::size_t size, void* stream);
Status cuMemsetD32Async(void* device, unsigned value, std::size_t count, void* stream);

Status cuStreamCreate(void** stream, unsigned flags);
Status cuStreamDestroy(void* stream);
Status cuStreamSynchronize(void* stream);
Status cuStreamWaitEvent(void* stream, void* event, unsigned flags);
Status cuEventCreate(void** event, unsigned flags);
Status cuEventDestroy(void* event);
Status cuEventRecord(void* event, void* stream);
Status cuEventSynchronize(void* event);

Status cuLibraryLoadData(void** library, const void* code);  // No options are read.
Status cuLibraryGetKernel(void** kernel, void* library, const char* name);
Status cuKernelGetFunction(void** function, void* kernel);
Status cuLaunchKernel(void* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                      unsigned threads_x, unsigned threads_y, unsigned threads_z,
                      unsigned shared_bytes, void* stream, void** arguments, void** extra);
Status cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument);

Status cuStreamBeginCapture(void* stream, int mode);
Status cuStreamEndCapture(void* stream, void** graph);
Status cuGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long flags);
Status cuGraphLaunch(void* executable, void* stream);
Status cuGraphDestroy(void* graph);
Status cuGraphExecDestroy(void* executable);
}
