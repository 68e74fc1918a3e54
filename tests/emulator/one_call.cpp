// Makes one call into the CPU kernels, so that a build for another processor can run under qemu.
//
// stdin: the number of fields; for each, whether it is an address and its value; the size of a
// memory image; the image. Addresses count from the image's start. stdout: the image afterwards.
#include <cstdio>
#include <cstring>
#include <vector>

#include "abi.h"

// KERNELS is KERNEL(nb_spmm) KERNEL(nb_sample) ..., for all that the library has.
#define KERNEL(name) extern "C" int name(const void* args, const Place* place);
KERNELS
#undef KERNEL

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
#define KERNEL(name) \
  if (!strcmp(#name, argv[1])) name(fields.data(), &place);
  KERNELS
  fwrite(image.data(), 1, image.size(), stdout);
}
