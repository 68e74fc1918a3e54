// spmm on the CPU; families/training.h has the formula.
//
// Gathering rows of x is the cost. A row's sums stay in vector registers, a panel of columns
// at a time, while the rows needed a few edges later are prefetched. The epilogue runs on those
// registers, so neither a bare product nor a dense gradient is ever stored.
//
// Promises: one thread adds a row's edges in their stored order, so results do not depend on
// the number of threads; any width; no allocation.
#include <algorithm>

#include "simd.h"

namespace nb {

constexpr int64_t kAhead = 24;         // edges between a prefetch and its use
constexpr int64_t kRowsPerTask = 256;  // threads take rows in tasks of this many
constexpr int kSieve = 256;            // edges sifted through x_mask at a time

template <int kFloats>
struct Panel {
  static constexpr int kStep = kFloats < kLanes ? kFloats : kLanes;
  static constexpr int kVectors = kFloats / kStep;
  using Vector = typename VectorOf<kStep>::type;

  Vector sum[kVectors] = {};

  __attribute__((always_inline)) void add(float weight, const float* row) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; v++) sum[v] += weight * load<Vector>(row + v * kStep);
  }

  __attribute__((always_inline)) void write(float* row) const {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; v++) store(row + v * kStep, sum[v]);
  }
};

// Prefetches run on into the next rows, unless a mask means that those are probably skipped.
template <int kFloats>
NB_INLINE void gather(Panel<kFloats>& panel, const SpmmArgs& a, const float* x, int64_t row) {
  const int32_t* columns = a.graph.columns;
  const float* weights = a.graph.weights;
  const int64_t begin = a.graph.offsets[row], end = a.graph.offsets[row + 1], width = a.width;
  const int64_t last = (a.out_mask ? end : a.graph.offsets[a.graph.rows]) - 1;
  if (a.out_mask)
    for (int64_t e = begin; e < std::min(begin + kAhead, end); e++)
      prefetch<kFloats>(x + columns[e] * width);
  for (int64_t e = begin; e < end; e++) {
    prefetch<kFloats>(x + columns[std::min(e + kAhead, last)] * width);
    panel.add(weights[e], x + columns[e] * width);
  }
}

// A branch on the mask would be unpredictable, so the live edges are first listed without one.
template <int kFloats>
NB_INLINE void gather_live(Panel<kFloats>& panel, const SpmmArgs& a, const float* x, int64_t row) {
  const int64_t end = a.graph.offsets[row + 1];
  for (int64_t begin = a.graph.offsets[row]; begin < end; begin += kSieve) {
    const int32_t* columns = a.graph.columns + begin;
    const int size = int(std::min<int64_t>(kSieve, end - begin));
    int kept[kSieve], count = 0;
    for (int e = 0; e < size; e++) {
      kept[count] = e;
      count += a.x_mask[columns[e]] != 0;
    }
    for (int i = 0; i < count; i++)
      panel.add(a.graph.weights[begin + kept[i]], x + columns[kept[i]] * a.width);
  }
}

// Kept out of line: a copy in every panel would only lengthen the build.
static __attribute__((noinline)) void descend(const SpmmArgs& a, int64_t row, int64_t at,
                                              const float* gradient, int size) {
  const AdamRow step = adam_row(a.adam, row);
  float *parameter = a.out + at, *mean = a.adam.mean + at, *variance = a.adam.variance + at;
#pragma omp simd
  for (int f = 0; f < size; f++) adam_step(step, gradient[f], parameter[f], mean[f], variance[f]);
}

template <int kFloats>
NB_INLINE void spmm_panel(const SpmmArgs& a, int64_t row, int64_t first) {
  const int64_t at = row * a.width + first;
  const bool add_z = a.z && live(a.z_mask, row);
  Panel<kFloats> panel;
  if (add_z) prefetch<kFloats>(a.z + at);  // the epilogue's rows arrive during the gather
  prefetch<kFloats>(a.out + at);
  if (a.adam.mean) {
    prefetch<kFloats>(a.adam.mean + at);
    prefetch<kFloats>(a.adam.variance + at);
  }
  if (a.x_mask) gather_live(panel, a, a.x + first, row);
  else gather(panel, a, a.x + first, row);
  if (add_z) panel.add(1.0f, a.z + at);
  if (!a.adam.mean) return panel.write(a.out + at);
  float gradient[kFloats];
  panel.write(gradient);
  descend(a, row, at, gradient, kFloats);
}

// Covers the columns from `first` on with the widest panels that fit: 100 is 64 + 32 + 4.
template <int kFloats>
NB_INLINE void spmm_row(const SpmmArgs& a, int64_t row, int64_t first) {
  for (; a.width - first >= kFloats; first += kFloats) spmm_panel<kFloats>(a, row, first);
  if constexpr (kFloats > 1)
    if (first < a.width) spmm_row<kFloats / 2>(a, row, first);
}

// A row of x that fits one cache line costs so little that the general path's choices would be
// much of the time. With so few instructions an edge, the processor looks far enough ahead itself.
// Every row must take this one loop. Two rows at a time are faster, but g++ may fuse the arithmetic
// of that loop and not of the leftovers', and a row's rounding would then depend on its neighbour.
template <int kFloats>
static void narrow_rows(const SpmmArgs& a, int64_t row, int64_t stop) {
  for (; row < stop; row++) {
    Panel<kFloats> panel;
    for (int64_t e = a.graph.offsets[row]; e < a.graph.offsets[row + 1]; e++)
      panel.add(a.graph.weights[e], a.x + int64_t(a.graph.columns[e]) * kFloats);
    if (a.z && live(a.z_mask, row)) panel.add(1.0f, a.z + row * kFloats);
    panel.write(a.out + row * kFloats);
  }
}

}  // namespace nb

int nb_spmm(const SpmmArgs* args, const Place* on) {
  using namespace nb;
  const SpmmArgs a = *args;
  const bool plain = !a.x_mask && !a.out_mask && !a.adam.mean;
#pragma omp parallel for schedule(dynamic) num_threads(on->threads) firstprivate(a)
  for (int64_t first = 0; first < a.graph.rows; first += kRowsPerTask) {
    const int64_t stop = std::min(first + kRowsPerTask, a.graph.rows);
    if (plain && a.width == 8) narrow_rows<8>(a, first, stop);
    else if (plain && a.width == 16) narrow_rows<16>(a, first, stop);
    else
      for (int64_t row = first; row < stop; row++)
        if (live(a.out_mask, row)) spmm_row<8 * kLanes>(a, row, 0);
  }
  return 0;
}
