// Graph attention on a GPU; families/attention.h has the formulas.
//
// A group of lanes takes one head of one row, with four features in each lane. Neighbouring groups
// take neighbouring heads, so a warp reads whole rows. A head that is wider than its group is cut
// into tiles, each with a group of its own that computes the whole score again. Rows go in order of
// falling degree, and each head of a heavy row gets a whole block, whose groups take turns at the
// edges and then merge their sums in a fixed order.
//
// Promises: no atomics, so results are bitwise reproducible; any width; no allocation and no sync.
#include "values.h"

#include "../families/attention.h"

namespace nb {

using Four = Pack<4>;

constexpr float kLowest = -3.402823466e38f;
constexpr int kBlocksAtOnce = 2;  // left to choose, ptxas spills registers to fit a third or fourth

// What a lane holds of a node: query and gradient at a destination, or key and value at a source.
struct Node {
  int32_t id;
  Four key, value;
};

struct Edge {
  Node other;
  int64_t place;  // in `factor`
  float factor;
};

// kInFours says that widths and addresses let a lane load its four features at once.
template <int kLanes, bool kInFours>
struct Job {
  using Lanes = Group<kLanes>;
  static constexpr int kTile = 4 * kLanes;

  const AttentionArgs& a;
  const Value *own_keys, *own_values, *keys, *values;
  int heads, key_width, value_width, tiles, head, feature;
  bool is_heavy, is_idle, has_edges;
  int64_t first, end;
  float constant;
  Node own;
  Four vector;

  __device__ __forceinline__ Job(const AttentionArgs& args, bool by_source) : a(args) {
    own_keys = by_source ? a.key : a.query, own_values = by_source ? a.value : a.gradient;
    keys = by_source ? a.query : a.key, values = by_source ? a.gradient : a.value;
    heads = int(a.heads), key_width = int(a.key_width), value_width = int(a.value_width);
    tiles = ((key_width > value_width ? key_width : value_width) - 1) / kTile + 1;
    constant = float(a.constant);
    const int per_row = heads * tiles;
    const int64_t heavy_jobs = a.rows.heavy_rows * per_row;
    is_heavy = blockIdx.x < heavy_jobs;
    const int64_t job =
        is_heavy ? int64_t(blockIdx.x) : Lanes::in_grid() - heavy_jobs * (Lanes::kPerBlock - 1);
    const int64_t turn = job / per_row;
    is_idle = turn >= a.rows.count;
    if (is_idle) return;
    const int part = int(job - turn * per_row), row = a.rows.schedule[turn];
    head = part / tiles, feature = part % tiles * kTile + Lanes::lane() * 4;
    first = a.rows.offsets[row], end = a.rows.offsets[row + 1], has_edges = first < end;
    if (is_heavy) first += Lanes::in_block();
    own = node(own_keys, own_values, row);
    vector = a.vector ? four(a.vector, 0, key_width, feature) : Four{};
  }

  __device__ __forceinline__ int64_t place_of(int32_t id) const {
    return int64_t(id) * heads + head;
  }

  // Zeros past the head's end.
  __device__ __forceinline__ Four four(const Value* table, int32_t id, int width, int at) const {
    const Value* from = table + place_of(id) * width;
    Four pack = {};
    if constexpr (kInFours) {
      if (at < width) pack = read<4>(from + at);
    } else {
#pragma unroll
      for (int i = 0; i < 4; i++)
        if (at + i < width) pack.at[i] = widened(from[at + i]);
    }
    return pack;
  }

  __device__ __forceinline__ Node node(const Value* key, const Value* value, int32_t id) const {
    const bool is_scalar = a.score == kGat;  // then every lane has it
    return {id, is_scalar ? Four{{widened(key[place_of(id)])}} : four(key, id, key_width, feature),
            value ? four(value, id, value_width, feature) : Four{}};
  }

  // Calls use(edge) in order, having asked for the rows of kAtOnce edges.
  template <int kAtOnce, class Use>
  __device__ __forceinline__ void each_edge(Use use) const {
    const int stride = is_heavy ? Lanes::kPerBlock : 1;
    for (int64_t slot = first; slot < end; slot += kAtOnce * stride) {
      Edge edges[kAtOnce];
#pragma unroll
      for (int e = 0; e < kAtOnce; e++) {
        const int64_t at = slot + e * stride < end ? slot + e * stride : slot;
        const int64_t place = a.factor ? place_of(a.rows.edges[at]) : 0;
        edges[e] = {node(keys, values, a.others[at]), place,
                    a.factor ? widened(a.factor[place]) : 1};
      }
#pragma unroll
      for (int e = 0; e < kAtOnce; e++)
        if (slot + e * stride < end) use(edges[e]);
    }
  }

  __device__ __forceinline__ float slope(float sum) const { return sum > 0 ? 1 : constant; }

