// The device half of the GPU library: nvcc compiles this file, and host.cpp exports it.
#include "bpr.h"
#include "launchers.h"
#include "spmm.h"
#include "top_k.h"

namespace nb {

int run(const SpmmArgs& a, void* stream) {
  const uintptr_t addresses = uintptr_t(a.x) | uintptr_t(a.z) | uintptr_t(a.out) |
                              uintptr_t(a.adam.mean) | uintptr_t(a.adam.variance);
  const bool in_fours = a.width % 4 == 0 && addresses % 16 == 0;
  return in_fours ? launch_spmm<4>(a, stream) : launch_spmm<1>(a, stream);
}

int run(const BprLossArgs& a, void* stream) {
  return launch(bpr_loss_kernel, blocks_for(a.count, Warp::kPerBlock), a, stream);
}

int run(const BprGradientArgs& a, void* stream) {
  return launch(bpr_gradient_kernel, blocks_for(3 * a.count, Warp::kPerBlock), a, stream);
}

int run(const SampleArgs& a, void* stream) {
  return launch(sample_kernel, blocks_for(a.count, kBlock), a, stream);
}

int run(const TopKArgs& a, void* stream) { return launch(top_k_kernel, a.count, a, stream); }

const char* describe(int status) { return cudaGetErrorString(cudaError_t(status)); }

}  // namespace nb
