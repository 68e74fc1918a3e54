// Takes the place of NVIDIA's header where there is no toolkit, only the NVRTC that torch ships.
//
// The unchanged .cu file is then compiled twice, as nvcc would. NVRTC keeps its kernels: the
// launchers pass for device functions, which instantiates every kernel that they name. The host
// compiler keeps its launchers: a kernel is there a stub that is never called, and serves only
// for its mangled name, by which runtime.cpp finds it in NVRTC's output.
#pragma once

#ifdef __CUDACC_RTC__  // which has no standard headers

typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t, uintptr_t;
#define INT32_MAX 0x7fffffff
#define UINT64_MAX (~0ul)
#define INFINITY __int_as_float(0x7f800000)
#define __builtin_memcpy memcpy

#else

#include <cstddef>

#define NB_KERNEL_STUBS
#define __global__ __attribute__((visibility("default")))
#define __device__
#define __forceinline__ inline
#define __shared__
#define __launch_bounds__(...)

struct dim3 {
  unsigned x;
  constexpr dim3(unsigned x = 1) : x(x) {}
};
struct float4 {
  float x, y, z, w;
};
constexpr dim3 threadIdx, blockIdx;

inline void __syncthreads() {}
inline int __ffs(unsigned) { return 0; }
inline int atomicCAS(int*, int, int) { return 0; }
inline int atomicMin(int*, int) { return 0; }
inline unsigned __ballot_sync(unsigned, bool) { return 0; }
template <class T>
T __shfl_sync(unsigned, T value, int, int) { return value; }
template <class T>
T __ldcs(const T* from) { return *from; }
template <class T>
void __stcs(T*, T) {}

// The statuses are the driver's.
using cudaStream_t = struct CUstream_st*;
using cudaError_t = int;
constexpr cudaError_t cudaSuccess = 0, cudaErrorInvalidConfiguration = 1;

#pragma GCC visibility push(hidden)  // each library has its own kernels
cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** parameters,
                             size_t shared_bytes, cudaStream_t stream);
const char* cudaGetErrorString(cudaError_t status);
#pragma GCC visibility pop

#endif
