// A libcuda.so.1 for tests, with two devices. It is stricter than NVIDIA's, so that a mistake that
// a real GPU would forgive on most runs fails here on every run:
//
// - Streams are lazy. Work runs only when something waits for it, and no more of it than that.
// - Fresh memory holds garbage and ends at an unreadable page. Freeing it waits for nothing.
// - A copy must lie inside live device memory and live pinned memory, when queued and when run.
// - Every handle must be alive, of the right kind and of the current context.
// - Allocating, freeing or waiting spoils this thread's capture, and cuCtxSynchronize spoils all.
// - A stream may not be destroyed while it has work that nothing has waited for.
#include "driver.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "kernels.h"

namespace {

constexpr int kDevices = 2;
constexpr std::size_t kMemoryBytes = std::size_t{4} << 30;

using Work = std::function<void()>;

struct Failure {
    Status status;
    const char* reason;
};

void require(bool condition, Status status, const char* reason) {
    if (!condition) throw Failure{status, reason};
}

// Objects behind handles.

struct Object {
    virtual ~Object() = default;
    void* context = nullptr;  // It is null for an object that belongs to no context.
};

struct Context : Object {
    int device = 0;
    void* default_stream = nullptr;
};

struct Graph : Object {
    std::vector<Work> steps;
};

struct Executable : Object {
    std::vector<Work> steps;
};

struct Stream : Object {
    struct Capture {
        std::thread::id thread = std::this_thread::get_id();
        std::vector<Work> steps;
        bool is_spoilt = false;
    };

    void enqueue(Work work) {
        if (!capture) return queue.push_back(std::move(work));
        require(!capture->is_spoilt, kCaptureInvalidated, "the capture was spoilt earlier");
        capture->steps.push_back(std::move(work));
    }

    std::size_t end() const { return finished + queue.size(); }

    void run_to(std::size_t position) {
        while (finished < position) {
            const Work work = std::move(queue.front());
            queue.pop_front();
            ++finished;
            work();
        }
    }

    void forbid_capture() {
        if (capture) capture->is_spoilt = true;
        require(!capture, kCaptureUnsupported, "this is not allowed during a capture");
    }

