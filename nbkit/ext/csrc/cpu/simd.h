// Vectors of the compiler's own, so that one source serves SSE, AVX2, AVX-512 and NEON.
#pragma once

#include "../formulas.h"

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

constexpr int kLine = 16;  // floats in a cache line

template <int kFloats>
NB_INLINE void prefetch(const float* from) {
  for (int f = 0; f < kFloats; f += kLine) __builtin_prefetch(from + f);
}

}  // namespace nb
