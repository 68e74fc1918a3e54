// A value for each edge. backends/families/edgewise.py mirrors these structures.
// There is at least one edge, and fewer than 2^31.
#pragma once

#include "../operators.h"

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
int nb_combine(const CombineArgs* args, const Place* place);
int nb_softmax(const SoftmaxArgs* args, const Place* place);
}
