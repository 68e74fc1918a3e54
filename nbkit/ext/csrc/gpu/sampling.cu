// Neighbour sampling on a GPU; families/sampling.h has the contracts.
//
// A thread picks a row's edges, which takes one draw for each. To relabel, every node enters a hash
// table that keeps its earliest place, and a prefix sum over the earliest ones numbers them.
//
// Promises: the same sample as on the CPU, since a minimum does not depend on the order of the
// atomics; no allocation and no sync, so a hop's sizes are read once, after all of it is queued.
#include "lanes.h"

#include "../sampling.h"

namespace nb {

NB_INLINE int64_t thread_in_grid() { return int64_t(blockIdx.x) * kBlock + threadIdx.x; }

// A prefix sum takes two kernels. After them, the sum of the values before place i is
// sums[i] + totals[i / kBlock].

struct Sums {
  int64_t before, total;
};

// Over the threads of a block, which all make this call.
NB_INLINE Sums sums_in_block(int64_t value) {
  __shared__ int64_t of_warps[Warp::kPerBlock];
  const int lane = Warp::lane();
  int64_t sum = value;
  for (int step = 1; step < 32; step *= 2) {
    const int64_t earlier = Warp::from_lane(sum, lane < step ? lane : lane - step);
    if (lane >= step) sum += earlier;
  }
  if (lane == 31) of_warps[Warp::in_block()] = sum;
  __syncthreads();
  Sums sums = {sum - value, 0};
  for (int warp = 0; warp < Warp::kPerBlock; warp++) {
    if (warp < Warp::in_block()) sums.before += of_warps[warp];
    sums.total += of_warps[warp];
  }
  __syncthreads();
  return sums;
}

NB_INLINE void begin_sum(int64_t value, int64_t last, int64_t* sums, int64_t* totals) {
  const Sums mine = sums_in_block(value);
  if (thread_in_grid() <= last) sums[thread_in_grid()] = mine.before;
  if (threadIdx.x == 0) totals[blockIdx.x] = mine.total;
}

struct Totals {
  const int64_t* values;
  int64_t* before;  // may be `values`
  int64_t count;
};

__global__ void __launch_bounds__(kBlock) finish_sum_kernel(Totals a) {
  int64_t carried = 0;
  for (int64_t first = 0; first < a.count; first += kBlock) {
    const int64_t i = first + threadIdx.x;
    const Sums sums = sums_in_block(i < a.count ? a.values[i] : 0);
    if (i < a.count) a.before[i] = carried + sums.before;
    carried += sums.total;
  }
}

__global__ void __launch_bounds__(kBlock) count_kernel(PickArgs a) {
  const int64_t row = thread_in_grid();
  const int64_t count = row < a.rows ? picks_among(a, slots_of(a, row).degree) : 0;
  begin_sum(count, a.rows, a.starts, a.totals);
}

__global__ void __launch_bounds__(kBlock) starts_kernel(PickArgs a) {
  if (thread_in_grid() <= a.rows) a.starts[thread_in_grid()] += a.totals[blockIdx.x];
}

__global__ void __launch_bounds__(kBlock) pick_kernel(PickArgs a) {
  const int64_t row = thread_in_grid();
  if (row >= a.rows || a.starts[a.rows] >= kRefused) return;
  pick_uniformly(a, row);
  for (int64_t e = a.starts[row]; e < a.starts[row + 1]; e++) follow(a, e);
}

// For a fan-out of -1, where one row may have a million edges: the lanes of a warp share it.
__global__ void __launch_bounds__(kBlock) pick_all_kernel(PickArgs a) {
  const int64_t row = Warp::in_grid();
  if (row >= a.rows || a.starts[a.rows] >= kRefused) return;
  const int64_t first = a.starts[row], end = a.starts[row + 1], begin = slots_of(a, row).begin;
  for (int64_t e = first + Warp::lane(); e < end; e += 32) {
    a.owners[e] = row;
    a.edges[e] = begin + e - first;
    follow(a, e);
  }
}

// The known nodes and then the found ones form one list, and the table holds places in it.

NB_INLINE int64_t count_of(const RelabelArgs& a) {
  return !a.count ? a.room : *a.count <= a.room ? *a.count : 0;
}

struct Node {
  int64_t id, root;
};

NB_INLINE Node node_at(const RelabelArgs& a, int64_t place) {
  if (place < a.known) return {a.nodes[place], a.roots ? a.roots[place] : 0};
  return {a.found[place - a.known], a.roots ? a.found_roots[place - a.known] : 0};
}

NB_INLINE bool is_at(const RelabelArgs& a, const Node& node, int64_t place) {
  const Node other = node_at(a, place);
  return node.id == other.id && node.root == other.root;
}

__global__ void __launch_bounds__(kBlock) clear_kernel(RelabelArgs a) {
  if (thread_in_grid() < a.capacity) a.table[thread_in_grid()] = -1;
}

__global__ void __launch_bounds__(kBlock) insert_kernel(RelabelArgs a) {
  const int64_t place = thread_in_grid();
  if (place >= a.known + count_of(a)) return;
  const Node node = node_at(a, place);
  int64_t at = home_of(a, node.id, node.root);
  for (;; at = (at + 1) & (a.capacity - 1)) {
    const int32_t holder = atomicCAS(a.table + at, -1, int32_t(place));
    if (holder < 0) break;
    if (!is_at(a, node, holder)) continue;
    if (holder > place) atomicMin(a.table + at, int32_t(place));
    break;
  }
  if (place >= a.known) a.entries[place - a.known] = int32_t(at);
}

__global__ void __launch_bounds__(kBlock) rank_kernel(RelabelArgs a) {
  const int64_t e = thread_in_grid();
  const bool is_new = e < count_of(a) && a.table[a.entries[e]] == a.known + e;
  begin_sum(is_new, a.room, a.ranks, a.totals);
}

NB_INLINE int64_t new_label(const RelabelArgs& a, int64_t e) {
  return a.known + a.ranks[e] + a.totals[e / kBlock];
}

__global__ void __launch_bounds__(kBlock) label_kernel(RelabelArgs a) {
  const int64_t e = thread_in_grid(), count = count_of(a);
  if (e == count) *a.sizes = a.count && *a.count != count ? -1 : (count << 32) + new_label(a, e);
  if (e >= count) return;
  const int64_t earliest = a.table[a.entries[e]];
  const int64_t label = earliest < a.known ? earliest : new_label(a, earliest - a.known);
  if (earliest == a.known + e) {
    a.nodes[label] = a.found[e];
    if (a.roots) a.roots[label] = a.found_roots[e];
  }
  a.found[e] = label;
}

}  // namespace nb

