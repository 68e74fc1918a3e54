// combine on the CPU; operators.h has the formula.
//
// Threads take equal runs of slots, so a hub is no slower than any other edges. The rows needed
// some slots later are prefetched.
#include <algorithm>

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

template <int N>
NB_INLINE float dot(const Value* a, const Value* b, int64_t width) {
  Floats<N> sum = {};
  int64_t f = 0;
  for (; f + N <= width; f += N) sum += read<N>(a + f) * read<N>(b + f);
  if constexpr (N > 1)
    if (f < width) return total<N>(sum) + dot<(N > 4 ? 4 : 1)>(a + f, b + f, width - f);
  return total<N>(sum);
}

template <Op kOp, int N>
static void task(const CombineArgs& args, int64_t first, int64_t last) {
  const CombineArgs c = args;
  const int64_t features = c.heads * c.width, results = kOp == kDot ? c.heads : features;
  for (int64_t slot = first; slot < last; slot++) {
    const int64_t later = std::min(slot + kAhead, c.count - 1);
    if (c.a_index) prefetch_row(c.a + c.a_index[later] * features, features);
    if (kOp != kCopy && c.b_index && c.b_index[later] != c.b_index[later - (later > 0)])
      prefetch_row(c.b + c.b_index[later] * features, features);
    if (c.out_index) __builtin_prefetch(c.out + c.out_index[later] * results, 1);

    const Value* a = c.a + row_of(c.a_index, slot) * features;
    const Value* b = kOp == kCopy ? a : c.b + row_of(c.b_index, slot) * features;
    Value* out = c.out + row_of(c.out_index, slot) * results;
    if constexpr (kOp == kDot) {
      for (int64_t h = 0; h < c.heads; h++)
        write<1>(out + h, Floats<1>{dot<N>(a + h * c.width, b + h * c.width, c.width)});
    } else {
      for (int64_t next = 0; next < features; next += N) {
        const int64_t f = std::min(next, features - N);  // the last vector may overlap
        write<N>(out + f, apply<kOp>(read<N>(a + f), read<N>(b + f)));
      }
    }
  }
}

}  // namespace nb

int nb_combine(const CombineArgs* args, const Place* on) {
  using namespace nb;
  const CombineArgs& c = *args;
  void (*run)(const CombineArgs&, int64_t, int64_t) = nullptr;
  with_longest_vector(c.op == kDot ? c.width : c.heads * c.width, [&](auto lanes) {
    constexpr int N = decltype(lanes)::value;
    if (c.op == kDot) run = task<kDot, N>;
    else with_op(c.op, [&](auto op) { run = task<decltype(op)::value, N>; });
  });
  const bool large = c.count * c.heads * c.width > kWorthThreads;
#pragma omp parallel for schedule(dynamic) num_threads(on->threads) if (large)
  for (int64_t first = 0; first < c.count; first += kSlotsPerTask)
    run(c, first, std::min(first + kSlotsPerTask, c.count));
  return 0;
}
