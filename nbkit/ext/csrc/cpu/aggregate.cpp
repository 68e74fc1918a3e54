// aggregate on the CPU; operators.h has the formula.
//
// Gathering rows of x is the cost. A row's results stay in up to four vector registers while the
// rows and weights needed some edges later are prefetched. No vector straddles two heads: a
// head's last vector steps back to overlap the one before, so no width needs a scalar tail.
//
// Promises: one thread takes a row's edges in order, so the bits do not depend on the number of
// threads; a hub is summed in blocks, so its error stays small; no allocation.
#include <algorithm>

#include "values.h"

namespace nb {

constexpr int64_t kAhead = 24;
constexpr int64_t kRowsPerTask = 256;
constexpr int64_t kBlockOfEdges = 2048;

// Where each of a panel's vectors begins in a row of x, and in a row of w.
struct Panel {
  int64_t feature[4], head[4];
};

// kWide: w has a value for each feature, not one for a whole vector.
template <Op kOp, bool kWide, int N, int K>
static void panel_of_rows(const AggregateArgs& args, const Panel& where, int64_t first,
                          int64_t last) {
  const AggregateArgs a = args;
  const Panel panel = where;
  const int64_t features = a.heads * a.width, final = a.rows.offsets[a.rows.count] - 1;
  const float sign = a.reduce == kMin ? -1.0f : 1.0f;

  for (int64_t row = first; row < last; row++) {
    const int64_t begin = a.rows.offsets[row], end = a.rows.offsets[row + 1];
    Floats<N> result[K];
    Ints<N> winner[K];
    for (int k = 0; k < K; k++) {
      result[k] = spread<N>(NB_EXTREME ? -INFINITY : 0.0f), winner[k] = Ints<N>{} - 1;
      __builtin_prefetch(a.out + row * features + panel.feature[k], 1);
    }
    for (int64_t slot = begin; slot < end;) {
      Floats<N> block[K] = {};
      for (const int64_t stop = std::min(slot + kBlockOfEdges, end); slot < stop; slot++) {
        const int64_t later = std::min(slot + kAhead, final);
        const Value *x = a.x + a.index[slot] * features, *next = a.x + a.index[later] * features;
        const int32_t edge = a.rows.edges[slot];
#pragma GCC unroll 4
        for (int k = 0; k < K; k++) {
          if (k == 0 || N >= 8) __builtin_prefetch(next + panel.feature[k]);
          Floats<N> message = read<N>(x + panel.feature[k]);
          if constexpr (kOp != kCopy) {
            if (k == 0 || kWide)
              __builtin_prefetch(a.w + a.rows.edges[later] * a.heads + panel.head[k]);
            const Value* w = a.w + edge * a.heads + panel.head[k];
            message = apply<kOp>(message, kWide ? read<N>(w) : spread<N>(read<1>(w)[0]));
          }
          if constexpr (NB_EXTREME) {
            message *= sign;
            const Ints<N> better = message > result[k];
            result[k] = better ? message : result[k];
            winner[k] = better ? Ints<N>{} + edge : winner[k];
          } else {
            block[k] += message;
          }
        }
      }
      if constexpr (!NB_EXTREME)
        for (int k = 0; k < K; k++) result[k] += block[k];
    }
    for (int k = 0; k < K; k++) {
      const int64_t at = row * features + panel.feature[k];
      if (NB_EXTREME && a.winners) memcpy(a.winners + at, &winner[k], sizeof winner[k]);
      if (!NB_EXTREME && a.reduce == kMean && end > begin) result[k] /= float(end - begin);
      write<N>(a.out + at, NB_EXTREME ? result[k] * sign : result[k]);
    }
  }
}

// `span` features in a row share a head or, with kWide, all of them are one span.
template <Op kOp, bool kWide, int N>
static void task(const AggregateArgs& a, int64_t span, int64_t first, int64_t last) {
  const int64_t per_span = (span + N - 1) / N, vectors = a.heads * a.width / span * per_span;
  for (int64_t vector = 0; vector < vectors; vector += 4) {
    Panel panel;
    for (int k = 0; k < 4; k++) {  // a short panel repeats its last vector
      const int64_t which = std::min(vector + k, vectors - 1);
      panel.feature[k] = which / per_span * span + std::min(which % per_span * N, span - N);
      panel.head[k] = panel.feature[k] / a.width;
    }
    if (vector + 1 == vectors) panel_of_rows<kOp, kWide, N, 1>(a, panel, first, last);
    else panel_of_rows<kOp, kWide, N, 4>(a, panel, first, last);
  }
}

}  // namespace nb

int nb_aggregate(const AggregateArgs* args, const Place* on) {
  using namespace nb;
  const AggregateArgs& a = *args;
  const bool wide = a.width == 1;
  const int64_t features = a.heads * a.width, span = wide || a.op == kCopy ? features : a.width;
  void (*run)(const AggregateArgs&, int64_t, int64_t, int64_t) = nullptr;
  with_op(a.op, [&](auto op) {
    with_longest_vector(span, [&](auto lanes) {
      constexpr Op kOp = decltype(op)::value;
      constexpr int N = decltype(lanes)::value;
      run = wide ? task<kOp, (kOp != kCopy && N > 1), N> : task<kOp, false, N>;
    });
  });
  const bool large = (a.rows.offsets[a.rows.count] + a.rows.count) * features > kWorthThreads;
#pragma omp parallel for schedule(dynamic) num_threads(on->threads) if (large)
  for (int64_t first = 0; first < a.rows.count; first += kRowsPerTask)
    run(a, span, first, std::min(first + kRowsPerTask, a.rows.count));
  return 0;
}
