// The host half of the GPU library, which torch.utils.cpp_extension compiles and links with the
// device compiler's object. It needs no vendor header.
#include "launchers.h"

int nb_spmm(const SpmmArgs* a, const Place* on) { return nb::run(*a, on->stream); }
int nb_bpr_loss(const BprLossArgs* a, const Place* on) { return nb::run(*a, on->stream); }
int nb_bpr_gradient(const BprGradientArgs* a, const Place* on) { return nb::run(*a, on->stream); }
int nb_sample(const SampleArgs* a, const Place* on) { return nb::run(*a, on->stream); }
int nb_top_k(const TopKArgs* a, const Place* on) { return nb::run(*a, on->stream); }
const char* nb_error(int status) { return nb::describe(status); }
