// The BPR loss, its gradient and its sampler on the CPU; families/training.h has the formulas.
//
// The slots of a batch come sorted by node, and the thread that meets the first slot of a run
// adds the whole run. So results do not depend on the number of threads.
#include <algorithm>

#include "simd.h"

using namespace nb;

constexpr int64_t kTriplesAhead = 2;

static void prefetch_row(const float* matrix, int64_t row, int64_t width) {
  for (int64_t f = 0; f < width; f += kLine) prefetch<kLine>(matrix + row * width + f);
}

int nb_bpr_loss(const BprLossArgs* args, const Place* on) {
  const BprLossArgs a = *args;
#pragma omp parallel for schedule(static) num_threads(on->threads) firstprivate(a)
  for (int64_t t = 0; t < a.count; t++) {
    const int32_t* soon = a.triples + 3 * std::min(t + kTriplesAhead, a.count - 1);
    for (int role = 0; role < 3; role++) {
      prefetch_row(a.output, soon[role], a.width);
      prefetch_row(a.table, soon[role], a.width);
    }
    float margin = 0.0f, squares = 0.0f;
#pragma omp simd reduction(+ : margin, squares)
    for (int64_t f = 0; f < a.width; f++) {
      margin += bpr_terms(a, t, f).margin;
      squares += bpr_terms(a, t, f).squares;
    }
    a.margin[t] = float(a.scale) * margin;
    a.squares[t] = squares;
  }
  return 0;
}

int nb_bpr_gradient(const BprGradientArgs* args, const Place* on) {
  const BprGradientArgs a = *args;
#pragma omp parallel for schedule(static) num_threads(on->threads) firstprivate(a)
  for (int64_t first = 0; first < 3 * a.count; first++) {
    if (!starts_run(a, first)) continue;
    const int32_t node = a.triples[a.order[first]];
    float* sum = a.gradient + node * a.width;
    std::fill_n(sum, a.width, 0.0f);
    for (int64_t i = first; i < 3 * a.count && a.triples[a.order[i]] == node; i++) {
      const Pull pull = bpr_pull(a, a.order[i]);
      if (pull.away)
        for (int64_t f = 0; f < a.width; f++)
          sum[f] += pull.weight * (pull.toward[f] - pull.away[f]);
      else
        for (int64_t f = 0; f < a.width; f++) sum[f] += pull.weight * pull.toward[f];
    }
  }
  return 0;
}

int nb_sample(const SampleArgs* args, const Place* on) {
  const SampleArgs a = *args;
#pragma omp parallel for schedule(static) num_threads(on->threads) firstprivate(a)
  for (int64_t t = 0; t < a.count; t++) sample_triple(a, t);
  return 0;
}
