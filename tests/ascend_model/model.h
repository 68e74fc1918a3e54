// What the modelled NPU and the tests tell each other. support/ascend_state.py mirrors it.
#pragma once

#include <cstdint>

constexpr int kMostCores = 64;

struct ModelState {
  int64_t cores;     // what ACL reports
  int64_t reversed;  // the order in which they run
  void* stream;      // the only handle that a launch may use
  int64_t launches;
  int64_t blocks;              // of the last launch
  int64_t copies[kMostCores];  // that each of those made
};

extern "C" {
extern ModelState model_state;
void model_fail(const char* reason);
}
