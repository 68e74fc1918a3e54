// The model's bookkeeping: who may touch which bytes of the Unified Buffer and of global memory.
#pragma once

#include <cstring>
#include <iterator>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "model.h"

namespace model {

inline void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

// The units of a core run side by side. Only EnQue and DeQue make one wait for another.
enum class Unit { kCopyIn, kVector, kCopyOut, kQueued, kFree };

struct Buffer {
  // What a byte holds. kPadding may be computed on, but may never decide a result.
  enum Content : uint8_t { kPadding, kSet };

  Buffer(uint32_t size, Unit first) : bytes(size), contents(size, kPadding), owner(first) {}

  std::vector<uint8_t> bytes, contents;
  Unit owner;
  int64_t lease = 0;  // rises at FreeTensor, so that older tensors are known to be stale
};

struct Span {
  uintptr_t end;
  int64_t core;
};

inline int64_t core, cores;
inline std::map<uintptr_t, Span> written;  // global memory, in this launch

inline const Span* written_within(uintptr_t begin, size_t size) {
  const auto after = written.lower_bound(begin + size);
  if (after == written.begin() || std::prev(after)->second.end <= begin) return nullptr;
  return &std::prev(after)->second;
}

inline void read_global(const void* address, size_t size) {
  require(!written_within(uintptr_t(address), size), "a read of memory that this launch writes");
}

inline void write_global(const void* address, size_t size) {
  if (const Span* other = written_within(uintptr_t(address), size))
    require(false, other->core == core ? "two copies to one address, with no barrier"
                                       : "two cores write one address");
  written[uintptr_t(address)] = {uintptr_t(address) + size, core};
}

// kernel<<<blocks, bytes, stream>>>(...) becomes launch(kernel, blocks, bytes, stream)(...).
template <typename Kernel>
auto launch(Kernel kernel, uint32_t blocks, uint32_t, void* stream) {
  return [=](auto... arguments) {
    try {
      require(stream == model_state.stream, "the stream was read before the last torch operator");
      require(blocks >= 1 && blocks <= model_state.cores, "a launch needs 1 to all the cores");
      written.clear();
      ++model_state.launches;
      cores = model_state.blocks = blocks;
      for (int64_t turn = 0; turn < cores; ++turn) {
        core = model_state.reversed ? cores - 1 - turn : turn;
        model_state.copies[core] = 0;
        kernel(arguments...);
      }
    } catch (const std::logic_error& broken) {
      model_fail(broken.what());
    }
  };
}

}  // namespace model
