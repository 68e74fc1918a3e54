// The lane emulator as HIP, with warps of EMULATOR_LANES.
//
// HIP's shuffles and ballots have no mask. The lanes of a warp run in lockstep, and those that
// are active take part. Here they are those that wait at one when no lane can go further.
#pragma once

#include <utility>

#include "../fibres.h"

using hipStream_t = struct Stream*;
using hipError_t = emulator::Status;
constexpr auto hipSuccess = emulator::kFine, hipErrorInvalidConfiguration = emulator::kBadLaunch;
constexpr int warpSize = emulator::kWarp;

inline const char* hipGetErrorString(hipError_t status) { return emulator::describe(status); }

#define hipLaunchKernel EMULATOR_LAUNCH

namespace emulator {

static uint64_t exchange(uint64_t offered, int source) {
  Fibre& self = fibres[threadIdx.x];
  self.offered = offered, self.source = source;
  waiting[threadIdx.x / kWarp] |= uint64_t(1) << threadIdx.x % kWarp;
  pause(kAtExchange);
  return self.received;
}

static bool settle(Fibre* warp) {
  const uint64_t active = std::exchange(waiting[(warp - fibres) / kWarp], 0);
  uint64_t votes = 0;
  for (int i = 0; i < kWarp; i++)
    if (active >> i & 1 && warp[i].source < 0) votes |= warp[i].offered << i;
  for (int i = 0; i < kWarp; i++) {
    if (!(active >> i & 1)) continue;
    const int source = warp[i].source;
    if (source >= 0 && (!(active >> source & 1) || warp[source].source < 0)) status = kBadSource;
    warp[i].received = source < 0 ? votes : warp[source].offered;
    warp[i].state = kReady;
  }
  return active;
}

}  // namespace emulator

// Unlike CUDA, HIP 5 does not wrap a source round: one past the width reads another group.
template <class T>
T __shfl(T value, int source, int width = warpSize) {
  if (source < 0 || source >= width || width > warpSize) {
    emulator::status = emulator::kBadSource;
    return value;
  }
  const int from = threadIdx.x % warpSize / width * width + source;
  return emulator::as_bits(value, [=](uint64_t bits) { return emulator::exchange(bits, from); });
}

static inline unsigned long long __ballot(int vote) { return emulator::exchange(vote != 0, -1); }
