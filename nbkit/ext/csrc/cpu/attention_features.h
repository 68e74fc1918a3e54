// The loops of attention.cpp that read features: from features to a number for each edge and head,
// and from such numbers to a sum of features.
//
// Each takes four edges at a time, so that four dot products share one horizontal sum, and four
// messages one load and store of their sum. No vector straddles two heads: a head's last vector
// steps back to overlap the one before.
#pragma once

#include <algorithm>
#include <utility>

#include "values.h"

#define NB_LOOP static __attribute__((noinline))

namespace nb {

constexpr int kAhead = 32;  // edges

// One head's numbers for four edges. An array of them is [groups of four edges, heads].
using Quad = Floats<4>;

// Some neighbouring slots of one row.
struct Run {
  const int32_t* index;
  int count;
  int ahead;  // kAhead, or 0 near the end of the index

  int groups() const { return (count + 3) / 4; }
  int64_t at(int edge) const { return index[std::min(edge, count - 1)]; }
  int64_t later(int edge) const { return index[std::min(edge, count - 1) + ahead]; }
};

struct Table {
  const Value* rows;
  const Value* zeros;  // the row of an edge that only fills up a group
  int64_t heads, width;

  const Value* row(int64_t node) const { return rows + node * heads * width; }
};

struct FourRows {
  const Value *now[4], *later[4];

  FourRows(const Table& table, const Run& run, int first) {
    NB_EACH(e, 4) {
      now[e] = first + e < run.count ? table.row(run.at(first + e)) : table.zeros;
      later[e] = table.row(run.later(first + e));
    }
  }