  // Every pass must round a score alike, or a large one would stray from the highest. So each
  // product is an explicit fmaf, which no compiler merges with its neighbours.
  __device__ __forceinline__ float add_terms(float total, bool leaky, const Four& x, const Four& y,
                                             const Four& weights) const {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float sum = x.at[i] + y.at[i];
      total = leaky ? fmaf(sum * slope(sum), weights.at[i], total) : fmaf(x.at[i], y.at[i], total);
    }
    return total;
  }

  // Over the whole head. x and y are this lane's features of the two tables.
  __device__ __forceinline__ float product(bool leaky, const Four& x, const Four& y,
                                           const Value* xs, const Value* ys, int32_t other,
                                           int width) const {
    float total = 0;
    if (kLanes < 32 || tiles == 1) {
      total = add_terms(total, leaky, x, y, vector);
    } else {
#pragma unroll 1
      for (int at = Lanes::lane() * 4; at < width; at += kTile)
        total = add_terms(total, leaky, four(xs, own.id, width, at), four(ys, other, width, at),
                          leaky ? four(a.vector, 0, width, at) : Four{});
    }
    return Lanes::reduce(total, [](float p, float q) { return p + q; });
  }

  __device__ __forceinline__ float score(const Node& other) const {
    if (a.score == kGat) {
      const float sum = own.key.at[0] + other.key.at[0];
      return fmaf(sum, slope(sum), 0);
    }
    const bool leaky = a.score == kGatv2;
    const float total = product(leaky, own.key, other.key, own_keys, keys, other.id, key_width);
    return fmaf(total, leaky ? 1 : constant, 0);
  }

  __device__ __forceinline__ float gradient_dot_value(const Node& other) const {
    return product(false, own.value, other.value, own_values, values, other.id, value_width);
  }

  // The score's derivative by this end's features, but for the vector.
  __device__ __forceinline__ Four derivative(const Node& other) const {
    Four pack;
#pragma unroll
    for (int i = 0; i < 4; i++)
      pack.at[i] = a.score == kDotScore ? constant * other.key.at[i]
                                        : slope(own.key.at[i] + other.key.at[i]);
    return pack;
  }

  // Over the groups that share a heavy row. Each of them gets the result.
  template <class Combine>
  __device__ __forceinline__ Four across(Four* shared, Four mine, Combine combine) const {
    if (!is_heavy) return mine;
    __syncthreads();  // the last result has been read
    shared[threadIdx.x] = mine;
#pragma unroll 1
    for (unsigned step = kBlock / 2; step >= kLanes; step /= 2) {
      __syncthreads();
      if (threadIdx.x >= step) continue;
#pragma unroll
      for (int i = 0; i < 4; i++)
        mine.at[i] = combine(mine.at[i], shared[threadIdx.x + step].at[i]);
      shared[threadIdx.x] = mine;
    }
    __syncthreads();
    return shared[Lanes::lane()];
  }

  __device__ __forceinline__ Four total(Four* shared, const Four& mine) const {
    return across(shared, mine, [](float p, float q) { return p + q; });
  }

  __device__ __forceinline__ bool writes() const { return !is_heavy || Lanes::in_block() == 0; }

  __device__ __forceinline__ void put(Value* table, int width, const Four& pack) const {
    Value* const to = table + place_of(own.id) * width;
    if (kInFours && feature + 4 <= width) return write<4>(to + feature, pack);
#pragma unroll
    for (int i = 0; i < 4; i++)
      if (feature + i < width) narrow(to[feature + i], pack.at[i]);
  }

  __device__ __forceinline__ void put_own(Four sum) const {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (a.score != kGatv2 || feature + i >= key_width) continue;
      a.vector_shares[place_of(own.id) * key_width + feature + i] =
          has_edges ? sum.at[i] * own.key.at[i] : 0;
      sum.at[i] *= vector.at[i];
    }
    put(a.by_own, key_width, sum);
  }
};

NB_INLINE Four times(Four pack, float factor) {
#pragma unroll
  for (int i = 0; i < 4; i++) pack.at[i] *= factor;
  return pack;
}

// The highest score starts finite, so that a first score of -inf adds 0 and not NaN.
template <int kLanes, bool kInFours>
__global__ void __launch_bounds__(kBlock, kBlocksAtOnce) attend_kernel(AttentionArgs a) {
  __shared__ Four shared[kBlock];
  const Job<kLanes, kInFours> job(a, false);
  if (job.is_idle) return;
  float highest = kLowest, total = 0;
  Four sum = {};
  const auto raise_to = [&](float score) {
    const float shrink = expf(highest - score);
    highest = score, total *= shrink, sum = times(sum, shrink);
  };
  job.template each_edge<kInFours ? kInFlight : 2>([&](const Edge& edge) {
    const float score = job.score(edge.other);
    if (score > highest) raise_to(score);
    const float power = expf(score - highest);
    total += power, sum.add(power * edge.factor, edge.other.value);
  });
  if (job.is_heavy) {
    raise_to(job.across(shared, {{highest}}, [](float p, float q) { return fmaxf(p, q); }).at[0]);
    total = job.total(shared, {{total}}).at[0], sum = job.total(shared, sum);
  }
  if (!job.writes()) return;
  const float reciprocal = job.has_edges ? 1 / total : 0;
  job.put(a.out, job.value_width, times(sum, reciprocal));
  float* const normalizers = a.normalizers + 2 * job.place_of(job.own.id);
  if (job.feature == 0) normalizers[0] = highest, normalizers[1] = reciprocal;
}

