// What the device compiler's object offers to the host code.
#pragma once

#include "../abi.h"

namespace nb {

int run(const SpmmArgs& args, void* stream);
int run(const BprLossArgs& args, void* stream);
int run(const BprGradientArgs& args, void* stream);
int run(const SampleArgs& args, void* stream);
int run(const TopKArgs& args, void* stream);
const char* describe(int status);

}  // namespace nb
