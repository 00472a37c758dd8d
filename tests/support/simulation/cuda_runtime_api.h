// The part of the CUDA runtime that the C++ pipeline calls, over the simulated driver. NVIDIA's own
// runtime cannot use that driver, because it needs entry points that are not documented.
//
// Compile the program with -rdynamic: a kernel is found by its name in the driver, which runs its
// own copy.
#pragma once

#include <dlfcn.h>

#include <cstdlib>

#include "driver.h"
#include "intrinsics.h"

using cudaError_t = Status;
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = struct CUgraphExec_st*;

constexpr cudaError_t cudaSuccess = kSuccess;
enum { cudaStreamNonBlocking, cudaEventDisableTiming, cudaStreamCaptureModeThreadLocal };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeDevice };

struct cudaPointerAttributes {
    cudaMemoryType type;
    int device;
};

struct dim3 {
    dim3(unsigned columns, unsigned rows = 1) : x(columns), y(rows) {}
    unsigned x, y;
};

template <class Handle>
void** untyped(Handle** handle) {
    return reinterpret_cast<void**>(handle);
}

// Our code ignores the status of these, since it calls them in destructors. Here it may not fail.
inline cudaError_t or_abort(Status status) {
    if (status) std::abort();
    return status;
}

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "the simulated driver refused"; }

inline cudaError_t cudaSetDevice(int device) {
    void* context = nullptr;
    cuInit(0);
    or_abort(cuDevicePrimaryCtxRetain(&context, device));
    return cuCtxSetCurrent(context);
}

inline cudaError_t cudaDeviceSynchronize() { return cuCtxSynchronize(); }
inline cudaError_t cudaMalloc(void** at, std::size_t size) { return cuMemAlloc(at, size); }
inline cudaError_t cudaMallocHost(void** at, std::size_t n) { return cuMemHostAlloc(at, n, 0); }
inline cudaError_t cudaFree(void* at) { return or_abort(cuMemFree(at)); }
inline cudaError_t cudaFreeHost(void* at) { return or_abort(cuMemFreeHost(at)); }

inline cudaError_t cudaMemsetAsync(void* at, int byte, std::size_t size, cudaStream_t stream) {
    return cuMemsetD32Async(at, 0x01010101u * byte, size / 4, stream);
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size,
                                   cudaMemcpyKind kind, cudaStream_t stream) {
    const auto copy = kind == cudaMemcpyHostToDevice ? cuMemcpyHtoDAsync : cuMemcpyDtoHAsync;
    return copy(to, from, size, stream);
}

inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* address) {
    const bool is_known = !cuPointerGetAttribute(&found->device, kPointerDevice, address);
    found->type = is_known ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
    return cudaSuccess;
}

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    return cuStreamCreate(untyped(stream), flags);
}

inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
    return cuEventCreate(untyped(event), flags);
}

inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    return cuStreamEndCapture(stream, untyped(graph));
}

inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph, int) {
    return cuGraphInstantiateWithFlags(untyped(made), graph, 0);
}

inline cudaError_t cudaStreamDestroy(void* stream) { return or_abort(cuStreamDestroy(stream)); }
inline cudaError_t cudaEventDestroy(void* event) { return or_abort(cuEventDestroy(event)); }
inline cudaError_t cudaGraphDestroy(void* graph) { return or_abort(cuGraphDestroy(graph)); }
inline cudaError_t cudaGraphExecDestroy(void* graph) { return or_abort(cuGraphExecDestroy(graph)); }

inline constexpr auto cudaStreamSynchronize = cuStreamSynchronize;
inline constexpr auto cudaStreamWaitEvent = cuStreamWaitEvent;
inline constexpr auto cudaStreamBeginCapture = cuStreamBeginCapture;
inline constexpr auto cudaEventRecord = cuEventRecord;
inline constexpr auto cudaEventSynchronize = cuEventSynchronize;
inline constexpr auto cudaGraphLaunch = cuGraphLaunch;

template <class Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters), dim3 blocks, dim3 threads,
                             void** arguments, unsigned shared_bytes, cudaStream_t stream) {
    Dl_info symbol{};
    void *library = nullptr, *function = nullptr;
    dladdr(reinterpret_cast<void*>(kernel), &symbol);
    or_abort(cuLibraryLoadData(&library, "\177ELF"));
    or_abort(cuLibraryGetKernel(&function, library, symbol.dli_sname));
    return cuLaunchKernel(function, blocks.x, blocks.y, 1, threads.x, threads.y, 1, shared_bytes,
                          stream, arguments, nullptr);
}
