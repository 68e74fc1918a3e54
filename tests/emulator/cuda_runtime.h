// A lane emulator: stands in for NVIDIA's header, so that g++ can run the unchanged GPU source.
//
// Blocks run one after another, with a fibre for each thread. A warp runs as far as it can
// before the next one starts, so a missing __syncthreads gives a wrong answer; emulator_reverse
// turns the order of blocks, warps and lanes round. A shuffle or barrier that hardware leaves
// undefined fails the launch. Nothing can be learned here about speed or memory ordering.
#pragma once

#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <functional>

#define __global__ static
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
struct alignas(16) float4 {
  float x, y, z, w;
};
using cudaStream_t = struct Stream*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration, kBadMask, kStuck };

inline const char* cudaGetErrorString(cudaError_t status) {
  static const char* const words[] = {"no error", "invalid configuration",
                                      "a lane outside the mask takes part in a shuffle",
                                      "threads wait for one that never comes"};
  return words[status];
}

static dim3 threadIdx, blockIdx;

namespace emulator {

constexpr int kWarp = 32, kMostThreads = 256;
enum State { kReady, kAtExchange, kAtBarrier, kDone };

struct Fibre {
  void *start[5], *paused[5];  // for __builtin_longjmp; swapcontext would make a system call
  bool made, begun;
  State state;
  unsigned mask;
  int source;  // the lane to read, or -1 for a ballot
  uint64_t offered, received;
  alignas(64) char stack[1 << 16];
};

static Fibre fibres[kMostThreads];
static unsigned waiting[kMostThreads / kWarp];
static void* scheduler[5];
static std::function<void()> kernel;
static cudaError_t status;
static bool reversed;

static __attribute__((noinline)) void jump(void** to) { __builtin_longjmp(to, 1); }

static __attribute__((noinline)) void pause(State state) {
  Fibre& self = fibres[threadIdx.x];
  self.state = state;
  if (!__builtin_setjmp(self.paused)) jump(scheduler);
}

static void fibre_main() {
  __builtin_setjmp(fibres[threadIdx.x].start);
  kernel();
  pause(kDone);
}

static __attribute__((noinline)) void resume(unsigned thread) {
  threadIdx.x = thread;
  Fibre& fibre = fibres[thread];
  if (__builtin_setjmp(scheduler)) return;
  if (fibre.begun) jump(fibre.paused);
  fibre.begun = true;
  if (fibre.made) jump(fibre.start);
  fibre.made = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fibre.stack;
  context.uc_stack.ss_size = sizeof fibre.stack;
  makecontext(&context, fibre_main, 0);
  setcontext(&context);
}

// Waits for all the lanes of `mask`. The last to come deals the values out.
static uint64_t exchange(unsigned mask, uint64_t offered, int source) {
  const int lane = threadIdx.x % kWarp;
  Fibre *warp = fibres + (threadIdx.x - lane), &self = warp[lane];
  unsigned& here = waiting[threadIdx.x / kWarp];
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

static unsigned nth(unsigned i, unsigned count) { return reversed ? count - 1 - i : i; }

static void run_warp(unsigned warp) {
  for (bool moved = true; moved && !status;) {
    moved = false;
    for (unsigned i = 0; i < kWarp; i++) {
      const unsigned thread = warp * kWarp + nth(i, kWarp);
      if (fibres[thread].state == kReady) resume(thread), moved = true;
    }
  }
}

static void run_block(unsigned threads) {
  for (unsigned t = 0; t < threads; t++) fibres[t].begun = false;
  memset(waiting, 0, sizeof waiting);
  while (!status) {
    for (unsigned t = 0; t < threads; t++) fibres[t].state = kReady;
    for (unsigned w = 0; w < threads / kWarp; w++) run_warp(nth(w, threads / kWarp));
    for (unsigned t = 0; t < threads && !status; t++)
      if (fibres[t].state != fibres[0].state || fibres[t].state == kAtExchange) status = kStuck;
    if (fibres[0].state == kDone) return;
  }
}

}  // namespace emulator

extern "C" void emulator_reverse(int on) { emulator::reversed = on; }

template <class Args>
cudaError_t cudaLaunchKernel(void (*kernel)(Args), dim3 grid, dim3 block, void** parameters,
                             size_t, cudaStream_t) {
  if (!grid.x || !block.x || block.x % emulator::kWarp || block.x > emulator::kMostThreads)
    return cudaErrorInvalidConfiguration;
  emulator::kernel = [=] { kernel(*static_cast<Args*>(parameters[0])); };
  emulator::status = cudaSuccess;
  for (unsigned i = 0; i < grid.x && !emulator::status; i++) {
    blockIdx.x = emulator::nth(i, grid.x);
    emulator::run_block(block.x);
  }
  return emulator::status;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  const int lane = threadIdx.x % emulator::kWarp;
  bits = emulator::exchange(mask, bits, lane / width * width + source % width);
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline unsigned __ballot_sync(unsigned mask, int vote) {
  return unsigned(emulator::exchange(mask, vote != 0, -1));
}
static inline void __syncthreads() { emulator::pause(emulator::kAtBarrier); }
static inline int __ffs(int bits) { return __builtin_ffs(bits); }

template <class T>
T __ldcs(const T* from) {
  return *from;
}
template <class T>
void __stcs(T* to, T value) {
  *to = value;
}
