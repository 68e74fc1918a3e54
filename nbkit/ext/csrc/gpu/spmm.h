// spmm on a GPU; families/training.h has the formula.
//
// Gathering rows of x is the cost, so a group of lanes reads one row together, 16 bytes a lane.
// Each lane loads one edge and hands it round by shuffle, and four rows are in flight at once.
// Rows go in order of falling degree, so the groups of a warp finish together. A heavy row gets
// a whole block, whose groups' partial sums are added in a fixed order.
//
// Promises: no atomics, so results are bitwise reproducible; any width; no allocation and no sync.
#pragma once

#include "lanes.h"

namespace nb {

// The sum over the `left` edges from `begin`, taking kLanes edges out of every `stride`. `x`
// points at this lane's pack in row 0.
template <int kFloats, int kLanes, bool kMasked>
NB_INLINE Pack<kFloats> gather(const SpmmArgs& a, const Pack<kFloats>* __restrict__ x,
                               int64_t begin, int32_t left, int stride) {
  using Lanes = Group<kLanes>;
  const uint32_t pitch = uint32_t(a.width) * uint32_t(sizeof(float));
  Pack<kFloats> sum = {};
  for (int64_t mine = begin + Lanes::lane(); left > 0; mine += stride, left -= stride) {
    const bool has_edge = Lanes::lane() < left;
    const int32_t column = has_edge ? a.graph.columns[mine] : 0;
    const float weight = has_edge ? a.graph.weights[mine] : 0.0f;
    const auto row = [&](int edge) { return *row_at(x, Lanes::from_lane(column, edge), pitch); };
    if constexpr (kMasked) {
      for (unsigned rest = Lanes::ballot(has_edge && a.x_mask[column]); rest; rest &= rest - 1) {
        const int edge = __ffs(rest) - 1;
        sum.add(Lanes::from_lane(weight, edge), row(edge));
      }
    } else {
      // Whole fours have no branch. The rest, three edges at most, are in flight together too.
      const auto add = [&](int edge, int count) {
        Pack<kFloats> rows[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; i++)
          if (i < count) rows[i] = row(edge + i);
#pragma unroll
        for (int i = 0; i < kInFlight; i++)
          if (i < count) sum.add(Lanes::from_lane(weight, edge + i), rows[i]);
      };
      const unsigned count = left < kLanes ? left : kLanes, rest = count % kInFlight;
#pragma unroll 1
      for (unsigned edge = 0; edge < count - rest; edge += kInFlight) add(edge, kInFlight);
      add(count - rest, rest);
    }
  }
  return sum;
}

template <int kFloats>
NB_INLINE void finish(const SpmmArgs& a, int32_t row, int64_t at, Pack<kFloats> sum) {
  using Floats = Pack<kFloats>;
  if (a.z && live(a.z_mask, row)) sum.add(1.0f, Floats(reinterpret_cast<const Floats*>(a.z)[at]));
  Floats* out = reinterpret_cast<Floats*>(a.out) + at;
  if (!a.adam.mean) {
    *out = sum;
    return;
  }
  Floats* means = reinterpret_cast<Floats*>(a.adam.mean) + at;
  Floats* variances = reinterpret_cast<Floats*>(a.adam.variance) + at;
  Floats parameter = *out, mean = load_once(means), variance = load_once(variances);
  const AdamRow step = adam_row(a.adam, row);
#pragma unroll
  for (int i = 0; i < kFloats; i++)
    adam_step(step, sum.at[i], parameter.at[i], mean.at[i], variance.at[i]);
  *out = parameter;
  store_once(means, mean);
  store_once(variances, variance);
}

// A block owns one heavy row or kPerBlock light ones, and one tile of kLanes packs of each.
template <int kFloats, int kLanes, bool kMasked>
__global__ void __launch_bounds__(kBlock) spmm_kernel(SpmmArgs a) {
  using Lanes = Group<kLanes>;
  __shared__ Pack<kFloats> partial[Lanes::kPerBlock][kLanes];
  const int32_t packs = int32_t(a.width / kFloats);
  const unsigned tiles = kLanes < 32 ? 1 : (packs + kLanes - 1) / kLanes;
  const int64_t block = blockIdx.x / tiles, heavy_rows = a.graph.heavy_rows;
  const int32_t pack = blockIdx.x % tiles * kLanes + Lanes::lane();
  const bool heavy = block < heavy_rows;
  const int64_t job =
      heavy ? block : heavy_rows + (block - heavy_rows) * Lanes::kPerBlock + Lanes::in_block();
  if (job >= a.graph.rows) return;
  const int32_t row = a.graph.schedule[job];
  if (!live(a.out_mask, row)) return;

  // A lane past the last pack still hands edges round. It reads pack 0 and writes nothing.
  const auto* x = reinterpret_cast<const Pack<kFloats>*>(a.x) + (pack < packs ? pack : 0);
  const int64_t begin = a.graph.offsets[row] + (heavy ? Lanes::in_block() * kLanes : 0);
  const int32_t left = int32_t(a.graph.offsets[row + 1] - begin);
  auto sum = gather<kFloats, kLanes, kMasked>(a, x, begin, left, heavy ? kBlock : kLanes);
  if (heavy) {
    partial[Lanes::in_block()][Lanes::lane()] = sum;
    __syncthreads();
    if (Lanes::in_block() != 0) return;
#pragma unroll 4
    for (int group = 1; group < Lanes::kPerBlock; group++)
      sum.add(1.0f, partial[group][Lanes::lane()]);
  }
  if (pack < packs) finish(a, row, int64_t(row) * packs + pack, sum);
}

// Takes the narrowest group that covers a row, up to 32 lanes.
template <int kFloats, int kLanes = kInFlight>
int launch_spmm(const SpmmArgs& a, void* stream) {
  const int64_t packs = a.width / kFloats;
  if constexpr (kLanes < 32)
    if (packs > kLanes) return launch_spmm<kFloats, 2 * kLanes>(a, stream);
  const int64_t light = blocks_for(a.graph.rows - a.graph.heavy_rows, Group<kLanes>::kPerBlock);
  return launch(a.x_mask ? spmm_kernel<kFloats, kLanes, true> : spmm_kernel<kFloats, kLanes, false>,
                (a.graph.heavy_rows + light) * blocks_for(packs, kLanes), a, stream);
}

}  // namespace nb
