// The lane emulator as CUDA: warps of 32, whose shuffles wait for the lanes that a mask names.
#pragma once

#define EMULATOR_LANES 32
#include "fibres.h"

using cudaStream_t = struct Stream*;
using cudaError_t = emulator::Status;
constexpr auto cudaSuccess = emulator::kFine, cudaErrorInvalidConfiguration = emulator::kBadLaunch;

inline const char* cudaGetErrorString(cudaError_t status) { return emulator::describe(status); }

namespace emulator {

static bool settle(Fibre*) { return false; }

// Waits for all the lanes of `mask`. The last to come deals the values out.
static uint64_t exchange(unsigned mask, uint64_t offered, int source) {
  const int lane = threadIdx.x % kWarp;
  Fibre *warp = fibres + (threadIdx.x - lane), &self = warp[lane];
  uint64_t& here = waiting[threadIdx.x / kWarp];
  self.mask = mask, self.offered = offered, self.source = source;
  here |= 1u << lane;
  if (!(mask >> lane & 1) || (source >= 0 && !(mask >> source & 1))) status = kBadMask;
  if (status || (here & mask) != mask) {
    pause(kAtExchange);
    return self.received;
  }
  unsigned votes = 0;
  for (int i = 0; i < kWarp; i++)
    if (mask >> i & 1) votes |= unsigned(warp[i].offered != 0) << i;
  for (int i = 0; i < kWarp; i++) {
    if (!(mask >> i & 1)) continue;
    if (warp[i].mask != mask || (warp[i].source < 0) != (source < 0)) status = kBadMask;
    warp[i].received = warp[i].source < 0 ? votes : warp[warp[i].source].offered;
    warp[i].state = kReady;
  }
  here &= ~mask;
  return self.received;
}

}  // namespace emulator

#define cudaLaunchKernel EMULATOR_LAUNCH

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width) {
  const int from = threadIdx.x % emulator::kWarp / width * width + source % width;
  return emulator::as_bits(value, [=](uint64_t bits) { return emulator::exchange(mask, bits, from); });
}

static inline unsigned __ballot_sync(unsigned mask, int vote) {
  return unsigned(emulator::exchange(mask, vote != 0, -1));
}

template <class T>
T __ldcs(const T* from) {
  return *from;
}
template <class T>
void __stcs(T* to, T value) {
  *to = value;
}
