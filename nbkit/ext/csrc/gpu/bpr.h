// The BPR loss, its gradient and its sampler on a GPU; families/training.h has the formulas.
//
// A node often occurs in several triples of a batch. Its gradient is not added up with atomics,
// whose order varies: the slots are sorted by node, and the group that holds the first slot of
// a run adds the whole run. So runs are bitwise identical, and no row needs clearing first.
#pragma once

#include "lanes.h"

namespace nb {

__global__ void __launch_bounds__(kBlock) bpr_loss_kernel(BprLossArgs a) {
  const int64_t t = Warp::in_grid();
  if (t >= a.count) return;
  BprTerms terms = {};
  for (int64_t f = Warp::lane(); f < a.width; f += 32) {
    const BprTerms column = bpr_terms(a, t, f);
    terms.margin += column.margin;
    terms.squares += column.squares;
  }
  const auto plus = [](float x, float y) { return x + y; };
  terms = {Warp::reduce(terms.margin, plus), Warp::reduce(terms.squares, plus)};
  if (Warp::lane() != 0) return;
  a.margin[t] = float(a.scale) * terms.margin;
  a.squares[t] = terms.squares;
}

__global__ void __launch_bounds__(kBlock) bpr_gradient_kernel(BprGradientArgs a) {
  const int64_t first = Warp::in_grid();
  if (first >= 3 * a.count || !starts_run(a, first)) return;
  const int32_t node = a.triples[a.order[first]];
  for (int64_t f = Warp::lane(); f < a.width; f += 32) {
    float sum = 0.0f;
    for (int64_t i = first; i < 3 * a.count && a.triples[a.order[i]] == node; i++) {
      const Pull pull = bpr_pull(a, a.order[i]);
      sum += pull.weight * (pull.toward[f] - (pull.away ? pull.away[f] : 0.0f));
    }
    a.gradient[node * a.width + f] = sum;
  }
}

__global__ void __launch_bounds__(kBlock) sample_kernel(SampleArgs a) {
  const int64_t t = int64_t(blockIdx.x) * kBlock + threadIdx.x;
  if (t < a.count) sample_triple(a, t);
}

}  // namespace nb