using namespace nb;

int nb_count_edges(const PickArgs* a, const Place* on) {
  const int64_t blocks = blocks_for(a->rows + 1, kBlock);
  int status = launch(count_kernel, blocks, *a, on->stream);
  const Totals totals = {a->totals, a->totals, blocks};
  if (!status) status = launch(finish_sum_kernel, 1, totals, on->stream);
  return status ? status : launch(starts_kernel, blocks, *a, on->stream);
}

int nb_pick_edges(const PickArgs* a, const Place* on) {
  if (a->fanout >= 0) return launch(pick_kernel, blocks_for(a->rows, kBlock), *a, on->stream);
  return launch(pick_all_kernel, blocks_for(a->rows, Warp::kPerBlock), *a, on->stream);
}

int nb_relabel(const RelabelArgs* a, const Place* on) {
  const int64_t blocks = blocks_for(a->room + 1, kBlock), places = a->known + a->room;
  int status = launch(clear_kernel, blocks_for(a->capacity, kBlock), *a, on->stream);
  if (!status) status = launch(insert_kernel, blocks_for(places, kBlock), *a, on->stream);
  if (!status) status = launch(rank_kernel, blocks, *a, on->stream);
  const Totals totals = {a->totals, a->totals, blocks};
  if (!status) status = launch(finish_sum_kernel, 1, totals, on->stream);
  return status ? status : launch(label_kernel, blocks, *a, on->stream);
}
