// What torch's C++ asks of CUDA: each thread's device and streams, and events. Futures and the
// autograd engine use them. The streams are the fake CuPy's, so Python does the work.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace {

using namespace c10;

constexpr DeviceIndex MAX_DEVICES = 8;
thread_local DeviceIndex current_device;
thread_local StreamId current_streams[MAX_DEVICES];

struct Guard final : impl::DeviceGuardImplInterface {
    DeviceIndex count;
    StreamId (*pool_stream)(int64_t device);
    void *(*record_event)(int64_t device, StreamId stream);
    void (*wait_event)(int64_t device, StreamId stream, void *event);

    DeviceType type() const override { return kCUDA; }
    DeviceIndex deviceCount() const noexcept override { return count; }
    Device getDevice() const override { return {kCUDA, current_device}; }
    void setDevice(Device device) const override { uncheckedSetDevice(device); }
    void uncheckedSetDevice(Device device) const noexcept override {
        if (device.has_index()) current_device = device.index();
    }
    Device exchangeDevice(Device device) const override {
        Device old = getDevice();
        setDevice(device);
        return old;
    }

    Stream getStream(Device device) const override {
        if (!device.has_index()) device = getDevice();
        return Stream(Stream::UNSAFE, device, current_streams[device.index()]);
    }
    Stream getStreamFromGlobalPool(Device device, bool) const override {
        return Stream(Stream::UNSAFE, device, pool_stream(device.index()));
    }
    Stream exchangeStream(Stream stream) const override {
        Stream old = getStream(stream.device());
        current_streams[stream.device_index()] = stream.id();
        return old;
    }

    void record(void **event, const Stream &stream, DeviceIndex, EventFlag) const override {
        *event = record_event(stream.device_index(), stream.id());
    }
    void block(void *event, const Stream &stream) const override {
        wait_event(stream.device_index(), stream.id(), event);
    }
};

struct Hooks final : at::CUDAHooksInterface {
    explicit Hooks(at::CUDAHooksArgs) {}
    void init() const override {}
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return true; }
    bool hasCUDA() const override { return true; }
    bool hasPrimaryContext(DeviceIndex) const override { return true; }
    bool isPinnedPtr(const void *) const override { return true; }
    Allocator *getPinnedMemoryAllocator() const override { return GetCPUAllocator(); }
};

}  // namespace

namespace at {
C10_REGISTER_CLASS(CUDAHooksRegistry, CUDAHooks, Hooks)
}

extern "C" void install(int count, decltype(Guard::pool_stream) pool_stream,
                        decltype(Guard::record_event) record_event,
                        decltype(Guard::wait_event) wait_event) {
    auto *guard = new Guard;
    guard->count = count;
    guard->pool_stream = pool_stream;
    guard->record_event = record_event;
    guard->wait_event = wait_event;
    impl::DeviceGuardImplRegistrar(kCUDA, guard);
}

extern "C" DeviceIndex *device_of_thread() { return &current_device; }
extern "C" StreamId *streams_of_thread() { return current_streams; }
