// Makes one call into the CPU kernels, so that a build for another processor can run under qemu.
//
// stdin: the number of fields; for each, whether it is an address and its value; the size of a
// memory image; the image. Addresses count from the image's start. stdout: the image afterwards.
#include <cstdio>
#include <cstring>
#include <vector>

#ifdef NB_VALUE
#include "operators.h"
#pragma weak nb_aggregate  // a library holds one family
#pragma weak nb_combine
#pragma weak nb_softmax
#else
#include "abi.h"
#endif

static int64_t next() {
  int64_t value = 0;
  return fread(&value, sizeof value, 1, stdin) ? value : 0;
}

int main(int, char** argv) {
  std::vector<int64_t> fields(next()), is_address;
  for (int64_t& field : fields) is_address.push_back(next()), field = next();
  std::vector<char> image(next());
  if (fread(image.data(), 1, image.size(), stdin) != image.size()) return 1;
  for (size_t i = 0; i < fields.size(); i++)
    if (is_address[i]) fields[i] += int64_t(image.data());

  const Place place = {nullptr, 2};
  const auto call = [&](const char* name, auto* args, auto function) {
    if (strcmp(name, argv[1])) return;
    memcpy(args, fields.data(), sizeof *args);
    function(args, &place);
    fwrite(image.data(), 1, image.size(), stdout);
  };
#ifdef NB_VALUE
  call("nb_aggregate", new AggregateArgs, nb_aggregate);
  call("nb_combine", new CombineArgs, nb_combine);
  call("nb_softmax", new SoftmaxArgs, nb_softmax);
#else
  call("nb_spmm", new SpmmArgs, nb_spmm);
  call("nb_bpr_loss", new BprLossArgs, nb_bpr_loss);
  call("nb_bpr_gradient", new BprGradientArgs, nb_bpr_gradient);
  call("nb_sample", new SampleArgs, nb_sample);
  call("nb_top_k", new TopKArgs, nb_top_k);
  call("nb_top_products", new TopProductsArgs, nb_top_products);
  call("nb_softmax_loss", new SoftmaxLossArgs, nb_softmax_loss);
  call("nb_sum_slots", new SumSlotsArgs, nb_sum_slots);
  call("nb_top_sparse_products", new TopSparseProductsArgs, nb_top_sparse_products);
#endif
}