  template <int N>
  Floats<N> features(int edge, int64_t at) const {
    __builtin_prefetch(later[edge] + at);
    return read<N>(now[edge] + at);
  }
};

// Within each four lanes, a0 + a2, b0 + b2, a1 + a3, b1 + b3.
template <int N, int... i>
NB_INLINE Floats<N> paired(Floats<N> a, Floats<N> b, std::integer_sequence<int, i...>) {
#ifdef __clang__
#define NB_SHUFFLE(...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define NB_SHUFFLE(...) __builtin_shuffle(a, b, Ints<N>{__VA_ARGS__})
#endif
  return NB_SHUFFLE((i / 4 * 4 + i % 4 / 2 + i % 2 * N)...) +
         NB_SHUFFLE((i / 4 * 4 + i % 4 / 2 + i % 2 * N + 2)...);
#undef NB_SHUFFLE
}

template <int N>
NB_INLINE Quad quad_of(Floats<N> values) {
  if constexpr (N == 4) {
    return values;
  } else {
    Floats<N / 2> halves[2];
    memcpy(halves, &values, sizeof values);
    return quad_of<N / 2>(halves[0] + halves[1]);
  }
}

template <int N>
NB_INLINE Quad totals(const Floats<N> (&x)[4]) {
  if constexpr (N == 1) {
    return Quad{x[0][0], x[1][0], x[2][0], x[3][0]};
  } else {
    constexpr auto lanes = std::make_integer_sequence<int, N>();
    return quad_of<N>(paired<N>(paired<N>(x[0], x[2], lanes), paired<N>(x[1], x[3], lanes), lanes));
  }
}

// The lanes of a head's last vector that the one before has not covered.
template <int N>
NB_INLINE Ints<N> uncovered(int64_t width) {
  static constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Ints<N> lanes;
  memcpy(&lanes, kNumbers, sizeof lanes);
  return lanes >= int32_t(-width & (N - 1));
}

// For each edge and head, constant * own . other or, if kLeaky, vector . leaky_relu(own + other).
template <int N, bool kLeaky>
NB_LOOP void products(Table table, Run run, const Value* own, const Value* vector, float constant,
                      Quad* out) {
  const int64_t width = table.width, features = table.heads * width;
  const Ints<N> fresh = uncovered<N>(width);
  for (int first = 0; first < run.count; first += 4) {
    const FourRows rows(table, run, first);
    const auto term = [&](int edge, int64_t at) {
      const Floats<N> other = rows.features<N>(edge, at);
      if constexpr (!kLeaky) return other * read<N>(own + at);
      const Floats<N> sum = other + read<N>(own + at);
      return (sum > 0 ? sum : sum * constant) * read<N>(vector + at);
    };
    for (int64_t head = 0; head < features; head += width) {
      const int64_t last = head + width - N;
      Floats<N> sums[4];
      NB_EACH(e, 4) sums[e] = fresh ? term(e, last) : Floats<N>{};
      for (int64_t at = head; at < last; at += N) NB_EACH(e, 4) sums[e] += term(e, at);
      *out++ = kLeaky ? totals<N>(sums) : totals<N>(sums) * constant;
    }
  }
}

// Adds weight * other to `sums` or, if kLeaky, weight * the slope of leaky_relu at own + other.
// In `sums`, a head's last vector comes first and overlaps no other.
template <int N, bool kLeaky>
NB_LOOP void add_weighted(Table table, Run run, const Quad* weights, const Value* own, float slope,
                          float* sums) {
  const int64_t width = table.width, features = table.heads * width;
  for (int first = 0; first < run.count; first += 4) {
    const FourRows rows(table, run, first);
    float* to = sums;
    for (int64_t head = 0; head < features; head += width, weights++) {
      Floats<N> weight[4];
      NB_EACH(e, 4) weight[e] = spread<N>(reinterpret_cast<const float*>(weights)[e]);
      const auto add = [&](int64_t at) {
        Floats<N> sum = load<Floats<N>>(to);
        NB_EACH(e, 4) {
          Floats<N> other = rows.features<N>(e, at);
          if constexpr (kLeaky)
            other = other + read<N>(own + at) > 0 ? spread<N>(1) : spread<N>(slope);
          sum += weight[e] * other;
        }
        store(to, sum), to += N;
      };
      const int64_t last = head + width - N;
      add(last);
      for (int64_t at = head; at < last; at += N) add(at);
    }
  }
}

// Writes `sums` to a row, times a number for each head or, if kLeaky, times `vector`; then `shares`
// gains own * sums. `sums` is left at zero.
template <int N, bool kLeaky>
NB_LOOP void write_sums(Table table, float* sums, const float* scales, const Value* vector,
                        const Value* own, float* shares, Value* out) {
  const int64_t width = table.width;
  const Ints<N> fresh = uncovered<N>(width);
  for (int64_t head = 0; head < table.heads; head++) {
    const auto flush = [&](int64_t at, [[maybe_unused]] Ints<N> counted) {
      const Floats<N> sum = load<Floats<N>>(sums);
      store(sums, Floats<N>{}), sums += N;
      if constexpr (kLeaky) {
        const Floats<N> share = counted ? sum * read<N>(own + at) : Floats<N>{};
        store(shares + at, load<Floats<N>>(shares + at) + share);
        write<N>(out + at, sum * read<N>(vector + at));
      } else {
        write<N>(out + at, sum * scales[head]);
      }
    };
    const int64_t last = (head + 1) * width - N;
    flush(last, fresh);
    for (int64_t at = head * width; at < last; at += N) flush(at, Ints<N>{} - 1);
  }
}

// The three loops, for the longest vector that a head fills.
struct Loops {
  decltype(&nb::products<1, false>) products;
  decltype(&nb::add_weighted<1, false>) add_weighted;
  decltype(&nb::write_sums<1, false>) write_sums;
  int64_t sums_per_head;

  Loops(int64_t width, bool leaky) {
    with_longest_vector(width, [&](auto lanes) {
      constexpr int N = decltype(lanes)::value;
      leaky ? choose<N, true>() : choose<N, false>();
      sums_per_head = (width + N - 1) / N * N;
    });
  }

 private:
  template <int N, bool kLeaky>
  void choose() {
    products = nb::products<N, kLeaky>;
    add_weighted = nb::add_weighted<N, kLeaky>;
    write_sums = nb::write_sums<N, kLeaky>;
  }
};

}  // namespace nb
