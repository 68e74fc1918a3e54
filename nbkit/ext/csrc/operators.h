// The C interface of the graph operators, in the manner of abi.h; backends/contract.py checks
// the arguments and has the formulas in full.
//
// A library holds one family for one type. NB_VALUE names the type, and NB_EXTREME says whether
// nb_aggregate takes max and min, or sum and mean. Arithmetic is float32 for every type.
// Features are [rows, heads, width]. There is at least one edge, and fewer than 2^31.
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

// Row r's edges fill slots offsets[r] .. offsets[r + 1], in the order of their ids.
struct Rows {
  const int64_t* offsets;
  const int32_t* edges;     // each slot's edge id
  const int32_t* schedule;  // GPU only, as in Csr
  int64_t count;
  int64_t heavy_rows;
};

// out[r, h, f] = reduce(op(x[index[s], h, f], w[edges[s], h]) for s in row r)
struct AggregateArgs {
  Rows rows;
  const int32_t* index;
  const Value* x;
  const Value* w;  // null for kCopy
  Value* out;
  int32_t* winners;  // may be null
  int64_t heads;
  int64_t width;
  int64_t op;
  int64_t reduce;
};

// out[out_index[s]] = op(a[a_index[s]], b[b_index[s]]) for s below count. A null index is s.
struct CombineArgs {
  const int32_t* a_index;
  const int32_t* b_index;
  const int32_t* out_index;
  const Value* a;
  const Value* b;  // null for kCopy
  Value* out;
  int64_t count;
  int64_t heads;
  int64_t width;
  int64_t op;
};

// out[e, h] = the softmax of logits[e, h] among the edges of e's row
struct SoftmaxArgs {
  Rows rows;
  const Value* logits;
  Value* out;
  int64_t heads;
};

extern "C" {
int nb_aggregate(const AggregateArgs* args, const Place* place);
int nb_combine(const CombineArgs* args, const Place* place);
int nb_softmax(const SoftmaxArgs* args, const Place* place);
}