    std::deque<Work> queue;
    std::size_t finished = 0;
    std::optional<Capture> capture;
};

struct Event : Object {
    Work wait = [] {};  // Runs the stream on which it was last recorded, up to that point.
};

struct Library : Object {};

struct Function : Object {
    const simulation::Kernel* kernel = nullptr;
};

struct Allocation {
    std::size_t size, mapped_bytes;
    char* pages;
    bool is_pinned;
    void* context;
};

// The driver is never destroyed, since other libraries call the driver while the process exits.
struct Driver {
    std::recursive_mutex mutex;
    std::map<void*, std::shared_ptr<Object>> objects;
    std::map<const char*, Allocation> memory;
    std::uintptr_t last_handle = 0x1000;  // Handles are never reused, so a stale one is noticed.
    std::size_t used_bytes = 0;
    void* primary_contexts[kDevices] = {};
    bool is_initialized = false;
}& driver = *new Driver;

thread_local std::vector<void*> context_stack;

void* current_context() {
    require(!context_stack.empty(), kInvalidContext, "this thread has no current context");
    return context_stack.back();
}

template <class Kind>
Kind& create(void** handle, void* context) {
    const auto object = std::make_shared<Kind>();
    object->context = context;
    driver.objects[*handle = reinterpret_cast<void*>(++driver.last_handle)] = object;
    return *object;
}

template <class Kind>
std::shared_ptr<Kind> find(void* handle) {
    const auto found = driver.objects.find(handle);
    require(found != driver.objects.end(), kInvalidHandle, "a handle is not alive");
    const auto object = std::dynamic_pointer_cast<Kind>(found->second);
    require(object != nullptr, kInvalidHandle, "a handle is of the wrong kind");
    require(!object->context || object->context == current_context(), kInvalidHandle,
            "a handle belongs to another context");
    return object;
}

template <class Kind>
void destroy(void* handle) {
    find<Kind>(handle);
    driver.objects.erase(handle);
}

// 0, 1 and 2 name the default streams.
std::shared_ptr<Stream> find_stream(void* handle) {
    const bool is_default = reinterpret_cast<std::uintptr_t>(handle) <= 2;
    return find<Stream>(is_default ? find<Context>(current_context())->default_stream : handle);
}

template <class Visit>
void for_each_stream(Visit visit) {
    for (const auto& [handle, object] : decltype(driver.objects){driver.objects})
        if (const auto stream = std::dynamic_pointer_cast<Stream>(object)) visit(*stream);
}

void forbid_capture_in_this_thread() {
    for_each_stream([](Stream& stream) {
        if (stream.capture && stream.capture->thread == std::this_thread::get_id())
            stream.forbid_capture();
    });
}

void create_context(void** handle, int device) {
    require(device >= 0 && device < kDevices, kInvalidDevice, "there is no such device");
    Context& context = create<Context>(handle, nullptr);
    context.device = device;
    create<Stream>(&context.default_stream, *handle);
}

// Memory.

void allocate(void** address, std::size_t size, bool is_pinned) {
    void* context = current_context();
    forbid_capture_in_this_thread();
    require(size > 0, kInvalidValue, "the size is zero");
    require(size <= kMemoryBytes - driver.used_bytes, kOutOfMemory, "memory has run out");
    const std::size_t page = getpagesize(), padded = (size + 7) / 8 * 8;
    const std::size_t usable = (padded + page - 1) / page * page;
    char* pages = static_cast<char*>(
        mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    require(pages != MAP_FAILED, kOutOfMemory, "the host's memory has run out");
    std::memset(pages, 0x5a, usable);
    mprotect(pages + usable, page, PROT_NONE);
    *address = pages + usable - padded;
    driver.memory[pages + usable - padded] = {size, usable + page, pages, is_pinned, context};
    driver.used_bytes += size;
}

const Allocation& allocation_of(const void* address, std::size_t size) {
    const char* start = static_cast<const char*>(address);
    auto found = driver.memory.upper_bound(start);
    require(found != driver.memory.begin(), kInvalidValue, "an address is not CUDA's");
    const auto& [base, allocation] = *--found;
    require(start + size <= base + allocation.size, kInvalidValue,
            "a range is not inside a live allocation");
    return allocation;
}

void require_memory(const void* address, std::size_t size, bool is_pinned) {
    require(allocation_of(address, size).is_pinned == is_pinned, kInvalidValue,
            "host and device memory are mixed up");
}

void release(void* address, bool is_pinned) {
    current_context();
    forbid_capture_in_this_thread();
    require_memory(address, 1, is_pinned);
    const auto found = driver.memory.find(static_cast<char*>(address));
    require(found != driver.memory.end(), kInvalidValue, "an address does not start an allocation");
    munmap(found->second.pages, found->second.mapped_bytes);
    driver.used_bytes -= found->second.size;
    driver.memory.erase(found);
}

void enqueue_copy(void* to, const void* from, std::size_t size, bool to_host, void* stream) {
    const auto check = [=] {
        require_memory(to, size, to_host);
        require_memory(from, size, !to_host);
    };
    check();
    find_stream(stream)->enqueue([=] {
        check();
        std::memcpy(to, from, size);
    });
}

// Runs one call, and prints the reason that a status code alone would hide.
template <class Body>
Status serve(const char* function, Body body) {
    const std::lock_guard one_at_a_time{driver.mutex};
    try {
        require(driver.is_initialized, kNotInitialized, "cuInit has not been called");
        body();
        return kSuccess;
    } catch (const Failure& failure) {
        std::fprintf(stderr, "simulated driver: %s failed because %s.\n", function, failure.reason);
        return failure.status;
    }
}

}  // namespace

#define SERVE(...) return serve(__func__, [&] { __VA_ARGS__; })

// cuda-bindings asks for every other function through this one.
Status cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long,
                           int* status) {
    static void* const self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    *function = dlsym(self, name);
    if (status) *status = *function == nullptr;
    return kSuccess;
}

// Devices.

Status cuInit(unsigned) {
    const std::lock_guard one_at_a_time{driver.mutex};
    driver.is_initialized = true;
    return kSuccess;
}

