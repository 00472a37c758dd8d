// Wraps CUDA's resources in objects that free themselves, and turns its errors into exceptions.
#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <memory>
#include <string>

#include "yolo_deploy.hpp"

namespace yolo_deploy::detail {

inline void check(cudaError_t status, const char* what) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // This clears the error, or the next caller would get it.
    throw Error(std::string{"CUDA could not "} + what + ": " + cudaGetErrorString(status) + ".");
}

// Makes a GPU current for a scope, and then restores the thread's own context, which may be none or
// one that the application made. Destructors use it too, so it does not throw.
class OnDevice {
public:
    explicit OnDevice(int device) noexcept {
        static const auto get_context = from_driver<int(void**)>("cuCtxGetCurrent");
        if (get_context) get_context(&before_);
        cudaSetDevice(device);
    }
    OnDevice(const OnDevice&) = delete;
    ~OnDevice() {
        static const auto set_context = from_driver<int(void*)>("cuCtxSetCurrent");
        if (set_context) set_context(before_);
    }

private:
    // The driver is not linked, so that the library still loads on a machine that has none.
    template <class Function>
    static Function* from_driver(const char* name) noexcept {
        void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
        return driver ? reinterpret_cast<Function*>(dlsym(driver, name)) : nullptr;
    }

    void* before_ = nullptr;
};

template <auto kRelease>
struct Release {
    template <class Handle>
    void operator()(Handle handle) const {
        kRelease(handle);
    }
};

using DeviceBytes = std::unique_ptr<unsigned char, Release<cudaFree>>;
using PinnedBytes = std::unique_ptr<unsigned char, Release<cudaFreeHost>>;
using Stream = std::unique_ptr<CUstream_st, Release<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Release<cudaEventDestroy>>;
using Graph = std::unique_ptr<CUgraphExec_st, Release<cudaGraphExecDestroy>>;

inline DeviceBytes allocate(std::size_t size) {
    void* address = nullptr;
    check(cudaMalloc(&address, size), "allocate GPU memory");
    return DeviceBytes{static_cast<unsigned char*>(address)};
}

inline PinnedBytes allocate_pinned(std::size_t size) {
    void* address = nullptr;
    check(cudaMallocHost(&address, size), "allocate pinned memory");
    return PinnedBytes{static_cast<unsigned char*>(address)};
}

// A buffer of pinned host memory, and one of the same size on the device.
struct MirroredBuffer {
    MirroredBuffer() = default;
    explicit MirroredBuffer(std::size_t bytes)
        : size(bytes), device(allocate(bytes)), host(allocate_pinned(bytes)) {}

    std::size_t size = 0;
    DeviceBytes device;
    PinnedBytes host;
};

// The stream never waits for the default stream, whose users could otherwise spoil a capture.
inline Stream make_stream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    return Stream{stream};
}

inline Event make_event() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    return Event{event};
}

// Returns a CUDA graph of the work that `enqueue` queues, or null if it cannot be captured.
template <class Enqueue>
Graph capture(cudaStream_t stream, Enqueue enqueue) {
    // The capture is thread-local, so that other threads may allocate meanwhile.
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "start a capture");
    bool enqueued = true;
    try {
        enqueue();
    } catch (const std::exception&) {
        enqueued = false;
    }
    cudaGraph_t recording = nullptr;
    cudaGraphExec_t graph = nullptr;
    if (cudaStreamEndCapture(stream, &recording) == cudaSuccess && enqueued &&
        cudaGraphInstantiateWithFlags(&graph, recording, 0) != cudaSuccess)
        graph = nullptr;
    if (recording) cudaGraphDestroy(recording);
    cudaGetLastError();
    return Graph{graph};
}

}  // namespace yolo_deploy::detail