// `expected` is known only at a row's end, so its term has a sum of its own: one read of the edges
// then serves.
template <int kLanes, bool kInFours>
__global__ void __launch_bounds__(kBlock, kBlocksAtOnce) by_destination_kernel(AttentionArgs a) {
  __shared__ Four shared[kBlock];
  const Job<kLanes, kInFours> job(a, false);
  if (job.is_idle) return;
  const int64_t place = job.place_of(job.own.id);
  const float highest = a.normalizers[2 * place], reciprocal = a.normalizers[2 * place + 1];
  float expected = 0;
  Four by_change = {}, by_weight = {};
  job.template each_edge<2>([&](const Edge& edge) {
    const float weight = expf(job.score(edge.other) - highest) * reciprocal;
    const float by_factor = weight * job.gradient_dot_value(edge.other);
    if (a.by_factor && job.feature == 0) narrow(a.by_factor[edge.place], by_factor);
    const Four derivative = job.derivative(edge.other);
    expected += by_factor * edge.factor;
    by_change.add(by_factor * edge.factor, derivative), by_weight.add(weight, derivative);
  });
  expected = job.total(shared, {{expected}}).at[0];
  by_change.add(-expected, by_weight);
  by_change = job.total(shared, by_change);
  if (!job.writes()) return;
  job.put_own(by_change);
  if (job.feature == 0) a.expected[place] = expected;
}

template <int kLanes, bool kInFours>
__global__ void __launch_bounds__(kBlock, kBlocksAtOnce) by_source_kernel(AttentionArgs a) {
  __shared__ Four shared[kBlock];
  const Job<kLanes, kInFours> job(a, true);
  if (job.is_idle) return;
  Four by_key = {}, by_value = {};
  job.template each_edge<2>([&](const Edge& edge) {
    const int64_t place = job.place_of(edge.other.id);
    const float highest = a.normalizers[2 * place], reciprocal = a.normalizers[2 * place + 1];
    const float expected = a.expected[place];
    const float weight = expf(job.score(edge.other) - highest) * reciprocal;
    const float change = edge.factor * job.gradient_dot_value(edge.other);
    by_key.add(weight * (change - expected), job.derivative(edge.other));
    by_value.add(weight * edge.factor, edge.other.value);
  });
  by_key = job.total(shared, by_key), by_value = job.total(shared, by_value);
  if (!job.writes()) return;
  job.put_own(by_key);
  job.put(a.by_value, job.value_width, by_value);
}

enum Pass { kAttend, kByDestination, kBySource };

// Takes the narrowest group that holds a head, up to 32 lanes. Widths that are no multiple of four
// are rarer, and have only two sizes of group, since each size lengthens the build.
template <bool kInFours, int kLanes = kInFours ? 2 : 4>
int launch_pass(Pass pass, const AttentionArgs& a, void* stream) {
  const int64_t width = a.key_width > a.value_width ? a.key_width : a.value_width;
  if constexpr (kLanes < 32)
    if (width > 4 * kLanes)
      return launch_pass<kInFours, kInFours ? 2 * kLanes : 32>(pass, a, stream);
  if (a.heads * width > kMostPitch / 4) return kTooLarge;
  const int64_t per_row = a.heads * blocks_for(width, 4 * kLanes), heavy = a.rows.heavy_rows;
  const int64_t light = blocks_for((a.rows.count - heavy) * per_row, Group<kLanes>::kPerBlock);
  const int64_t blocks = heavy * per_row + light;
  if (pass == kAttend) return launch(attend_kernel<kLanes, kInFours>, blocks, a, stream);
  if (pass == kBySource) return launch(by_source_kernel<kLanes, kInFours>, blocks, a, stream);
  return launch(by_destination_kernel<kLanes, kInFours>, blocks, a, stream);
}

inline int run(Pass pass, const AttentionArgs& a, void* stream) {
  const bool keys_fit =
      a.score == kGat ||
      (a.key_width % 4 == 0 && aligned_for_fours(a.query, a.key, a.vector, a.by_own));
  const bool values_fit =
      a.value_width % 4 == 0 && aligned_for_fours(a.value, a.gradient, a.out, a.by_value);
  return keys_fit && values_fit ? launch_pass<true>(pass, a, stream)
                                : launch_pass<false>(pass, a, stream);
}

}  // namespace nb

int nb_attend(const AttentionArgs* a, const Place* on) {
  return nb::run(nb::kAttend, *a, on->stream);
}

int nb_attention_by_destination(const AttentionArgs* a, const Place* on) {
  return nb::run(nb::kByDestination, *a, on->stream);
}

int nb_attention_by_source(const AttentionArgs* a, const Place* on) {
  return nb::run(nb::kBySource, *a, on->stream);
}