Status cuDriverGetVersion(int* version) { SERVE(*version = 13000); }
Status cuDeviceGetCount(int* count) { SERVE(*count = kDevices); }
Status cuDeviceGet(int* device, int ordinal) { SERVE(*device = ordinal); }

Status cuDeviceGetName(char* name, int size, int) {
    SERVE(std::strncpy(name, "Simulated GPU", size));
}

Status cuDeviceGetAttribute(int* value, int attribute, int) {
    const std::map<int, int> compute_capability{{75, 8}, {76, 6}};
    SERVE({
        require(compute_capability.count(attribute), kInvalidValue, "it is not simulated");
        *value = compute_capability.at(attribute);
    });
}

// Contexts.

Status cuDevicePrimaryCtxRetain(void** context, int device) {
    SERVE({
        if (device < 0 || device >= kDevices || !driver.primary_contexts[device]) {
            create_context(context, device);
            driver.primary_contexts[device] = *context;
        }
        *context = driver.primary_contexts[device];
    });
}

Status cuCtxCreate(void** context) {
    SERVE({
        create_context(context, 0);
        context_stack.push_back(*context);
    });
}

Status cuCtxPushCurrent(void* context) {
    SERVE({
        find<Context>(context);
        context_stack.push_back(context);
    });
}

Status cuCtxPopCurrent(void** context) {
    SERVE({
        *context = current_context();
        context_stack.pop_back();
    });
}

Status cuCtxGetCurrent(void** context) {
    SERVE(*context = context_stack.empty() ? nullptr : context_stack.back());
}

Status cuCtxSetCurrent(void* context) {
    SERVE({
        if (context) find<Context>(context);
        if (!context_stack.empty()) context_stack.pop_back();
        if (context) context_stack.push_back(context);
    });
}

Status cuCtxGetDevice(int* device) { SERVE(*device = find<Context>(current_context())->device); }

Status cuCtxSynchronize() {
    SERVE({
        void* context = current_context();
        for_each_stream([=](Stream& stream) {
            if (stream.context != context) return;
            stream.forbid_capture();
            stream.run_to(stream.end());
        });
    });
}

// Memory.

Status cuMemAlloc(void** address, std::size_t size) { SERVE(allocate(address, size, false)); }
Status cuMemFree(void* address) { SERVE(release(address, false)); }
Status cuMemHostAlloc(void** at, std::size_t size, unsigned) { SERVE(allocate(at, size, true)); }
Status cuMemFreeHost(void* address) { SERVE(release(address, true)); }

Status cuMemGetInfo(std::size_t* free, std::size_t* total) {
    SERVE(*free = (*total = kMemoryBytes) - driver.used_bytes);
}

Status cuPointerGetAttribute(void* value, int attribute, const void* address) {
    SERVE({
        void* context = allocation_of(address, 1).context;
        if (attribute == kPointerContext) return void(*static_cast<void**>(value) = context);
        require(attribute == kPointerDevice, kInvalidValue, "it is not simulated");
        *static_cast<int*>(value) = find<Context>(context)->device;
    });
}

Status cuMemcpyHtoDAsync(void* device, const void* host, std::size_t size, void* stream) {
    SERVE(enqueue_copy(device, host, size, false, stream));
}

Status cuMemcpyDtoHAsync(void* host, const void* device, std::size_t size, void* stream) {
    SERVE(enqueue_copy(host, device, size, true, stream));
}

Status cuMemsetD32Async(void* device, unsigned value, std::size_t count, void* stream) {
    SERVE(find_stream(stream)->enqueue([=] {
        require_memory(device, 4 * count, false);
        std::fill_n(static_cast<unsigned*>(device), count, value);
    }));
}

// Streams and events.

Status cuStreamCreate(void** stream, unsigned) { SERVE(create<Stream>(stream, current_context())); }

Status cuStreamDestroy(void* stream) {
    SERVE({
        require(find<Stream>(stream)->queue.empty(), kNotReady, "nothing has waited for its work");
        destroy<Stream>(stream);
    });
}

