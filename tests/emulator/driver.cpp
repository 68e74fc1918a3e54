// A stand-in for NVIDIA's driver, libcuda.so.1, compiled against NVIDIA's own cuda.h.
//
// A kernel must be in the image that was loaded, which is real output of NVRTC. What then runs is
// the kernel of that name in the emulator's build of the same source. There are two devices, and
// as on a real driver a function belongs to one context.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>

#include <cstdlib>
#include <cstring>
#include <string>

struct CUctx_st {};
struct CUmod_st {
  CUcontext context;
  const char* image;
  void* emulated;
};
struct CUfunc_st {
  CUmodule module;
  void* kernel;
};

static CUctx_st contexts[2];
static thread_local CUcontext current;
static bool initialised;

// For the tests to read, and to set `full`.
struct State {
  int64_t full, loads, launches, device, stream;
} stand_in = {getenv("STAND_IN_FULL") != nullptr, 0, 0, 0, 0};

static bool has_kernel(const char* image, const std::string& name) {
  if (memcmp(image, ELFMAG, SELFMAG)) return strstr(image, (".entry " + name + "(").c_str());
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(image);
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(image + header->e_shoff);
  const char* names = image + sections[header->e_shstrndx].sh_offset;
  for (int i = 0; i < header->e_shnum; i++)
    if (".text." + name == names + sections[i].sh_name) return true;
  return false;
}

CUresult cuInit(unsigned flags) {
  initialised = !flags;
  return initialised ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
  *device = 100 + ordinal;  // a handle, which need not be the ordinal
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (device != 100 && device != 101) return CUDA_ERROR_INVALID_DEVICE;
  *context = &contexts[device - 100];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const char* bytes = static_cast<const char*>(image);
  if (!current) return CUDA_ERROR_INVALID_CONTEXT;
  if (stand_in.full) return CUDA_ERROR_OUT_OF_MEMORY;
  if (memcmp(bytes, ELFMAG, SELFMAG) && !strstr(bytes, ".version")) return CUDA_ERROR_INVALID_IMAGE;
  *module = new CUmod_st{current, bytes, dlopen(getenv("EMULATED_KERNELS"), RTLD_NOW)};
  stand_in.loads++;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  void* kernel = dlsym(module->emulated, name);
  if (!kernel || !has_kernel(module->image, name)) return CUDA_ERROR_NOT_FOUND;
  *function = new CUfunc_st{module, kernel};
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  if (function->module->context != current) return CUDA_ERROR_INVALID_HANDLE;
  if (grid_y * grid_z * block_y * block_z != 1 || shared_bytes || extra)
    return CUDA_ERROR_INVALID_VALUE;
  stand_in.launches++, stand_in.device = current - contexts, stand_in.stream = int64_t(stream);
  using Launch = int(void*, unsigned, unsigned, void**);
  auto* launch = reinterpret_cast<Launch*>(dlsym(function->module->emulated, "emulator_launch"));
  return launch(function->kernel, blocks, threads, parameters) ? CUDA_ERROR_LAUNCH_FAILED
                                                               : CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult status, const char** text) {
  *text = status == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
          : status == CUDA_ERROR_NOT_FOUND   ? "named symbol not found"
                                             : nullptr;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
