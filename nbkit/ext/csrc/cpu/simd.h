// Vectors of the compiler's own, so that one source serves SSE, AVX2, AVX-512 and NEON.
#pragma once

#include <initializer_list>

#include "../formulas.h"

// A loop over a few vectors, unrolled so that each stays in a register.
#define NB_EACH(i, count) _Pragma("GCC unroll 8") for (int i = 0; i < (count); i++)

namespace nb {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

template <int N>
struct VectorOf {
  typedef float type __attribute__((vector_size(4 * N)));
};
template <>
struct VectorOf<1> {
  typedef float type;
};

template <class Vector>
NB_INLINE Vector load(const float* from) {
  Vector value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class Vector>
NB_INLINE void store(float* to, Vector value) {
  memcpy(to, &value, sizeof value);
}

// e^x for x <= 0, to about one unit in the last place; NaN stays NaN. With x = n ln 2 + r,
// it is 2^n times the Taylor series of e^r.
NB_INLINE VectorOf<kLanes>::type exponential(VectorOf<kLanes>::type x) {
  using Vector = decltype(x);
  typedef uint32_t Words __attribute__((vector_size(sizeof x)));
  const Vector shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
  const Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vector series = Vector{} + 1.0f / 5040;
  for (const float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f})
    series = series * r + term;
  const Vector power = (Vector)(((Words)shifted + 127) << 23);
  return x < -87.0f ? Vector{} : series * power;
}

constexpr int kLine = 16;  // floats in a cache line

template <int kFloats>
NB_INLINE void prefetch(const float* from) {
  for (int f = 0; f < kFloats; f += kLine) __builtin_prefetch(from + f);
}

}  // namespace nb
