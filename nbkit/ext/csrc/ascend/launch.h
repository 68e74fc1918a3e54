// The C interface of the Ascend libraries. backends/ascend/launcher.py mirrors it.
//
// A library holds one kernel, so one that does not compile or is wrong costs no other. Its
// arguments are its Sizes and then its arrays, in the order of the kernel's parameters.
// Features are float32 [rows, heads, width]. No size is 0, and there are fewer than 2^31 heads.
#pragma once

#include <cstdint>

namespace nb {

struct Sizes {
  int64_t rows;  // the units of work that the cores share out
  int64_t edges;
  int64_t x_rows;
  int64_t y_rows;  // dot only
  int64_t heads;
  int64_t width;
  int64_t sign;  // extreme only: 1 for max, -1 for min
};

constexpr int kMostArrays = 10;

struct Launch {
  Sizes sizes;
  uint8_t* arrays[kMostArrays];  // device memory; an optional one may be null
};

// Each .asc file defines this, because only bisheng can compile a launch.
void start(const Launch& launch, uint32_t cores, void* stream);

}  // namespace nb

// Returns 0, or a status for nb_error. It neither allocates device memory nor synchronises.
extern "C" {
int nb_launch(const nb::Launch* launch, void* stream);
const char* nb_error(int status);
}
