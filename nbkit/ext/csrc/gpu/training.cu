// The training primitives on a GPU.
#include "bpr.h"
#include "sampled_softmax.h"
#include "spmm.h"
#include "top_k.h"

using namespace nb;

int nb_spmm(const SpmmArgs* a, const Place* on) {
  if (a->width > kMostPitch / int64_t(sizeof(float))) return kTooLarge;
  const uintptr_t addresses = uintptr_t(a->x) | uintptr_t(a->z) | uintptr_t(a->out) |
                              uintptr_t(a->adam.mean) | uintptr_t(a->adam.variance);
  const bool in_fours = a->width % 4 == 0 && addresses % 16 == 0;
  return in_fours ? launch_spmm<4>(*a, on->stream) : launch_spmm<1>(*a, on->stream);
}

int nb_bpr_loss(const BprLossArgs* a, const Place* on) {
  return launch(bpr_loss_kernel, blocks_for(a->count, Warp::kPerBlock), *a, on->stream);
}

int nb_bpr_gradient(const BprGradientArgs* a, const Place* on) {
  return launch(bpr_gradient_kernel, blocks_for(3 * a->count, Warp::kPerBlock), *a, on->stream);
}

int nb_unit_rows(const SoftmaxLossArgs* a, const Place* on) {
  const int64_t rows = 2 * (a->end - a->begin);
  return launch(unit_rows_kernel, blocks_for(rows, Warp::kPerBlock), *a, on->stream);
}

int nb_softmax_loss(const SoftmaxLossArgs* a, const Place* on) {
  const int64_t rows = a->end - a->begin;
  return launch(softmax_loss_kernel, blocks_for(rows, Warp::kPerBlock), *a, on->stream);
}

int nb_unit_gradients(const SoftmaxLossArgs* a, const Place* on) {
  const int64_t rows = 2 * (a->end - a->begin);
  return launch(unit_gradients_kernel, blocks_for(rows, Warp::kPerBlock), *a, on->stream);
}

int nb_sum_slots(const SumSlotsArgs* a, const Place* on) {
  return launch(sum_slots_kernel, blocks_for(a->count, Warp::kPerBlock), *a, on->stream);
}

int nb_sample(const SampleArgs* a, const Place* on) {
  return launch(sample_kernel, blocks_for(a->count, kBlock), *a, on->stream);
}

int nb_top_k(const TopKArgs* a, const Place* on) {
  return launch(top_k_kernel, a->count, *a, on->stream);
}
