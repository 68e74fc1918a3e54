// The sampled softmax loss on a GPU; families/training.h has the formulas.
//
// The three matrix products are left to the vendor's BLAS. All that lies before, between and
// after them is one kernel each, in which 32 lanes take a row.
//
// Promises: no atomics, so runs are bitwise identical; any width and group size; no allocation.
#pragma once

#include "lanes.h"

namespace nb {

NB_INLINE float warp_sum(float value) {
  return Warp::reduce(value, [](float x, float y) { return x + y; });
}

NB_INLINE float warp_dot(const float* x, const float* y, int64_t width) {
  float sum = 0.0f;
  for (int64_t f = Warp::lane(); f < width; f += 32) sum += x[f] * y[f];
  return warp_sum(sum);
}

// The place in `pairs` of a row of `units`.
NB_INLINE int64_t slot_of(const SoftmaxLossArgs& a, int64_t row) {
  const int64_t users = a.end - a.begin;
  return 2 * a.begin + (row < users ? 2 * row : 2 * (row - users) + 1);
}

__global__ void __launch_bounds__(kBlock) unit_rows_kernel(SoftmaxLossArgs a) {
  const int64_t row = Warp::in_grid();
  if (row >= 2 * (a.end - a.begin)) return;
  const float* x = a.output + a.pairs[slot_of(a, row)] * a.width;
  const float inverse = 1.0f / fmaxf(sqrtf(warp_dot(x, x, a.width)), 1e-12f);  // as F.normalize
  for (int64_t f = Warp::lane(); f < a.width; f += 32) a.units[row * a.width + f] = x[f] * inverse;
  if (Warp::lane() == 0) a.inverse_norms[row] = inverse;
}

// A lane reads only the logits that it wrote, so the passes need no barrier.
__global__ void __launch_bounds__(kBlock) softmax_loss_kernel(SoftmaxLossArgs a) {
  const int64_t row = Warp::in_grid();
  if (row >= a.end - a.begin) return;
  const int64_t own = row % a.group;
  const float* bias = a.bias + a.begin + row - own;
  const float heat = 1.0f / float(a.temperature), own_bias = float(a.own_bias);
  float* logits = a.logits + row * a.group;
  float top = -INFINITY, total = 0.0f;
  for (int64_t j = Warp::lane(); j < a.group; j += 32) {
    logits[j] = logits[j] * heat + bias[j] + (j == own ? own_bias : 0.0f);
    top = fmaxf(top, logits[j]);
  }
  top = Warp::reduce(top, [](float x, float y) { return fmaxf(x, y); });
  for (int64_t j = Warp::lane(); j < a.group; j += 32) total += logits[j] = expf(logits[j] - top);
  const float share = 1.0f / warp_sum(total);
  for (int64_t j = Warp::lane(); j < a.group; j += 32) {
    const float chance = logits[j] * share;
    // A probability that float32 has lost must not make the loss infinite. NaN stays NaN.
    if (j == own) a.losses[a.begin + row] = -logf(chance < 1e-37f ? 1e-37f : chance);
    logits[j] = j == own ? chance - 1.0f : chance;
  }
}

// Back through the normalisation: what would only stretch the unit vector is taken away.
__global__ void __launch_bounds__(kBlock) unit_gradients_kernel(SoftmaxLossArgs a) {
  const int64_t row = Warp::in_grid();
  if (row >= 2 * (a.end - a.begin)) return;
  const float *unit = a.units + row * a.width, *sum = a.sums + row * a.width;
  const float along = warp_dot(unit, sum, a.width);
  const float scale = a.inverse_norms[row] / (float(a.temperature) * float(a.count));
  float* gradient = a.gradients + slot_of(a, row) * a.width;
  for (int64_t f = Warp::lane(); f < a.width; f += 32)
    gradient[f] = (sum[f] - along * unit[f]) * scale;
}

// The lanes that hold the first of a row's sorted slots add them all.
__global__ void __launch_bounds__(kBlock) sum_slots_kernel(SumSlotsArgs a) {
  const int64_t first = Warp::in_grid();
  if (first >= a.count) return;
  const int32_t row = a.rows[a.order[first]];
  if (first > 0 && a.rows[a.order[first - 1]] == row) return;
  for (int64_t f = Warp::lane(); f < a.width; f += 32) {
    float sum = 0.0f;
    for (int64_t i = first; i < a.count && a.rows[a.order[i]] == row; i++)
      sum += a.values[a.order[i] * a.width + f];
    a.out[row * a.width + f] = sum;
  }
}

}  // namespace nb
