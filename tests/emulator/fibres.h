// A lane emulator, so that g++ can run the unchanged GPU source. cuda_runtime.h and
// hip/hip_runtime.h stand in for the vendors' headers, and this is what they share.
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

#ifndef __global__  // driver.cpp needs the kernels exported
#define __global__ static
#endif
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

static dim3 threadIdx, blockIdx;

namespace emulator {

constexpr int kWarp = EMULATOR_LANES, kMostThreads = 256;
enum State { kReady, kAtExchange, kAtBarrier, kDone };
enum Status { kFine, kBadLaunch, kBadMask, kBadSource, kStuck };

inline const char* describe(Status status) {
  static const char* const words[] = {"no error", "invalid configuration",
                                      "a lane outside the mask takes part in a shuffle",
                                      "a shuffle reads a lane that takes no part in it",
                                      "threads wait for one that never comes"};
  return words[status];
}

struct Fibre {
  void *start[5], *paused[5];  // for __builtin_longjmp; swapcontext would make a system call
  bool made, begun;
  State state;
  unsigned mask;  // CUDA only
  int source;  // the lane to read, or -1 for a ballot
  uint64_t offered, received;
  alignas(64) char stack[1 << 16];
};

static Fibre fibres[kMostThreads];
static uint64_t waiting[kMostThreads / kWarp];  // the lanes of each warp that are at an exchange
static void* scheduler[5];
static std::function<void()> kernel;
static Status status;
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

// Called when no lane of a warp can go on by itself. Says whether it has freed any.
static bool settle(Fibre* warp);

static unsigned nth(unsigned i, unsigned count) { return reversed ? count - 1 - i : i; }

static void run_warp(unsigned warp) {
  for (bool moved = true; moved && !status;) {
    moved = false;
    for (unsigned i = 0; i < kWarp; i++) {
      const unsigned thread = warp * kWarp + nth(i, kWarp);
      if (fibres[thread].state == kReady) resume(thread), moved = true;
    }
    moved |= settle(fibres + warp * kWarp);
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

template <class Args>
Status launch(void (*function)(Args), dim3 grid, dim3 block, void** parameters) {
  if (!grid.x || !block.x || block.x % kWarp || block.x > kMostThreads) return kBadLaunch;
  kernel = [=] { function(*static_cast<Args*>(parameters[0])); };
  status = kFine;
  for (unsigned i = 0; i < grid.x && !status; i++) {
    blockIdx.x = nth(i, grid.x);
    run_block(block.x);
  }
  return status;
}

// Passes a value of any type through `exchange`, which takes and returns its bits.
template <class T, class Exchange>
T as_bits(T value, Exchange exchange) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = exchange(bits);
  memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace emulator

// A runtime takes a kernel's bare address, so its type is borrowed from the caller, nb::launch.
#define EMULATOR_LAUNCH(address, grid, block, parameters, shared_bytes, stream)                    \
  ((void)(stream), emulator::launch(reinterpret_cast<void (*)(Args)>(const_cast<void*>(address)), \
                                    grid, block, parameters))

// For driver.cpp, which does not know the type. Any structure of over 16 bytes is passed as a larger
// one is, so every kernel must take such a structure.
extern "C" int emulator_launch(void* kernel, unsigned grid, unsigned block, void** parameters) {
  struct Args {
    int64_t fields[32];
  };
  return EMULATOR_LAUNCH(kernel, grid, block, parameters, 0, 0);
}

extern "C" void emulator_reverse(int on) { emulator::reversed = on; }

static inline void __syncthreads() { emulator::pause(emulator::kAtBarrier); }
static inline int __ffs(int bits) { return __builtin_ffs(bits); }

// No fibre pauses inside these. emulator_reverse changes the order in which they land.
static inline int atomicCAS(int* at, int expected, int value) {
  return __sync_val_compare_and_swap(at, expected, value);
}
static inline int atomicMin(int* at, int value) {
  return atomicCAS(at, *at, value < *at ? value : *at);
}
