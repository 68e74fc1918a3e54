// What the graph operators' families share. Features are [rows, heads, width].
//
// A family whose header uses `Value` is built once for each dtype, which NB_VALUE names. The
// arithmetic is float32 for every dtype.
#pragma once

#include "abi.h"

typedef float Float32;
struct Float16 {
  uint16_t bits;
};
struct Bfloat16 {
  uint16_t bits;
};
typedef NB_VALUE Value;

enum Op { kCopy, kAdd, kSub, kMul, kDiv, kDot };
constexpr Op kAsGiven = Op(kDot + 1);  // one loop serves the rarer ops, by a branch on `op`
enum Reduce { kSum, kMean, kMax, kMin };
