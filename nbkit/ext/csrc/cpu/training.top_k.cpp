// top_k on the CPU; families/training.h has the contract.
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

// top_products: top_k of the dot products of users and items, which are never stored.
//
// Writing the scores and reading them back would cost more than ranking them. So a tile of them
// is made in registers, a user to a lane, and compared there with each user's bar: the worst score
// that their heap holds. A sum runs over the features in order, whatever the number of threads.
namespace nb {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "flags are read eight at a time");

constexpr int kPanel = 64;                       // as in ranking.py
constexpr int kVectors = kLanes == 16 ? 4 : 2;   // the tile fills 32 registers, or 16
constexpr int kTileUsers = kVectors * kLanes, kTileItems = 6;

// One user's best so far. Columns are offered in rising order.
struct Shortlist {
  uint64_t* heap;
  const int32_t *seen, *seen_end;
  int64_t size;

  void offer(float score, int64_t column, int64_t k, float& bar) {
    while (seen != seen_end && *seen < column) seen++;
    if (seen != seen_end && *seen == column) return;
    const uint64_t key = rank_key(score, column);
    if (size < k) {
      heap[size++] = key;
      std::push_heap(heap, heap + size, std::greater<uint64_t>());
      if (size < k) return;
    } else {  // sink the new key from the top, where the worst was
      int64_t at = 0;
      for (int64_t child = 1; child < k; child = 2 * at + 1) {
        child += child + 1 < k && heap[child + 1] < heap[child];
        if (key < heap[child]) break;
        heap[at] = heap[child];
        at = child;
      }
      heap[at] = key;
    }
    const uint32_t high = heap[0] >> 32, bits = high >> 31 ? high ^ 0x80000000u : ~high;
    memcpy(&bar, &bits, sizeof bar);
  }

  void finish(int64_t k) {
    std::sort(heap, heap + size, std::greater<uint64_t>());
    for (int64_t i = 0; i < k; i++) heap[i] = int64_t(i < size ? key_column(heap[i]) : -1);
  }
};

static void top_products_of(const TopProductsArgs& a, int64_t first) {
  using Vector = VectorOf<kLanes>::type;
  const float* panel = a.panels + first / kPanel * kPanel * a.width + first % kPanel;
  const int live = std::min<int64_t>(kTileUsers, a.count - first);
  Shortlist lists[kTileUsers];
  float bars[kTileUsers];
  for (int u = 0; u < kTileUsers; u++) bars[u] = u < live ? -INFINITY : INFINITY;
  for (int u = 0; u < live; u++) {
    const int64_t* offsets = a.seen.offsets + a.users[first + u];
    lists[u] = {a.best + (first + u) * a.k, a.seen.columns + offsets[0],
                a.seen.columns + offsets[1], 0};
  }
  for (int64_t column = 0; column < a.num_items; column += kTileItems) {
    const int items = std::min<int64_t>(kTileItems, a.num_items - column);
    const float* item[kTileItems];
    for (int i = 0; i < kTileItems; i++)
      item[i] = a.items + (column + std::min(i, items - 1)) * a.width;
    Vector sums[kTileItems][kVectors] = {};
    for (int64_t f = 0; f < a.width; f++) {
      __builtin_prefetch(item[0] + (2 * a.width + f) * kTileItems);
#pragma GCC unroll 8
      for (int i = 0; i < kTileItems; i++)
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; v++)
          sums[i][v] += load<Vector>(panel + f * kPanel + v * kLanes) * item[i][f];
    }
    float tile[kTileItems][kTileUsers], highest[kTileUsers];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; v++) {
      Vector top = Vector{} - INFINITY;
#pragma GCC unroll 8
      for (int i = 0; i < kTileItems; i++) {
        top = sums[i][v] > top ? sums[i][v] : top;
        store(tile[i] + v * kLanes, sums[i][v]);
      }
      store(highest + v * kLanes, top);
    }
    uint8_t passed[kTileUsers];
    for (int u = 0; u < kTileUsers; u++) passed[u] = highest[u] > bars[u];
    for (int eight = 0; eight < kTileUsers; eight += 8) {
      uint64_t any;
      memcpy(&any, passed + eight, sizeof any);
      for (; any; any &= any - 1) {
        const int u = eight + __builtin_ctzll(any) / 8;
        for (int i = 0; i < items; i++)
          if (tile[i][u] > bars[u]) lists[u].offer(tile[i][u], column + i, a.k, bars[u]);
      }
    }
  }
  for (int u = 0; u < live; u++) lists[u].finish(a.k);
}

}  // namespace nb

extern "C" int nb_top_products(const TopProductsArgs* args, const Place* on) {
#pragma omp parallel for schedule(dynamic) num_threads(on->threads)
  for (int64_t first = 0; first < args->count; first += nb::kTileUsers)
    nb::top_products_of(*args, first);
  return 0;
}
