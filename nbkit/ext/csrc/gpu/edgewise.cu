// combine and softmax on a GPU; families/edgewise.h has the formulas.
//
// Promises: no atomics, so results are bitwise reproducible; any width; no allocation and no sync.
#include "values.h"

#include "../families/edgewise.h"

namespace nb {

NB_INLINE int64_t row_of(const int32_t* index, int64_t slot) { return index ? index[slot] : slot; }

// A thread for each pack of the result.
template <int N>
__global__ void __launch_bounds__(kBlock) elementwise_kernel(CombineArgs c) {
  const int64_t features = c.heads * c.width, at = (int64_t(blockIdx.x) * kBlock + threadIdx.x) * N;
  const int64_t slot = at / features, feature = at - slot * features;
  if (slot >= c.count) return;
  Pack<N> a = read<N>(c.a + row_of(c.a_index, slot) * features + feature);
  if (c.op != kCopy) {
    const Pack<N> b = read<N>(c.b + row_of(c.b_index, slot) * features + feature);
#pragma unroll
    for (int i = 0; i < N; i++) a.at[i] = apply(int(c.op), a.at[i], b.at[i]);
  }
  write<N>(c.out + row_of(c.out_index, slot) * features + feature, a);
}

// A group of lanes for each head of each slot. Neighbouring slots share their row of b, which
// so stays in the first-level cache.
template <int N, int kLanes>
__global__ void __launch_bounds__(kBlock) dot_kernel(CombineArgs c) {
  using Lanes = Group<kLanes>;
  const int64_t job = Lanes::in_grid(), slot = c.heads == 1 ? job : job / c.heads;
  if (slot >= c.count) return;
  const int64_t head = job - slot * c.heads;
  const Value* a = c.a + (row_of(c.a_index, slot) * c.heads + head) * c.width;
  const Value* b = c.b + (row_of(c.b_index, slot) * c.heads + head) * c.width;
  float sum = 0;
#pragma unroll 4
  for (int64_t f = Lanes::lane() * N; f < c.width; f += kLanes * N) {
    const Pack<N> left = read<N>(a + f), right = read<N>(b + f);
#pragma unroll
    for (int i = 0; i < N; i++) sum += left.at[i] * right.at[i];
  }
  sum = Lanes::reduce(sum, [](float x, float y) { return x + y; });
  if (Lanes::lane() == 0) narrow(c.out[row_of(c.out_index, slot) * c.heads + head], sum);
}

// Takes the narrowest group whose lanes need no more than two packs each, up to 32 lanes.
template <int N, int kLanes = 2>
int launch_dot(const CombineArgs& c, void* stream) {
  if constexpr (kLanes < 32)
    if (c.width > 2 * kLanes * N) return launch_dot<N, 2 * kLanes>(c, stream);
  const int64_t blocks = blocks_for(c.count * c.heads, Group<kLanes>::kPerBlock);
  return launch(dot_kernel<N, kLanes>, blocks, c, stream);
}

template <int N>
int launch_combine(const CombineArgs& c, void* stream) {
  if (c.op == kDot) return launch_dot<N>(c, stream);
  const int64_t packs = c.count * c.heads * c.width / N;
  return launch(elementwise_kernel<N>, blocks_for(packs, kBlock), c, stream);
}

using Team = Group<16>;

// Over a group's lanes or, for a heavy row, over the whole block.
template <int N, class Combine>
NB_INLINE void across(bool heavy, Pack<N>* shared, Pack<N>& values, Combine combine) {
#pragma unroll
  for (int i = 0; i < N; i++) values.at[i] = Team::reduce(values.at[i], combine);
  if (!heavy) return;
  if (Team::lane() == 0) shared[Team::in_block()] = values;
  __syncthreads();
  values = shared[Team::lane()];
#pragma unroll
  for (int i = 0; i < N; i++) values.at[i] = Team::reduce(values.at[i], combine);
}

template <int N, class Function>
NB_INLINE Pack<N> each(Pack<N> left, const Pack<N>& right, Function function) {
#pragma unroll
  for (int i = 0; i < N; i++) left.at[i] = function(left.at[i], right.at[i]);
  return left;
}

// A block owns N neighbouring heads, which are one load, of one heavy row or of kPerBlock light
// ones. Lanes take turns at the edges and keep their first logits in registers, so a short row is
// read only once.
template <int N>
__global__ void __launch_bounds__(kBlock) softmax_kernel(SoftmaxArgs a) {
  constexpr int kKept = 2;
  static_assert(Team::kPerBlock == 16, "each lane reads one group's result");
  __shared__ Pack<N> highests[Team::kPerBlock], sums[Team::kPerBlock];
  const unsigned packs = unsigned(a.heads / N);
  const int64_t block = blockIdx.x / packs, head = blockIdx.x % packs * N;
  const int64_t heavy_rows = a.rows.heavy_rows;
  const bool heavy = block < heavy_rows;
  const int64_t job =
      heavy ? block : heavy_rows + (block - heavy_rows) * Team::kPerBlock + Team::in_block();
  if (job >= a.rows.count) return;
  const int64_t row = a.rows.schedule[job], end = a.rows.offsets[row + 1];
  const int64_t first = a.rows.offsets[row] + (heavy ? int(threadIdx.x) : Team::lane());
  const int64_t stride = heavy ? kBlock : 16, rest = first + kKept * stride;
  const auto place = [&](int64_t slot) { return a.rows.edges[slot] * a.heads + head; };
  const auto logits = [&](int64_t slot) { return read<N>(a.logits + place(slot)); };
  const auto larger = [](float x, float y) { return fmaxf(x, y); };
  const auto plus = [](float x, float y) { return x + y; };
  const auto times = [](float x, float y) { return x * y; };
  const auto shifted_exp = [](float x, float highest) { return expf(x - highest); };

  const Pack<N> nothing = filled<N>(-INFINITY);
  Pack<N> kept[kKept], highest = nothing, sum = {};
#pragma unroll
  for (int k = 0; k < kKept; k++) {
    kept[k] = first + k * stride < end ? logits(first + k * stride) : nothing;
    highest = each(highest, kept[k], larger);
  }
  for (int64_t slot = rest; slot < end; slot += stride)
    highest = each(highest, logits(slot), larger);
  across(heavy, highests, highest, larger);

#pragma unroll
  for (int k = 0; k < kKept; k++) {
    kept[k] = each(kept[k], highest, shifted_exp);
    sum = each(sum, kept[k], plus);
  }
  for (int64_t slot = rest; slot < end; slot += stride)
    sum = each(sum, each(logits(slot), highest, shifted_exp), plus);
  across(heavy, sums, sum, plus);
  const Pack<N> scale = each(filled<N>(1), sum, [](float x, float y) { return x / y; });

#pragma unroll
  for (int k = 0; k < kKept; k++)
    if (first + k * stride < end)
      write<N>(a.out + place(first + k * stride), each(kept[k], scale, times));
  for (int64_t slot = rest; slot < end; slot += stride)
    write<N>(a.out + place(slot), each(each(logits(slot), highest, shifted_exp), scale, times));
}

}  // namespace nb

int nb_combine(const CombineArgs* c, const Place* on) {
  using namespace nb;
  const bool dot = c->op == kDot;
  const bool in_fours = (dot ? c->width : c->heads * c->width) % 4 == 0 &&
                        aligned_for_fours(c->a, c->b, dot ? nullptr : c->out);
  return in_fours ? launch_combine<4>(*c, on->stream) : launch_combine<1>(*c, on->stream);
}

int nb_softmax(const SoftmaxArgs* a, const Place* on) {
  using namespace nb;
  const int64_t light = blocks_for(a->rows.count - a->rows.heavy_rows, Team::kPerBlock);
  const int64_t blocks = (a->rows.heavy_rows + light) * a->heads;
  return a->heads % 4 == 0 && aligned_for_fours(a->logits, a->out)
             ? launch(softmax_kernel<4>, blocks / 4, *a, on->stream)
             : launch(softmax_kernel<1>, blocks, *a, on->stream);
}
