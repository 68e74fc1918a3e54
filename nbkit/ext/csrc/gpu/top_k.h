// top_k on a GPU; families/training.h has the contract.
//
// A block ranks one user. Thread t owns the columns t, t + 256, ... and remembers the best of
// them. Each round takes the best of those 256; then the whole block looks through the winner's
// columns for its next best. So a row is read about 1 + k / 256 times, for any k. The seen list
// is searched only for a score that would take the lead.
#pragma once

#include "lanes.h"

namespace nb {

NB_INLINE uint64_t block_max(uint64_t key) {
  __shared__ uint64_t of_warp[Warp::kPerBlock];
  const auto larger = [](unsigned long long x, unsigned long long y) { return x > y ? x : y; };
  key = Warp::reduce<unsigned long long>(key, larger);
  __syncthreads();  // the last call's readers are done
  if (Warp::lane() == 0) of_warp[Warp::in_block()] = key;
  __syncthreads();
  for (int warp = 0; warp < Warp::kPerBlock; warp++) key = larger(key, of_warp[warp]);
  return key;
}

// The largest key below `limit` among the unseen columns first, first + step, ...
NB_INLINE uint64_t best_below(const TopKArgs& a, uint64_t limit, int64_t first, int64_t step) {
  const float* scores = a.scores + blockIdx.x * a.stride;
  const int32_t user = a.users[blockIdx.x];
  uint64_t best = 0;
  for (int64_t column = first; column < a.num_items; column += step) {
    const uint64_t key = rank_key(scores[column], column);
    if (key > best && key < limit && !has_entry(a.seen, user, column)) best = key;
  }
  return best;
}

__global__ void __launch_bounds__(kBlock) top_k_kernel(TopKArgs a) {
  int32_t* best = a.best + blockIdx.x * a.k;
  uint64_t mine = best_below(a, UINT64_MAX, threadIdx.x, kBlock);
  int64_t rank = 0;
  for (; rank < a.k; rank++) {
    const uint64_t winner = block_max(mine);
    if (!winner) break;
    if (threadIdx.x == 0) best[rank] = key_column(winner);
    const unsigned owner = key_column(winner) % kBlock;
    const uint64_t next =
        block_max(best_below(a, winner, owner + threadIdx.x * kBlock, kBlock * kBlock));
    if (threadIdx.x == owner) mine = next;
  }
  for (rank += threadIdx.x; rank < a.k; rank += kBlock) best[rank] = -1;
}

}  // namespace nb
