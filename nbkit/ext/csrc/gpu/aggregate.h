// aggregate on a GPU; families/aggregate.h has the formula.
//
// The work is split as in spmm.h: a group of lanes reads one row of x together and hands the
// edges round by shuffle, with four rows in flight. Rows go in order of falling degree, and a
// heavy one gets a whole block, whose groups' results are merged in a fixed order.
//
// Promises: no atomics, so results are bitwise reproducible; any width; no allocation and no sync.
#include "values.h"

#include "../families/aggregate.h"

namespace nb {

// Min is the max of the negated messages. The lower edge id wins a tie.
template <int N>
struct Result {
  Pack<N> value;
  int32_t winner[NB_EXTREME ? N : 1];

  NB_INLINE Result of_nothing() {
    Result result;
#pragma unroll
    for (int i = 0; i < N; i++) {
      result.value.at[i] = NB_EXTREME ? -INFINITY : 0.0f;
      result.winner[NB_EXTREME ? i : 0] = -1;
    }
    return result;
  }

  __device__ __forceinline__ void take(int i, float message, int32_t edge) {
    if constexpr (!NB_EXTREME) value.at[i] += message;
    else if (message > value.at[i] || (message == value.at[i] && edge < winner[i]))
      value.at[i] = message, winner[i] = edge;
  }

