// combine on the CPU; families/edgewise.h has the formula.
//
// Threads take equal runs of slots, so a hub is no slower than any other edges. The rows needed
// some slots later are prefetched.
#include <algorithm>

#include "../families/edgewise.h"
#include "values.h"

namespace nb {

constexpr int64_t kAhead = 16;
constexpr int64_t kSlotsPerTask = 4096;
constexpr int64_t kPerLine = 64 / sizeof(Value);

NB_INLINE int64_t row_of(const int32_t* index, int64_t slot) { return index ? index[slot] : slot; }

// Only the start of a long row: the processor sees the rest coming.
NB_INLINE void prefetch_row(const Value* row, int64_t features) {
#pragma GCC unroll 8
  for (int64_t f = 0; f < 8 * kPerLine; f += kPerLine)
    if (f < features) __builtin_prefetch(row + f);
}

template <int N, int K = 0>
NB_INLINE float dot(const Value* a, const Value* b, int64_t width) {
  Floats<N> sum = {};
  int64_t f = 0;
  NB_EACH(k, K) sum += read<N>(a + f) * read<N>(b + f), f += N;
  for (; f + N <= width; f += N) sum += read<N>(a + f) * read<N>(b + f);
  if constexpr (N > 1)
    if (f < width) return total<N>(sum) + dot<(N > 4 ? 4 : 1)>(a + f, b + f, width - f);
  return total<N>(sum);
}

// K is the number of vectors in a row, if there is one head and that number is a common one.
// Only a is prefetched: b is either read in order, or the same for many slots.
template <int N, int K = 0>
static void dots(const CombineArgs& args, int64_t first, int64_t last) {
  const CombineArgs c = args;
  const int64_t heads = K ? 1 : c.heads, width = K ? K * N : c.width, features = heads * width;
  const int64_t ahead = last + kAhead <= c.count ? kAhead : 0;
  for (int64_t slot = first; slot < last; slot++) {
    prefetch_row(c.a + row_of(c.a_index, slot + ahead) * features, features);
    __builtin_prefetch(c.out + row_of(c.out_index, slot + ahead) * heads, 1);
    const Value* a = c.a + row_of(c.a_index, slot) * features;
    const Value* b = c.b + row_of(c.b_index, slot) * features;
    Value* out = c.out + row_of(c.out_index, slot) * heads;
    for (int64_t h = 0; h < heads; h++)
      write<1>(out + h, Floats<1>{dot<N, K>(a + h * width, b + h * width, width)});
  }
}

template <int N>
static void elements(const CombineArgs& args, int64_t first, int64_t last) {
  const CombineArgs c = args;
  const int64_t features = c.heads * c.width, ahead = last + kAhead <= c.count ? kAhead : 0;
  for (int64_t slot = first; slot < last; slot++) {
    if (c.a_index) prefetch_row(c.a + c.a_index[slot + ahead] * features, N > 4 ? features : 1);
    if (c.b_index) prefetch_row(c.b + c.b_index[slot + ahead] * features, N > 4 ? features : 1);
    const Value* a = c.a + row_of(c.a_index, slot) * features;
    const Value* b = c.b ? c.b + row_of(c.b_index, slot) * features : a;
    Value* out = c.out + row_of(c.out_index, slot) * features;
    for (int64_t next = 0; next < features; next += N) {
      const int64_t f = std::min(next, features - N);  // the last vector may overlap
      write<N>(out + f, apply(c.op, read<N>(a + f), read<N>(b + f)));
    }
  }
}

}  // namespace nb

int nb_combine(const CombineArgs* args, const Place* on) {
  using namespace nb;
  CombineArgs c = *args;
  const int64_t features = c.heads * c.width;
  auto run = elements<1>;
  with_longest_vector(c.op == kDot ? c.width : features, [&](auto lanes) {
    run = c.op == kDot ? dots<decltype(lanes)::value> : elements<decltype(lanes)::value>;
  });
  if (c.op == kDot) {
    if (!c.a_index) std::swap(c.a, c.b), std::swap(c.a_index, c.b_index);
    if (c.heads == 1 && c.width == 2 * kLanes) run = dots<kLanes, 2>;
    if (c.heads == 1 && c.width == 4 * kLanes) run = dots<kLanes, 4>;
    if (c.heads == 1 && c.width == 8 * kLanes) run = dots<kLanes, 8>;
  }
  const bool large = c.count * std::max<int64_t>(features, 16) > kWorthThreads;
#pragma omp parallel for schedule(dynamic) num_threads(on->threads) if (large)
  for (int64_t first = 0; first < c.count; first += kSlotsPerTask)
    run(c, first, std::min(first + kSlotsPerTask, c.count));
  return 0;
}
