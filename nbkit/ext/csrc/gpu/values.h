// Packs of float32, read from and written to the library's type, for the graph operators.
#pragma once

#include "lanes.h"  // first: under NVRTC it brings the integer types

#include "../operators.h"

namespace nb {

NB_INLINE float widened(Float32 value) { return value; }
NB_INLINE void narrow(Float32& to, float value) { to = value; }

NB_INLINE float widened(Bfloat16 value) {
  const uint32_t bits = uint32_t(value.bits) << 16;
  float wide;
  __builtin_memcpy(&wide, &bits, sizeof wide);
  return wide;
}

NB_INLINE void narrow(Bfloat16& to, float value) {
  uint32_t bits;
  __builtin_memcpy(&bits, &value, sizeof bits);
  to.bits = uint16_t(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// The vendors' half-precision headers differ from release to release; these do not.
#ifdef __CUDACC__
NB_INLINE float widened(Float16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}
NB_INLINE void narrow(Float16& to, float value) {
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(value));
}
#elif defined(NB_KERNEL_STUBS)  // never run, and g++ has _Float16 only from version 12
NB_INLINE float widened(Float16) { return 0; }
NB_INLINE void narrow(Float16&, float) {}
#else
NB_INLINE float widened(Float16 value) {
  _Float16 half;
  __builtin_memcpy(&half, &value.bits, sizeof half);
  return float(half);
}
NB_INLINE void narrow(Float16& to, float value) {
  const _Float16 half = _Float16(value);
  __builtin_memcpy(&to.bits, &half, sizeof half);
}
#endif

// What one lane loads at a time, as it is stored.
template <int N>
struct alignas(N * sizeof(Value)) Stored {
  Value at[N];
};

template <int N>
NB_INLINE Pack<N> filled(float value) {
  Pack<N> pack;
#pragma unroll
  for (int i = 0; i < N; i++) pack.at[i] = value;
  return pack;
}

template <int N>
NB_INLINE Pack<N> read(const Value* from) {
  const Stored<N> stored = *reinterpret_cast<const Stored<N>*>(from);
  Pack<N> pack;
#pragma unroll
  for (int i = 0; i < N; i++) pack.at[i] = widened(stored.at[i]);
  return pack;
}

template <int N>
NB_INLINE void write(Value* to, const Pack<N>& pack) {
  Stored<N> stored;
#pragma unroll
  for (int i = 0; i < N; i++) narrow(stored.at[i], pack.at[i]);
  *reinterpret_cast<Stored<N>*>(to) = stored;
}

NB_INLINE float apply(int op, float a, float b) {
  return op == kMul ? a * b : op == kAdd ? a + b : op == kSub ? a - b : op == kDiv ? a / b : a;
}

template <class... Pointers>
bool aligned_for_fours(Pointers... pointers) {
  return (uintptr_t(pointers) | ...) % sizeof(Stored<4>) == 0;
}

}  // namespace nb