  __device__ __forceinline__ void merge(const Result& other) {
#pragma unroll
    for (int i = 0; i < N; i++) take(i, other.value.at[i], other.winner[NB_EXTREME ? i : 0]);
  }
};

template <int N>
NB_INLINE Pack<N> weights(const Value* from, bool one_each) {
  return one_each ? read<N>(from) : filled<N>(widened(*from));
}

// Over the `left` slots from `begin`, taking kLanes out of every `stride`. With kWide a pack may
// span heads, and so have a weight for each value, which takes twelve more registers.
template <Op kOp, int N, int kLanes, bool kWide>
NB_INLINE Result<N> gather(const AggregateArgs& a, int32_t feature, int64_t begin, int32_t left,
                           int stride) {
  using Lanes = Group<kLanes>;
  constexpr bool kNeedsEdges = kOp != kCopy || NB_EXTREME;
  const uint32_t w_pitch = uint32_t(a.heads) * uint32_t(sizeof(Value));
  const uint32_t x_pitch = uint32_t(a.width) * w_pitch;
  const int32_t head = kOp == kCopy ? 0 : feature / int32_t(a.width);
  [[maybe_unused]] const bool one_each = kWide && (kOp == kMul || a.width == 1);
  const float sign = NB_EXTREME && a.reduce == kMin ? -1.0f : 1.0f;
  auto whole = Result<N>::of_nothing();
  for (int64_t mine = begin + Lanes::lane(); left > 0; mine += stride, left -= stride) {
    const bool has_slot = Lanes::lane() < left;
    const int32_t my_source = has_slot ? a.index[mine] : 0;
    [[maybe_unused]] const int32_t my_edge = kNeedsEdges && has_slot ? a.rows.edges[mine] : 0;
    auto part = Result<N>::of_nothing();  // summing in two levels keeps a hub's error small
    const auto take = [&](int slot, int count) {
      Pack<N> x[kInFlight], w[kInFlight] = {};
      int32_t edge[kInFlight] = {};
#pragma unroll
      for (int k = 0; k < kInFlight; k++) {  // a missing slot reads row 0, and is not counted
        x[k] = read<N>(row_at(a.x + feature, Lanes::from_lane(my_source, slot + k), x_pitch));
        if constexpr (kNeedsEdges) edge[k] = Lanes::from_lane(my_edge, slot + k);
        if constexpr (kOp != kCopy)
          w[k] = weights<N>(row_at(a.w + head, edge[k], w_pitch), one_each);
      }
#pragma unroll
      for (int k = 0; k < kInFlight; k++)
#pragma unroll
        for (int i = 0; i < N; i++) {
          const float message = apply(kOp == kAsGiven ? int(a.op) : kOp, x[k].at[i], w[k].at[i]);
          if (k < count) (NB_EXTREME ? whole : part).take(i, sign * message, edge[k]);
        }
    };
    // The common sums get a loop of whole fours, which has no branch.
    const int count = left < kLanes ? left : kLanes;
    int slot = 0;
    if constexpr (kOp != kAsGiven && !NB_EXTREME) {
#pragma unroll 1
      for (; slot + kInFlight <= count; slot += kInFlight) take(slot, kInFlight);
      if (slot < count) take(slot, count - slot);
    } else {
#pragma unroll 1
      for (; slot < count; slot += kInFlight) take(slot, count - slot);
    }
    if constexpr (!NB_EXTREME) whole.merge(part);
  }
  return whole;
}

// Told only a block's size, ptxas spills a few registers to fit one more block on a multiprocessor.
#ifdef __HIP__  // where the second number means something else
#define NB_UNSPILLED __launch_bounds__(kBlock)
#else
#define NB_UNSPILLED __launch_bounds__(kBlock, 3)
#endif

// A block owns one heavy row or kPerBlock light ones, and one tile of kLanes packs of each.
template <Op kOp, int N, int kLanes, bool kWide>
__global__ void NB_UNSPILLED aggregate_kernel(AggregateArgs a) {
  using Lanes = Group<kLanes>;
  __shared__ Result<N> partial[Lanes::kPerBlock][kLanes];
  const int32_t packs = int32_t(a.heads * a.width / N);
  const unsigned tiles = (packs + kLanes - 1) / kLanes;
  const int64_t block = blockIdx.x / tiles, heavy_rows = a.rows.heavy_rows;
  const int32_t pack = blockIdx.x % tiles * kLanes + Lanes::lane();
  const bool heavy = block < heavy_rows;
  const int64_t job =
      heavy ? block : heavy_rows + (block - heavy_rows) * Lanes::kPerBlock + Lanes::in_block();
  if (job >= a.rows.count) return;
  const int64_t row = a.rows.schedule[job], first = a.rows.offsets[row];
  const int32_t degree = int32_t(a.rows.offsets[row + 1] - first);

  // A lane past the last pack still hands edges round. It reads pack 0 and writes nothing.
  const int32_t skipped = heavy ? Lanes::in_block() * kLanes : 0;
  auto result = gather<kOp, N, kLanes, kWide>(a, pack < packs ? pack * N : 0, first + skipped,
                                              degree - skipped, heavy ? kBlock : kLanes);
  if (heavy) {
    partial[Lanes::in_block()][Lanes::lane()] = result;
    __syncthreads();
    if (Lanes::in_block() != 0) return;
#pragma unroll 1
    for (int group = 1; group < Lanes::kPerBlock; group++)
      result.merge(partial[group][Lanes::lane()]);
  }
  if (pack >= packs) return;
  const int64_t at = (row * packs + pack) * N;
#pragma unroll
  for (int i = 0; i < N; i++) {
    if constexpr (NB_EXTREME) {
      if (a.reduce == kMin) result.value.at[i] = -result.value.at[i];
      if (a.winners) a.winners[at + i] = result.winner[i];
    } else if (a.reduce == kMean && degree) {
      result.value.at[i] /= float(degree);
    }
  }
  write<N>(a.out + at, result.value);
}

// Takes the narrowest group that covers a row, up to 32 lanes.
template <int N, int kLanes = kInFlight>
int launch_aggregate(const AggregateArgs& a, void* stream) {
  const int64_t packs = a.heads * a.width / N;
  if constexpr (kLanes < 32)
    if (packs > kLanes) return launch_aggregate<N, 2 * kLanes>(a, stream);
  const int64_t light = blocks_for(a.rows.count - a.rows.heavy_rows, Group<kLanes>::kPerBlock);
  constexpr bool kWide = N > 1;
  const auto kernel = a.op == kCopy  ? aggregate_kernel<kCopy, N, kLanes, false>
                      : a.op != kMul ? aggregate_kernel<kAsGiven, N, kLanes, kWide>
                      : a.width == 1 ? aggregate_kernel<kMul, N, kLanes, kWide>
                                     : aggregate_kernel<kMul, N, kLanes, false>;
  return launch(kernel, (a.rows.heavy_rows + light) * blocks_for(packs, kLanes), a, stream);
}

}  // namespace nb

int nb_aggregate(const AggregateArgs* a, const Place* on) {
  using namespace nb;
  if (a->heads * a->width > kMostPitch / int64_t(sizeof(Value))) return kTooLarge;
  // A pack must lie within one head, or else have a weight for each of its values.
  const bool wide = a->width == 1;
  const bool in_fours = (wide || a->op == kCopy ? a->heads * a->width : a->width) % 4 == 0 &&
                        aligned_for_fours(a->x, a->out, wide ? a->w : nullptr);
  return in_fours ? launch_aggregate<4>(*a, on->stream) : launch_aggregate<1>(*a, on->stream);
}
