// What the Ascend kernels share.
//
// A vector core has no threads. It copies lines of floats from global memory into its Unified
// Buffer (UB), computes there and copies back; the three run side by side, ordered by queues.
// Every line starts on a 32-byte boundary of the UB. Results leave by DataCopyPad alone, since
// a scalar write goes through a per-core cache whose lines overwrite those of a neighbour.
//
// bisheng orders vector and scalar instructions itself, but only within inline functions.
#pragma once

#include "kernel_operator.h"
#include "launch.h"

namespace nb {

using namespace AscendC;
using Floats = LocalTensor<float>;
using InQueue = TQue<TPosition::VECIN, 1>;
using OutQueue = TQue<TPosition::VECOUT, 1>;
using Scratch = TBuf<TPosition::VECCALC>;

constexpr int32_t kTile = 512;          // floats of a line; wider features take several passes
constexpr int32_t kBatchFloats = 4096;  // gathered before the vector unit starts on them
constexpr int32_t kBatchLines = 128;
constexpr int32_t kBlockFloats = 8;  // 32 bytes
constexpr uint32_t kTileBytes = kTile * sizeof(float);
constexpr uint32_t kBatchBytes = kBatchFloats * sizeof(float);
constexpr uint8_t kTwoBuffers = 2;  // one is being copied while the other is computed on
constexpr int64_t kRowCost = 4;     // in edges: a row also clears and writes a line
constexpr float kLowest = -__builtin_huge_valf();

__aicore__ inline int32_t at_most(int64_t count, int32_t limit) {
  return count < limit ? static_cast<int32_t>(count) : limit;
}

__aicore__ inline int32_t round_up(int32_t count, int32_t unit) {
  return (count + unit - 1) / unit * unit;
}

// An array in global memory, which may be absent.
template <typename T>
class Array {
 public:
  __aicore__ inline Array(GM_ADDR address, int64_t size) : given(address != nullptr) {
    if (given) tensor_.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address), size);
  }

  __aicore__ inline T at(int64_t place) const { return tensor_.GetValue(place); }

  __aicore__ inline T at_or(int64_t place, T absent) const { return given ? at(place) : absent; }

  __aicore__ inline void read(const LocalTensor<T>& line, int64_t from, int32_t count) const {
    DataCopyPad(line, tensor_[from], bytes(count), DataCopyPadExtParams<T>{false, 0, 0, 0});
  }

  __aicore__ inline void write(int64_t to, const LocalTensor<T>& line, int32_t count) const {
    DataCopyPad(tensor_[to], line, bytes(count));
  }

  // The first element of each of `count` blocks. The copy drops the rest of a block as padding.
  __aicore__ inline void write_heads(int64_t to, const LocalTensor<T>& from, int32_t count) const {
    DataCopyExtParams copy = bytes(1);
    copy.blockCount = static_cast<uint16_t>(count);
    DataCopyPad(tensor_[to], from, copy);
  }

  const bool given;

 private:
  __aicore__ inline DataCopyExtParams bytes(int32_t count) const {
    return DataCopyExtParams{1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
  }

  GlobalTensor<T> tensor_;
};

// The part of a feature of `width` floats that starts at `column`, and how a batch holds it.
struct Tile {
  __aicore__ inline Tile(int64_t column, int64_t width)
      : first(column),
        count(at_most(width - column, kTile)),
        pitch(round_up(count, 8)),
        lines(at_most(kBatchFloats / pitch, kBatchLines)) {}

  int64_t first;
  int32_t count, pitch, lines;
};

// Hand a tensor to the next unit, which waits for the work queued on it so far.
template <typename T, typename Queue>
__aicore__ inline LocalTensor<T> pass_on(Queue& queue, const LocalTensor<T>& tensor) {
  queue.EnQue(tensor);
  return queue.template DeQue<T>();
}

// Where a core's run of rows starts, such that all the runs cost about the same.
__aicore__ inline int64_t first_row(const Array<int64_t>& offsets, const Sizes& n, int64_t core) {
  const int64_t before = (n.edges + kRowCost * n.rows) * core / GetBlockNum();
  int64_t low = 0, high = n.rows;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (offsets.at(middle) + kRowCost * middle < before) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Call kernel.row(row, its first slot, its end) for each row of this core.
template <typename Kernel>
__aicore__ inline void each_row(Kernel& kernel, GM_ADDR row_offsets, const Sizes& n) {
  const Array<int64_t> offsets(row_offsets, n.rows + 1);
  const int64_t core = GetBlockIdx(), end = first_row(offsets, n, core + 1);
  for (int64_t row = first_row(offsets, n, core); row < end; ++row)
    kernel.row(row, offsets.at(row), offsets.at(row + 1));
}

}  // namespace nb
