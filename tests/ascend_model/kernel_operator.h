// A CPU model of the part of Ascend C that our kernels use, written from Huawei's API reference
// for the Atlas A2. It runs the cores in turn and fails a launch that breaks a documented rule.
//
// It is stricter than the chip where that is simpler: a count of 0 is refused, each queue serves
// one direction, and there is no SetValue. It knows nothing of bisheng, of caches or of speed.
#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <exception>
#include <type_traits>

#include "bookkeeping.h"

#define __global__ static
#define __vector__
#define __aicore__
#define __gm__
#define GM_ADDR uint8_t*

namespace AscendC {

enum class TPosition { VECIN, VECOUT, VECCALC };
enum class CMPMODE { GT, GE };
enum class SELMODE { VSEL_TENSOR_TENSOR_MODE };

inline int64_t GetBlockIdx() { return model::core; }
inline int64_t GetBlockNum() { return model::cores; }

template <typename T>
struct GlobalTensor {
  void SetGlobalBuffer(T* buffer, uint64_t size) { data_ = buffer, size_ = size; }

  T GetValue(uint64_t offset) const {
    const T* value = (*this)[offset].reach(1);
    model::read_global(value, sizeof(T));
    return *value;
  }

  GlobalTensor operator[](uint64_t offset) const {
    model::require(offset <= size_, "beyond the end of a global tensor");
    return {data_ + offset, size_ - offset};
  }

  T* reach(uint64_t count) const {
    model::require(count <= size_, "beyond the end of a global tensor");
    return data_;
  }

  T* data_ = nullptr;
  uint64_t size_ = 0;
};

template <typename T>
struct LocalTensor {
  LocalTensor operator[](uint32_t offset) const {
    return {buffer, lease, start + offset * sizeof(T)};
  }

  template <typename U>
  LocalTensor<U> ReinterpretCast() const {
    return {buffer, lease, start};
  }

  // The elements that `unit` is about to use.
  struct Use {
    T get(int64_t i) const {
      T value;
      std::memcpy(&value, bytes + i * sizeof(T), sizeof(T));
      return value;
    }
    bool is_set(int64_t i) const { return contents[i * sizeof(T)] == model::Buffer::kSet; }
    void put(int64_t i, T value, bool set) const {
      std::memcpy(bytes + i * sizeof(T), &value, sizeof(T));
      std::memset(contents + i * sizeof(T), set, sizeof(T));
    }
    uint8_t *bytes, *contents;
  };

  Use use(model::Unit unit, int64_t count, size_t alignment = 32) const {
    model::require(count > 0, "a count of 0");
    model::require(lease == buffer->lease, "a tensor is used after FreeTensor");
    model::require(buffer->owner == unit, "a unit uses a tensor that no queue has handed to it");
    model::require(start % alignment == 0, "an operand is not aligned to 32 bytes");
    model::require(start + count * sizeof(T) <= buffer->bytes.size(), "beyond the end of a buffer");
    return {&buffer->bytes[start], &buffer->contents[start]};
  }

  model::Buffer* buffer;
  int64_t lease;
  size_t start;
};

template <TPosition position, int32_t depth>
struct TQue {
  static_assert(position != TPosition::VECCALC && depth >= 1);
  static constexpr bool kIn = position == TPosition::VECIN;
  static constexpr auto kProducer = kIn ? model::Unit::kCopyIn : model::Unit::kVector;
  static constexpr auto kConsumer = kIn ? model::Unit::kVector : model::Unit::kCopyOut;

  ~TQue() {
    for (const model::Buffer& buffer : buffers)
      if (buffer.owner != model::Unit::kFree && !std::uncaught_exceptions())
        model_fail("a kernel ends without FreeTensor");
  }

  template <typename T>
  LocalTensor<T> AllocTensor() {
    for (model::Buffer& buffer : buffers) {
      if (buffer.owner != model::Unit::kFree) continue;
      buffer.owner = kProducer;
      std::fill(buffer.contents.begin(), buffer.contents.end(), model::Buffer::kPadding);
      return {&buffer, buffer.lease, 0};
    }
    throw std::logic_error("AllocTensor would wait for ever: no buffer is free");
  }

  template <typename T>
  bool EnQue(const LocalTensor<T>& tensor) {
    model::require(own(tensor).owner == kProducer, "EnQue of a tensor that is not being filled");
    model::require(waiting.size() < depth, "EnQue on a full queue");
    tensor.buffer->owner = model::Unit::kQueued;
    waiting.push_back(tensor.buffer);
    return true;
  }

  template <typename T>
  LocalTensor<T> DeQue() {
    model::require(!waiting.empty(), "DeQue on an empty queue");
    model::Buffer* buffer = waiting.front();
    waiting.pop_front();
    buffer->owner = kConsumer;
    return {buffer, buffer->lease, 0};
  }

  template <typename T>
  void FreeTensor(LocalTensor<T>& tensor) {
    model::require(own(tensor).owner == kConsumer, "FreeTensor before DeQue");
    tensor.buffer->owner = model::Unit::kFree;
    ++tensor.buffer->lease;
  }

  template <typename T>
  model::Buffer& own(const LocalTensor<T>& tensor) {
    for (model::Buffer& buffer : buffers)
      if (&buffer == tensor.buffer && buffer.lease == tensor.lease) return buffer;
    throw std::logic_error("a queue is given a tensor that it has not lent");
  }

  std::vector<model::Buffer> buffers;
  std::deque<model::Buffer*> waiting;
};

template <TPosition position>
struct TBuf {
  template <typename T>
  LocalTensor<T> Get() {
    model::require(!buffers.empty(), "a TBuf is used before InitBuffer");
    return {&buffers[0], 0, 0};
  }

  std::vector<model::Buffer> buffers;
};

class TPipe {
 public:
  template <TPosition position, int32_t depth>
  bool InitBuffer(TQue<position, depth>& queue, uint8_t count, uint32_t bytes) {
    int& events = events_[position == TPosition::VECIN];
    model::require((events += count) <= 8, "more than 8 queue buffers at one position");
    return take(queue.buffers, count, bytes, model::Unit::kFree);
  }

  template <TPosition position>
  bool InitBuffer(TBuf<position>& scratch, uint32_t bytes) {
    return take(scratch.buffers, 1, bytes, model::Unit::kVector);
  }

 private:
  bool take(std::vector<model::Buffer>& buffers, int count, uint32_t bytes, model::Unit owner) {
    bytes = (bytes + 31) / 32 * 32;
    // Of the 192 KiB, Select needs 8 for itself.
    model::require((bytes_ += count * int64_t(bytes)) <= 184 * 1024, "the Unified Buffer is full");
    model::require((count_ += count) <= 64, "more than 64 buffers");
    buffers.assign(count, model::Buffer(bytes, owner));
    return true;
  }

  int64_t bytes_ = 0;
  int count_ = 0, events_[2] = {};
};

}  // namespace AscendC

#include "instructions.h"
