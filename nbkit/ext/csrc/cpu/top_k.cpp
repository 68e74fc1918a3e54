// top_k on the CPU; abi.h has the contract.
//
// A heap holds the best k so far. Almost no score beats the worst of them, so scores are first
// tested a strip at a time with vector compares, and the seen list is searched only for the few
// that pass. The scores are read once and never written.
#include <algorithm>

#include "../formulas.h"

namespace nb {

constexpr int kStrip = 64;

NB_INLINE bool any_above(const float* strip, float bar) {
  int above = 0;
#pragma omp simd reduction(| : above)
  for (int i = 0; i < kStrip; i++) above |= strip[i] > bar;
  return above;
}

static void top_k_row(const TopKArgs& a, int64_t row) {
  const float* scores = a.scores + row * a.stride;
  const auto better = [scores](int32_t x, int32_t y) {
    return rank_key(scores[x], x) > rank_key(scores[y], y);
  };
  int32_t* heap = a.best + row * a.k;  // its top is the worst of those kept
  int64_t size = 0;
  float bar = -INFINITY;  // columns rise, so a score that only equals the bar loses the tie
  for (int64_t begin = 0; begin < a.num_items; begin += kStrip) {
    const int64_t end = std::min(begin + kStrip, a.num_items);
    if (end - begin == kStrip && !any_above(scores + begin, bar)) continue;
    for (int64_t column = begin; column < end; column++) {
      if (!(scores[column] > bar) || has_entry(a.seen, a.users[row], column)) continue;
      if (size == a.k) std::pop_heap(heap, heap + size--, better);
      heap[size++] = int32_t(column);
      std::push_heap(heap, heap + size, better);
      if (size == a.k) bar = scores[heap[0]];
    }
  }
  std::sort_heap(heap, heap + size, better);
  std::fill(heap + size, heap + a.k, -1);
}

}  // namespace nb

int nb_top_k(const TopKArgs* args, const Place* on) {
#pragma omp parallel for schedule(dynamic, 4) num_threads(on->threads)
  for (int64_t row = 0; row < args->count; row++) nb::top_k_row(*args, row);
  return 0;
}