Status cuStreamSynchronize(void* handle) {
    SERVE({
        const auto stream = find_stream(handle);
        stream->forbid_capture();
        forbid_capture_in_this_thread();
        stream->run_to(stream->end());
    });
}

Status cuEventCreate(void** event, unsigned) { SERVE(create<Event>(event, current_context())); }
Status cuEventDestroy(void* event) { SERVE(destroy<Event>(event)); }

Status cuEventRecord(void* event, void* handle) {
    SERVE({
        const auto stream = find_stream(handle);
        stream->forbid_capture();
        find<Event>(event)->wait = [stream, end = stream->end()] { stream->run_to(end); };
    });
}

Status cuStreamWaitEvent(void* handle, void* event, unsigned) {
    SERVE({
        const auto stream = find_stream(handle);
        stream->forbid_capture();
        stream->enqueue(find<Event>(event)->wait);
    });
}

Status cuEventSynchronize(void* event) {
    SERVE({
        forbid_capture_in_this_thread();
        Work{find<Event>(event)->wait}();
    });
}

// Kernels.

Status cuLibraryLoadData(void** library, const void* code) {
    SERVE({
        require(std::memcmp(code, "\177ELF", 4) == 0, kInvalidImage, "the code is not a cubin");
        create<Library>(library, nullptr);
    });
}

Status cuLibraryGetKernel(void** kernel, void* library, const char* name) {
    SERVE({
        find<Library>(library);
        require(simulation::find_kernel(name), kNotFound, "there is no such kernel");
        create<Function>(kernel, nullptr).kernel = simulation::find_kernel(name);
    });
}

Status cuKernelGetFunction(void** function, void* kernel) {
    SERVE({
        forbid_capture_in_this_thread();
        create<Function>(function, current_context()).kernel = find<Function>(kernel)->kernel;
    });
}

Status cuLaunchKernel(void* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                      unsigned threads_x, unsigned threads_y, unsigned threads_z,
                      unsigned shared_bytes, void* stream, void** arguments, void** extra) {
    SERVE({
        require(blocks_x && blocks_y && blocks_y <= 65535 && threads_x && threads_x <= 1024,
                kInvalidValue, "the launch is empty or too large");
        require(blocks_z == 1 && threads_y == 1 && threads_z == 1 && !shared_bytes && !extra,
                kInvalidValue, "it is not simulated");
        const simulation::Kernel& kernel = *find<Function>(function)->kernel;
        const char* given = static_cast<const char*>(arguments[0]);
        const std::vector<char> parameters(given, given + kernel.parameter_bytes);
        find_stream(stream)->enqueue([=] {
            require(run_kernel(kernel, blocks_x, blocks_y, threads_x, parameters.data()),
                    kLaunchFailed, "a block's threads did not all reach the same barrier");
        });
    });
}

Status cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
    SERVE(find_stream(stream)->enqueue([=] { function(argument); }));
}

// Graphs.

Status cuStreamBeginCapture(void* handle, int) {
    SERVE({
        const auto stream = find<Stream>(handle);
        require(!stream->capture, kIllegalState, "the stream is already capturing");
        stream->capture.emplace();
    });
}

Status cuStreamEndCapture(void* handle, void** graph) {
    SERVE({
        const auto stream = find<Stream>(handle);
        require(stream->capture.has_value(), kIllegalState, "the stream is not capturing");
        const Stream::Capture capture = *stream->capture;
        stream->capture.reset();
        *graph = nullptr;
        require(!capture.is_spoilt, kCaptureInvalidated, "the capture was spoilt");
        create<Graph>(graph, current_context()).steps = capture.steps;
    });
}

Status cuGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long) {
    SERVE(create<Executable>(executable, current_context()).steps = find<Graph>(graph)->steps);
}

Status cuGraphLaunch(void* executable, void* stream) {
    SERVE(for (const Work& step : find<Executable>(executable)->steps)
              find_stream(stream)->enqueue(step));
}

Status cuGraphDestroy(void* graph) { SERVE(destroy<Graph>(graph)); }
Status cuGraphExecDestroy(void* executable) { SERVE(destroy<Executable>(executable)); }
