// extremes and segment_sums on the CPU; families/scatter.h has the contracts.
//
// Both read the values once, in order, so memory bandwidth is the cost.
//
// Promises: the bits do not depend on the number of threads; no allocation.
#include "../families/scatter.h"

namespace nb {

constexpr int64_t kValuesWorthThreads = 1 << 18;

template <bool kMin>
static void extremes(const ExtremesArgs a) {
  for (int64_t row = 0; row < a.rows; row++) {
    const float* values = a.values + row * a.width;
    float* best = a.best + a.index[row] * a.width;
    int64_t* winners = a.winners + a.index[row] * a.width;
#pragma omp simd
    for (int64_t f = 0; f < a.width; f++) {
      const bool wins = kMin ? values[f] < best[f] : values[f] > best[f];
      winners[f] += (row - winners[f]) & -int64_t(wins);  // a branch would be mispredicted
      best[f] = wins ? values[f] : best[f];
    }
  }
}

}  // namespace nb

int nb_extremes(const ExtremesArgs* args, const Place*) {
  args->is_min ? nb::extremes<true>(*args) : nb::extremes<false>(*args);
  return 0;
}

int nb_segment_sums(const SegmentSumsArgs* args, const Place* place) {
  const SegmentSumsArgs a = *args;
  const bool is_large = a.offsets[a.segments] * a.width >= nb::kValuesWorthThreads;
#pragma omp parallel for schedule(dynamic, 16) num_threads(place->threads) if (is_large)
  for (int64_t segment = 0; segment < a.segments; segment++) {
    float* sums = a.sums + segment * a.width;
    for (int64_t row = a.offsets[segment]; row < a.offsets[segment + 1]; row++) {
#pragma omp simd
      for (int64_t f = 0; f < a.width; f++) sums[f] += a.values[row * a.width + f];
    }
  }
  return 0;
}
