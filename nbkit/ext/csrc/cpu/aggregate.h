// aggregate on the CPU; families/aggregate.h has the formula.
//
// Gathering rows of x is the cost. A row's results stay in up to four vector registers while the
// rows and weights needed some edges later are prefetched. No vector straddles two heads: a
// head's last vector steps back to overlap the one before, so no width needs a scalar tail.
//
// Promises: one thread takes a row's edges in order, so the bits do not depend on the number of
// threads; a hub is summed in blocks, so its error stays small; no allocation.
#include <algorithm>

#include "../families/aggregate.h"
#include "values.h"

namespace nb {

constexpr int64_t kAhead = 24;
constexpr int64_t kRowsPerTask = 256;
constexpr int64_t kBlockOfEdges = 2048;

// Where each of a panel's vectors begins in a row of x, and in a row of w.
struct Panel {
  int64_t feature[4], head[4];
};

// What is known of a panel when it is compiled. The last two save a third of the instructions.
enum Shape {
  kWide,      // w has a value for each feature, not one for a whole vector
  kAny,       // w has a value for each vector
  kAdjacent,  // and the vectors follow one another
  kOneHead,   // and they share that value
};

template <Op kOp, Shape kShape, int N, int K, bool kWinners = NB_EXTREME>
static __attribute__((noinline)) void panel_of_rows(const AggregateArgs& args, const Panel& where,
                                                    int64_t first, int64_t last) {
  const AggregateArgs a = args;
  const int64_t features = a.heads * a.width, final = a.rows.offsets[a.rows.count] - 1;
  const float sign = a.reduce == kMin ? -1.0f : 1.0f;
  const Value *const table = a.x + where.feature[0], *const weights = a.w + where.head[0];
  int64_t feature[K], head[K];  // from those two
  NB_EACH(k, K) {
    feature[k] = kShape >= kAdjacent ? k * N : where.feature[k] - where.feature[0];
    head[k] = kShape == kOneHead ? 0 : where.head[k] - where.head[0];
  }

  for (int64_t row = first; row < last; row++) {
    const int64_t begin = a.rows.offsets[row], end = a.rows.offsets[row + 1];
    const int64_t at = row * features + where.feature[0];
    Floats<N> result[K];
    Ints<N> winner[K];
    NB_EACH(k, K) {
      result[k] = spread<N>(NB_EXTREME ? -INFINITY : 0.0f), winner[k] = Ints<N>{} - 1;
      __builtin_prefetch(a.out + at + feature[k], 1);
    }
    for (int64_t slot = begin; slot < end;) {
      const int64_t stop = std::min(slot + kBlockOfEdges, end);
      const int64_t ahead = stop + kAhead <= final ? kAhead : 0;
      Floats<N> block[K] = {};
      for (; slot < stop; slot++) {
        const Value* x = table + a.index[slot] * features;
        const Value* later = table + a.index[slot + ahead] * features;
        const int32_t edge = a.rows.edges[slot];
        NB_EACH(k, K) {
          if (k == 0 || N >= 8) __builtin_prefetch(later + feature[k]);
          Floats<N> message = read<N>(x + feature[k]);
          if constexpr (kOp != kCopy) {
            if (k == 0 || kShape == kWide)
              __builtin_prefetch(weights + a.rows.edges[slot + ahead] * a.heads + head[k]);
            const Value* w = weights + edge * a.heads + head[k];
            message = apply(kOp == kAsGiven ? a.op : int64_t(kOp), message,
                            kShape == kWide ? read<N>(w) : spread<N>(read<1>(w)[0]));
          }
          if constexpr (NB_EXTREME) {
            message *= sign;
            const Ints<N> better = message > result[k];
            result[k] = better ? message : result[k];
            if constexpr (kWinners) winner[k] = better ? Ints<N>{} + edge : winner[k];
          } else {
            block[k] += message;
          }
        }
      }
      if constexpr (!NB_EXTREME) NB_EACH(k, K) result[k] += block[k];
    }
    NB_EACH(k, K) {
      if (kWinners && a.winners) memcpy(a.winners + at + feature[k], &winner[k], 4 * N);
      if (!NB_EXTREME && a.reduce == kMean && end > begin) result[k] /= float(end - begin);
      write<N>(a.out + at + feature[k], NB_EXTREME ? result[k] * sign : result[k]);
    }
  }
}

// Only the common cases get a loop of their own, since each one lengthens the build.
template <Op kOp, int N>
static auto loop_for(const AggregateArgs& a, const Panel& panel, bool single) {
  constexpr int kFewest = kOp == kAsGiven ? 4 : 1;
  if constexpr (kOp != kCopy && N > 1)
    if (a.width == 1) return panel_of_rows<kOp, kWide, N, 4>;
  if constexpr (NB_EXTREME && kOp == kCopy && N == kLanes)
    if (!a.winners && panel.feature[3] == panel.feature[0] + 3 * N)
      return panel_of_rows<kOp, kOneHead, N, 4, false>;
  if constexpr (kOp != kAsGiven && N == kLanes)
    if (panel.feature[3] == panel.feature[0] + 3 * N)
      return kOp == kCopy || panel.head[3] == panel.head[0]
                 ? panel_of_rows<kOp, kOneHead, N, 4>
                 : panel_of_rows<kOp, kOp == kCopy ? kOneHead : kAdjacent, N, 4>;
  return single ? panel_of_rows<kOp, kAny, N, kFewest> : panel_of_rows<kOp, kAny, N, 4>;
}

// The features of a row fall into spans, which no vector straddles.
template <int N>
static void task(const AggregateArgs& a, int64_t span, int64_t first, int64_t last) {
  const int64_t per_span = (span + N - 1) / N, vectors = a.heads * a.width / span * per_span;
  for (int64_t vector = 0; vector < vectors; vector += 4) {
    Panel panel;
    for (int k = 0; k < 4; k++) {  // a short panel repeats its last vector
      const int64_t which = std::min(vector + k, vectors - 1);
      panel.feature[k] = which / per_span * span + std::min(which % per_span * N, span - N);
      panel.head[k] = a.w ? panel.feature[k] / a.width : 0;
    }
    const auto choose = a.op == kCopy  ? loop_for<kCopy, N>
                        : a.op == kMul ? loop_for<kMul, N>
                                       : loop_for<kAsGiven, N>;
    choose(a, panel, vector + 1 == vectors)(a, panel, first, last);
  }
}

}  // namespace nb

int nb_aggregate(const AggregateArgs* args, const Place* on) {
  using namespace nb;
  const AggregateArgs& a = *args;
  const int64_t features = a.heads * a.width;
  const int64_t span = a.width == 1 || a.op == kCopy ? features : a.width;
  auto run = task<1>;
  with_longest_vector(span, [&](auto lanes) { run = task<decltype(lanes)::value>; });
  const bool large = (a.rows.offsets[a.rows.count] + a.rows.count) * features > kWorthThreads;
#pragma omp parallel for schedule(dynamic) num_threads(on->threads) if (large)
  for (int64_t first = 0; first < a.rows.count; first += kRowsPerTask)
    run(a, span, first, std::min(first + kRowsPerTask, a.rows.count));
  return 0;
}
