// The inputs of an SpMM: slot s sends w[edges[s], head] * x[index[s], head].
#pragma once

#include "core.h"

namespace nb {

class Messages {
 public:
  // Without `edges` a slot is its own edge, without `w` it weighs 1, and without `mask` it is live.
  __aicore__ inline Messages(TPipe& pipe, GM_ADDR index, GM_ADDR edges, GM_ADDR w, GM_ADDR x,
                             GM_ADDR mask, const Sizes& n)
      : heads_(n.heads),
        width_(n.width),
        index_(index, n.edges),
        edges_(edges, n.edges),
        mask_(mask, n.x_rows),
        w_(w, n.edges * n.heads),
        x_(x, n.x_rows * n.heads * n.width) {
    pipe.InitBuffer(queue_, kTwoBuffers, kBatchBytes);
  }

  __aicore__ inline bool is_live(int64_t slot) const {
    return mask_.at_or(index_.at(slot), 1) != 0;
  }

  __aicore__ inline int64_t edge(int64_t slot) const {
    return edges_.given ? edges_.at(slot) : slot;
  }

  __aicore__ inline float weight(int64_t slot, int64_t head) const {
    return w_.given ? w_.at(edge(slot) * heads_ + head) : 1.0f;
  }

  // Line i is the tile of slot first + i, if that is live. Give the batch back with `release`.
  __aicore__ inline Floats gather(int64_t first, int32_t count, int64_t head, const Tile& tile) {
    Floats batch = queue_.AllocTensor<float>();
    for (int32_t i = 0; i < count; ++i) {
      if (!is_live(first + i)) continue;
      const int64_t feature = index_.at(first + i) * heads_ + head;
      x_.read(batch[i * tile.pitch], feature * width_ + tile.first, tile.count);
    }
    return pass_on(queue_, batch);
  }

  __aicore__ inline void release(Floats& batch) { queue_.FreeTensor(batch); }

 private:
  const int64_t heads_, width_;
  const Array<int32_t> index_, edges_, mask_;
  const Array<float> w_, x_;
  InQueue queue_;
};

}  // namespace nb
