// The families sum and extreme, which NB_EXTREME tells apart. backends/families/aggregate.py
// mirrors this structure. There is at least one edge, and fewer than 2^31.
#pragma once

#include "../operators.h"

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

extern "C" int nb_aggregate(const AggregateArgs* args, const Place* place);
