// The part of CANN's runtime whose answers torch_npu reads. Device memory is host memory, and every
// stream has always finished. No operator computes anything: mock_values.py fills the results in.
#include <acl/acl.h>
#include <acl/acl_op_compiler.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <vector>

// What torch_npu did during one operator. mock_values.py has the same structure.
struct Watch {
  int64_t is_on;       // while it is, device memory is left alone and reads as zeros
  int64_t reads;       // of a result's values or shape
  int64_t most_bytes;  // in one copy to the host
  int64_t compiled;    // operators that went through CANN's operator compiler, not aclnn
};

extern "C" void model_fail(const char* reason);  // in ascend_model/acl.cpp

namespace {
constexpr size_t kMemory = size_t{32} << 30;
constexpr int64_t kCores = 40;
using Clock = std::chrono::steady_clock;
using Shape = std::vector<int64_t>;

thread_local Watch watch;
thread_local int32_t current = -1;

uint32_t devices() {
  const char* count = std::getenv("MOCK_CANN_DEVICES");
  return count ? std::atoi(count) : 1;
}

template <class T, class Value>
aclError answer(T* place, Value value) {
  *place = value;
  return ACL_SUCCESS;
}

aclError new_stream(aclrtStream* stream) { return answer(stream, new char); }
aclError new_event(aclrtEvent* event) { return answer(event, new Clock::time_point); }

aclError allocate(void** memory, size_t size) {
  if (size > kMemory || posix_memalign(memory, 512, size)) return ACL_ERROR_RT_MEMORY_ALLOCATION;
  return ACL_SUCCESS;
}

aclError release(void* memory) {
  std::free(memory);
  return ACL_SUCCESS;
}

aclError copy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind) {
  if (size > room) return ACL_ERROR_INVALID_PARAM;
  if (!watch.is_on) {
    std::memmove(to, from, size);
  } else if (kind == ACL_MEMCPY_DEVICE_TO_HOST) {
    std::memset(to, 0, size);
    watch.reads++;
    watch.most_bytes = std::max<int64_t>(watch.most_bytes, size);
  }
  return ACL_SUCCESS;
}
}  // namespace

extern "C" {
Watch* mock_watch() { return &watch; }

// Every aclnn operator is an alias of this, so one that nobody will fill in fails.
aclError mock_launch() {
  if (watch.is_on) return ACL_SUCCESS;
  model_fail("the mock CANN computes only dense operators that pass through torch's dispatcher");
  return ACL_ERROR_RT_FAILURE;
}

aclError mock_compile_and_launch() {
  watch.compiled++;
  return mock_launch();
}

// Devices.
const char* aclrtGetSocName() { return "Ascend910B4"; }
aclError aclrtGetDeviceCount(uint32_t* count) { return answer(count, devices()); }
aclError aclrtSetDevice(int32_t device) {
  return uint32_t(device) < devices() ? answer(&current, device) : ACL_ERROR_RT_INVALID_DEVICEID;
}
aclError aclrtGetDevice(int32_t* device) {
  return current < 0 ? ACL_ERROR_RT_CONTEXT_NULL : answer(device, current);
}
aclError aclrtGetCurrentContext(aclrtContext* context) {
  if (current < 0) return ACL_ERROR_RT_CONTEXT_NULL;
  return answer(context, reinterpret_cast<aclrtContext>(intptr_t{current} + 1));
}
aclError aclrtSetCurrentContext(aclrtContext context) {
  return aclrtSetDevice(reinterpret_cast<intptr_t>(context) - 1);
}
aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr attribute, int64_t* value) {
  return answer(value, attribute == ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE ? kMemory : kCores);
}
aclError aclGetDeviceCapability(uint32_t, aclDeviceInfo, int64_t* value) {
  return answer(value, kCores);
}

// The release, and its default of not compiling operators as they are called.
aclError aclsysGetVersionStr(char*, char* version) {
  std::strcpy(version, "9.1.0");
  return ACL_SUCCESS;
}
aclError aclsysGetVersionNum(char*, int32_t* version) { return answer(version, 90'100'000); }
aclError aclsysGetCANNVersion(aclCANNPackageName, aclCANNPackageVersion* version) {
  *version = {};
  return aclsysGetVersionStr(nullptr, version->version);
}
size_t aclGetCompileoptSize(aclCompileOpt) { return sizeof "disable"; }
aclError aclGetCompileopt(aclCompileOpt, char* value, size_t length) {
  std::strncpy(value, "disable", length);
  return ACL_SUCCESS;
}

// Memory.
aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy) {
  return allocate(memory, size);
}
aclError aclrtMallocAlign32(void** memory, size_t size, aclrtMemMallocPolicy) {
  return allocate(memory, size);
}
aclError aclrtMallocHost(void** memory, size_t size) { return allocate(memory, size); }
aclError aclrtFree(void* memory) { return release(memory); }
aclError aclrtFreeHost(void* memory) { return release(memory); }
aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  *total = kMemory;
  return answer(free, kMemory / 2);
}
aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind kind) {
  return copy(to, room, from, size, kind);
}
aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size,
                          aclrtMemcpyKind kind, aclrtStream) {
  return copy(to, room, from, size, kind);
}
aclError aclrtMemcpyAsyncWithCondition(void* to, size_t room, const void* from, size_t size,
                                       aclrtMemcpyKind kind, aclrtStream) {
  return copy(to, room, from, size, kind);
}

// Streams and events.
aclError aclrtCreateStream(aclrtStream* stream) { return new_stream(stream); }
aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t, uint32_t) {
  return new_stream(stream);
}
aclError aclrtStreamQuery(aclrtStream, aclrtStreamStatus* status) {
  return answer(status, ACL_STREAM_STATUS_COMPLETE);
}
aclError aclmdlRICaptureGetInfo(aclrtStream, aclmdlRICaptureStatus* status, aclmdlRI*) {
  return answer(status, ACL_MODEL_RI_CAPTURE_STATUS_NONE);
}
aclError aclrtCreateEvent(aclrtEvent* event) { return new_event(event); }
aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t) { return new_event(event); }
aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t) { return new_event(event); }
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream) {
  return answer(static_cast<Clock::time_point*>(event), Clock::now());
}
aclError aclrtEventElapsedTime(float* ms, aclrtEvent start, aclrtEvent end) {
  const auto time = *static_cast<Clock::time_point*>(end) - *static_cast<Clock::time_point*>(start);
  return answer(ms, std::chrono::duration<float, std::milli>(time).count());
}
aclError aclrtQueryEventStatus(aclrtEvent, aclrtEventRecordedStatus* status) {
  return answer(status, ACL_EVENT_RECORDED_STATUS_COMPLETE);
}
aclError aclrtQueryEventWaitStatus(aclrtEvent, aclrtEventWaitStatus* status) {
  return answer(status, ACL_EVENT_WAIT_STATUS_COMPLETE);
}

// aclnn's tensors, whose header the wheel lacks. `nonzero` and its like ask for the result's shape.
Shape* aclCreateTensor(const int64_t* sizes, uint64_t rank) {
  return new Shape(sizes, sizes + rank);
}
aclError aclDestroyTensor(const Shape* shape) {
  delete shape;
  return ACL_SUCCESS;
}
aclError aclGetViewShape(const Shape* shape, int64_t** sizes, uint64_t* rank) {
  watch.reads++;
  *sizes = new int64_t[shape->size()];
  std::copy(shape->begin(), shape->end(), *sizes);
  return answer(rank, shape->size());
}
}
