// The scalar arithmetic that the CPU and GPU kernels share, so that they cannot drift apart.
// backends/families/training/ has the same in plain torch.
#pragma once

#include <math.h>
#include <string.h>

#include "families/training.h"

#ifndef NB_INLINE
#define NB_INLINE static inline __attribute__((always_inline))
#endif

namespace nb {

NB_INLINE bool live(const int32_t* mask, int64_t row) { return !mask || mask[row]; }

NB_INLINE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

// One row's Adam step, with torch's defaults: betas 0.9 and 0.999, eps 1e-8.
struct AdamRow {
  float decay, step_size, variance_scale;
};

NB_INLINE AdamRow adam_row(const Adam& adam, int64_t row) {
  return {float(adam.decay) * float(adam.uses[row]), float(adam.step_size),
          float(adam.variance_scale)};
}

NB_INLINE void adam_step(const AdamRow& row, float gradient, float& parameter, float& mean,
                         float& variance) {
  gradient += row.decay * parameter;
  mean = 0.9f * mean + 0.1f * gradient;
  variance = 0.999f * variance + 0.001f * gradient * gradient;
  parameter -= row.step_size * mean / (sqrtf(variance) * row.variance_scale + 1e-8f);
}

// What column f adds to triple t's unscaled margin and to its sum of squares.
struct BprTerms {
  float margin, squares;
};

NB_INLINE BprTerms bpr_terms(const BprLossArgs& a, int64_t t, int64_t f) {
  const int64_t user = a.triples[3 * t] * a.width + f;
  const int64_t positive = a.triples[3 * t + 1] * a.width + f;
  const int64_t negative = a.triples[3 * t + 2] * a.width + f;
  const float u = a.table[user], p = a.table[positive], n = a.table[negative];
  return {a.output[user] * (a.output[negative] - a.output[positive]), u * u + p * p + n * n};
}

// One slot of a triple adds weight * (toward - away) to its node's gradient; `away` may be null.
struct Pull {
  float weight;
  const float *toward, *away;
};

NB_INLINE Pull bpr_pull(const BprGradientArgs& a, int32_t slot) {
  const int role = slot % 3;
  const int32_t* triple = a.triples + (slot - role);
  const float weight = float(a.scale) * sigmoid(a.margin[slot / 3]);
  if (role == 0) return {weight, a.output + triple[2] * a.width, a.output + triple[1] * a.width};
  return {role == 1 ? -weight : weight, a.output + triple[0] * a.width, nullptr};
}

// Whether sorted slot i is the first of its node.
NB_INLINE bool starts_run(const BprGradientArgs& a, int64_t i) {
  return i == 0 || a.triples[a.order[i - 1]] != a.triples[a.order[i]];
}

// SplitMix64. Draw n is a pure function of the seed and n, so threads share no state and every
// back end makes the same triples.
NB_INLINE uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
  return x ^ (x >> 31);
}

// floor(bits * bound / 2^64) for bound < 2^31, in halves that torch's int64 can follow.
NB_INLINE int64_t draw(uint64_t seed, int64_t n, int64_t bound) {
  const uint64_t bits = mix(mix(seed) + uint64_t(n + 1) * 0x9e3779b97f4a7c15u);
  return int64_t(((bits >> 32) * bound + (((bits & 0xffffffffu) * bound) >> 32)) >> 32);
}

// A uniform user, one of their items, and a uniform item that they lack. The last is found by
// rank, not by rejection, so it takes log(degree) steps even for a user who has nearly all.
NB_INLINE void sample_triple(const SampleArgs& a, int64_t t) {
  const int64_t n = 3 * (a.first + t);
  const int32_t user = a.users[draw(a.seed, n, a.num_users)];
  const int32_t* items = a.seen.columns + a.seen.offsets[user];
  const int64_t degree = a.seen.offsets[user + 1] - a.seen.offsets[user];
  const int64_t rank = draw(a.seed, n + 2, a.num_items - degree);
  int64_t low = 0, high = degree;  // items[j] - j items are missing below items[j]
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (items[middle] - middle <= rank) low = middle + 1;
    else high = middle;
  }
  a.triples[3 * t] = user;
  a.triples[3 * t + 1] = int32_t(a.seen.rows + items[draw(a.seed, n + 1, degree)]);
  a.triples[3 * t + 2] = int32_t(a.seen.rows + rank + low);
}

NB_INLINE bool has_entry(const Csr& graph, int64_t row, int64_t column) {
  const int64_t end = graph.offsets[row + 1];
  int64_t low = graph.offsets[row], high = end;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (graph.columns[middle] < column) low = middle + 1;
    else high = middle;
  }
  return low < end && graph.columns[low] == column;
}

// A score and its column as one integer that is larger for the better candidate. Keys are
// distinct, so a ranking does not depend on the order of comparisons. 0 is "no candidate".
NB_INLINE uint64_t rank_key(float score, int64_t column) {
  if (!(score > -INFINITY)) return 0;
  score += 0.0f;  // -0 ties with +0
  uint32_t bits;
  memcpy(&bits, &score, sizeof bits);
  bits = bits >> 31 ? ~bits : bits | 0x80000000u;
  return uint64_t(bits) << 32 | ~uint32_t(column);
}

NB_INLINE int32_t key_column(uint64_t key) { return int32_t(~uint32_t(key)); }  // -1 for key 0

}  // namespace nb
