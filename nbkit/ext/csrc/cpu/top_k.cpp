// top_k on the CPU; abi.h has the contract.
//
// Reading the scores is the cost, so one vector pass finds the highest score of each strip and
// does nothing else. If k strips have a highest score that is unseen, the k-th of those is a floor
// under the answer. Only the few strips that reach the floor are read again, into a heap of the
// best k, and the seen list is searched only for scores that would enter it. No score is written.
#include <algorithm>
#include <functional>

#include "simd.h"

namespace nb {

constexpr int64_t kStrip = 64;        // floats; longer rows get a multiple of it
constexpr int64_t kMostStrips = 2048;
constexpr int64_t kAhead = 1024;      // floats; the hardware's prefetch stops at the end of a page

// NaN is passed over.
NB_INLINE float highest_of(const float* scores, int64_t count) {
  using Vector = VectorOf<kLanes>::type;
  Vector lanes = Vector{} - INFINITY;
  int64_t i = 0;
  for (; i + kStrip <= count; i += kStrip) {
    prefetch<kStrip>(scores + i + kAhead);
    for (int j = 0; j < kStrip; j += kLanes) {
      const Vector next = load<Vector>(scores + i + j);
      lanes = next > lanes ? next : lanes;
    }
  }
  using Quad = VectorOf<4>::type;
  Quad quads[kLanes / 4];
  memcpy(quads, &lanes, sizeof lanes);
  Quad quad = quads[0];
  for (int q = 1; q < kLanes / 4; q++) quad = quads[q] > quad ? quads[q] : quad;
  float highest = std::max(std::max(quad[0], quad[1]), std::max(quad[2], quad[3]));
  for (; i < count; i++) highest = scores[i] > highest ? scores[i] : highest;
  return highest;
}

// A score that k unseen columns reach, or -inf.
static float floor_of(const TopKArgs& a, int64_t row, const float* highest, int64_t strips,
                      int64_t width) {
  if (strips < a.k) return -INFINITY;
  float unseen[kMostStrips];
  std::copy(highest, highest + strips, unseen);
  for (int64_t e = a.seen.offsets[a.users[row]]; e < a.seen.offsets[a.users[row] + 1]; e++) {
    const int32_t column = a.seen.columns[e], strip = column / int32_t(width);
    if (a.scores[row * a.stride + column] == highest[strip]) unseen[strip] = -INFINITY;
  }
  std::partial_sort(unseen, unseen + a.k, unseen + strips, std::greater<float>());
  return unseen[a.k - 1];
}

static void top_k_row(const TopKArgs& a, int64_t row) {
  const float* scores = a.scores + row * a.stride;
  const int64_t width = kStrip * (a.num_items / (kStrip * kMostStrips) + 1);
  const int64_t strips = (a.num_items + width - 1) / width;
  float highest[kMostStrips];
  for (int64_t s = 0; s < strips; s++)
    highest[s] = highest_of(scores + s * width, std::min(width, a.num_items - s * width));
  const float floor = floor_of(a, row, highest, strips, width);

  const auto better = [scores](int32_t x, int32_t y) {
    return scores[x] > scores[y] || (scores[x] == scores[y] && x < y);
  };
  int32_t* heap = a.best + row * a.k;  // its top is the worst of those kept
  int64_t size = 0;
  float bar = -INFINITY;  // columns rise, so a score that only equals the bar loses the tie
  for (int64_t s = 0; s < strips; s++) {
    if (highest[s] < floor || highest[s] <= bar) continue;
    const int64_t end = std::min((s + 1) * width, a.num_items);
    for (int64_t column = s * width; column < end; column++) {
      if (!(scores[column] >= floor && scores[column] > bar)) continue;
      if (has_entry(a.seen, a.users[row], column)) continue;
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
