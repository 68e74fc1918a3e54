// All that the kernels know of the GPU runtime, which is CUDA or HIP.
//
// Threads work in groups of kLanes neighbours, a power of two of at most 32. Lanes only ever
// talk within their group, so groups may diverge and no kernel depends on the width of a warp,
// which is 32 on NVIDIA's GPUs and 32 or 64 on AMD's and Hygon's.
#pragma once

#ifdef __HIP__
#include <hip/hip_runtime.h>
#else
#include <cuda_runtime.h>
#endif

#define NB_INLINE static __device__ __forceinline__
#include "../formulas.h"

namespace nb {

constexpr int kBlock = 256;
constexpr int kInFlight = 4;  // rows that a lane asks for before it waits for the first

template <int kLanes>
struct Group {
  static constexpr int kPerBlock = kBlock / kLanes;

  NB_INLINE int lane() { return threadIdx.x % kLanes; }
  NB_INLINE int in_block() { return threadIdx.x / kLanes; }
  NB_INLINE int64_t in_grid() { return int64_t(blockIdx.x) * kPerBlock + in_block(); }

  // The whole group makes these calls together. `source` is below kLanes. Bit i of a ballot is
  // lane i's vote.
#ifdef __HIP__  // a warp runs in lockstep, so there is no mask; a ballot has all its active lanes
  template <class T>
  NB_INLINE T from_lane(T value, int source) {
    return __shfl(value, source, kLanes);
  }
  NB_INLINE unsigned ballot(bool vote) { return unsigned(__ballot(vote) >> first()) & kEveryLane; }
#else
  template <class T>
  NB_INLINE T from_lane(T value, int source) {
    return __shfl_sync(kEveryLane << first(), value, source, kLanes);
  }
  NB_INLINE unsigned ballot(bool vote) {
    return __ballot_sync(kEveryLane << first(), vote) >> first() & kEveryLane;
  }
#endif

  // Every lane gets the result, combined in a fixed order.
  template <class T, class Combine>
  NB_INLINE T reduce(T value, Combine combine) {
#pragma unroll
    for (int step = kLanes / 2; step; step /= 2)
      value = combine(value, from_lane(value, lane() ^ step));
    return value;
  }

 private:
  static constexpr unsigned kEveryLane = ~0u >> (32 - kLanes);

  // The group's place in its warp.
#ifdef __HIP__
  NB_INLINE int first() { return threadIdx.x % warpSize / kLanes * kLanes; }
#else  // where warpSize is no constant
  NB_INLINE int first() { return threadIdx.x % 32 / kLanes * kLanes; }
#endif
};

using Warp = Group<32>;

// What one lane loads at a time: four floats where width and addresses allow it, else one.
template <int kFloats>
struct alignas(4 * kFloats) Pack {
  float at[kFloats];

  __device__ __forceinline__ void add(float weight, const Pack& other) {
#pragma unroll
    for (int i = 0; i < kFloats; i++) at[i] += weight * other.at[i];
  }
};

// Row `row` of a table whose rows are `pitch` bytes apart. Both are unsigned and 32 bits wide, so
// that the address takes one instruction. The launchers refuse a row above kMostPitch.
constexpr int64_t kMostPitch = INT32_MAX;

template <class T>
NB_INLINE const T* row_at(const T* table, int32_t row, uint32_t pitch) {
  const char* bytes = reinterpret_cast<const char*>(table);
  return reinterpret_cast<const T*>(bytes + uint64_t(uint32_t(row)) * pitch);
}

// For data touched once a step, which should not push the gathered table out of the cache.
#ifdef __HIP__  // which lacks __ldcs and __stcs for floats
template <int kFloats>
NB_INLINE Pack<kFloats> load_once(const Pack<kFloats>* from) {
  return *from;
}
template <int kFloats>
NB_INLINE void store_once(Pack<kFloats>* to, const Pack<kFloats>& p) {
  *to = p;
}
#else
NB_INLINE Pack<1> load_once(const Pack<1>* from) { return {{__ldcs(from->at)}}; }
NB_INLINE Pack<4> load_once(const Pack<4>* from) {
  const float4 v = __ldcs(reinterpret_cast<const float4*>(from));
  return {{v.x, v.y, v.z, v.w}};
}
NB_INLINE void store_once(Pack<1>* to, const Pack<1>& p) { __stcs(to->at, p.at[0]); }
NB_INLINE void store_once(Pack<4>* to, const Pack<4>& p) {
  __stcs(reinterpret_cast<float4*>(to), float4{p.at[0], p.at[1], p.at[2], p.at[3]});
}
#endif

inline int64_t blocks_for(int64_t jobs, int per_block) { return (jobs + per_block - 1) / per_block; }

// A library has one file of device code, so `describe` is defined once.
#ifdef __HIP__
constexpr int kTooLarge = hipErrorInvalidConfiguration;

template <class Args>
int launch(void (*kernel)(Args), int64_t blocks, Args args, void* stream) {
  if (blocks == 0) return hipSuccess;
  if (blocks > UINT32_MAX / kBlock) return kTooLarge;  // threads count in 32 bits
  void* parameters[] = {&args};
  return hipLaunchKernel(reinterpret_cast<const void*>(kernel), dim3(unsigned(blocks)),
                         dim3(kBlock), parameters, 0, static_cast<hipStream_t>(stream));
}

const char* describe(int status) { return hipGetErrorString(hipError_t(status)); }
#elif defined(__CUDACC_RTC__)  // the host compiler builds the launchers; see nvrtc/cuda_runtime.h
constexpr int kTooLarge = 1;

template <class Args>
int launch(void (*)(Args), int64_t, Args, void*) {
  return 0;
}
#else
constexpr int kTooLarge = cudaErrorInvalidConfiguration;

template <class Args>
int launch(void (*kernel)(Args), int64_t blocks, Args args, void* stream) {
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT32_MAX) return kTooLarge;
  void* parameters[] = {&args};
  // Up to CUDA 12.4, the overload for a typed pointer takes no function.
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), dim3(unsigned(blocks)),
                          dim3(kBlock), parameters, 0, static_cast<cudaStream_t>(stream));
}

const char* describe(int status) { return cudaGetErrorString(cudaError_t(status)); }
#endif

}  // namespace nb
