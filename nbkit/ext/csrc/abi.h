// What the C interfaces in families/ share. backends/abi.py mirrors these structures.
//
// A kernel is `int nb_NAME(const NameArgs*, const Place*)`. It returns 0, or a status for nb_error.
// It neither allocates device memory nor synchronises, and it trusts its arguments: its family in
// backends/families/ checks them first.
//
// No torch header is included, so a build takes seconds and one library serves every torch.
// Every field is eight bytes wide, so no compiler pads a structure. Node numbers are 32-bit, and
// every offset into an array is 64-bit.
#pragma once

#include <cstdint>

// Where a call runs: on a stream of the current GPU, or on so many CPU threads.
struct Place {
  void* stream;
  int64_t threads;
};

struct Csr {
  const int64_t* offsets;  // [rows + 1]
  const int32_t* columns;  // fewer than 2^31 a row; in a `seen` graph they rise
  const float* weights;
  const int32_t* schedule;  // GPU only: the order in which to take the rows (csr.py)
  int64_t rows;
  int64_t heavy_rows;  // GPU only: so many at the head of the schedule get a block each
};

// Row r's edges fill slots offsets[r] .. offsets[r + 1], in the order of their ids.
struct Rows {
  const int64_t* offsets;
  const int32_t* edges;     // each slot's edge id
  const int32_t* schedule;  // GPU only, as in Csr
  int64_t count;
  int64_t heavy_rows;
};

extern "C" const char* nb_error(int status);
