// Vectors of float32, read from and written to the library's type.
//
// The 16-bit types are converted by integer arithmetic, which every instruction set has.
#pragma once

#include <type_traits>

#include "../operators.h"
#include "simd.h"

namespace nb {

// Below this many values, waking the other threads costs more than it saves.
constexpr int64_t kWorthThreads = 1 << 18;

template <int N>
struct Lanes {
  typedef float Floats __attribute__((vector_size(4 * N)));
  typedef int32_t Ints __attribute__((vector_size(4 * N)));
  typedef uint32_t Words __attribute__((vector_size(4 * N)));
  typedef uint16_t Shorts __attribute__((vector_size(2 * N)));
};
template <int N>
using Floats = typename Lanes<N>::Floats;
template <int N>
using Ints = typename Lanes<N>::Ints;
template <int N>
using Words = typename Lanes<N>::Words;

template <int N>
NB_INLINE Floats<N> spread(float value) {
  return value - Floats<N>{};  // subtracting keeps the sign of a zero
}

// Casts each lane.
template <class To, class From>
NB_INLINE To converted(From from) {
#if defined(__clang__) || __GNUC__ >= 9
  return __builtin_convertvector(from, To);
#else
  To to;
  for (size_t i = 0; i < sizeof to / sizeof to[0]; i++) to[i] = from[i];
  return to;
#endif
}

template <int N, class Stored>
NB_INLINE Floats<N> read(const Stored* from) {
  if constexpr (std::is_same_v<Stored, float>) {
    return load<Floats<N>>(from);
  } else {
    typename Lanes<N>::Shorts shorts;
    memcpy(&shorts, from, sizeof shorts);
    const Words<N> bits = converted<Words<N>>(shorts);
    if constexpr (std::is_same_v<Stored, Bfloat16>) return (Floats<N>)(bits << 16);
    const Words<N> size = bits & 0x7fff, normal = (size << 13) + (112u << 23);
    const Floats<N> tiny = converted<Floats<N>>((Ints<N>)size) * 0x1p-24f;
    const Words<N> large = size >= 0x7c00 ? normal | 0x7f800000 : normal;
    return (Floats<N>)((size < 0x400 ? (Words<N>)tiny : large) | (bits & 0x8000) << 16);
  }
}

// Rounds to the nearest, and ties to even, as torch does.
template <int N, class Stored>
NB_INLINE void write(Stored* to, Floats<N> values) {
  if constexpr (std::is_same_v<Stored, float>) {
    store(to, values);
  } else {
    const Words<N> bits = (Words<N>)values, size = bits & 0x7fffffff, none = {};
    Words<N> result;
    if constexpr (std::is_same_v<Stored, Bfloat16>) {
      result = size > 0x7f800000 ? none + 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    } else {
      // Adding a half leaves the multiple of 2^-24 in the lowest bits, rounded.
      const Words<N> tiny = (Words<N>)((Floats<N>)size + 0.5f) - (126u << 23);
      const Words<N> normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
      const Words<N> beyond = size > 0x7f800000 ? none + 0x7e00 : none + 0x7c00;
      result = size >= 143u << 23 ? beyond : size < 113u << 23 ? tiny : normal;
      result |= bits >> 16 & 0x8000;
    }
    const auto shorts = converted<typename Lanes<N>::Shorts>(result);
    memcpy(static_cast<void*>(to), &shorts, sizeof shorts);
  }
}

template <class Vector>
NB_INLINE Vector apply(int64_t op, Vector a, Vector b) {
  return op == kMul ? a * b : op == kAdd ? a + b : op == kSub ? a - b : op == kDiv ? a / b : a;
}

// The lower half of a vector and the upper, joined by `join`, down to one number.
template <int N, class Join>
NB_INLINE float fold(Floats<N> values, Join join) {
  if constexpr (N == 1) {
    return values[0];
  } else {
    Floats<N / 2> halves[2];
    memcpy(halves, &values, sizeof values);
    return fold<N / 2>(join(halves[0], halves[1]), join);
  }
}

template <int N>
NB_INLINE float total(Floats<N> values) {
  return fold<N>(values, [](auto a, auto b) { return a + b; });
}

// Calls run(N) for the longest vector, of kLanes, 8, 4 or 1, that `length` values fill.
template <int N = kLanes, class Run>
NB_INLINE void with_longest_vector(int64_t length, Run run) {
  if constexpr (N > 1)
    if (length < N) return with_longest_vector<(N > 4 ? N / 2 : 1)>(length, run);
  run(std::integral_constant<int, N>());
}

}  // namespace nb
