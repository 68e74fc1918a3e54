// The two calls of the CUDA runtime that the launchers make, written on the driver's API.
//
// The driver is opened at the first launch, so the library loads on a machine without one.
// Like NVIDIA's runtime, this launches in the thread's current context, which torch has set.
// No container of libstdc++ is used: the linker would find its code in torch, and tie us to that.
#include <dlfcn.h>
#include <pthread.h>

#include "cuda_runtime.h"

// NVRTC's output. The zero ends it if it is PTX, which is text.
asm(".pushsection .rodata\n.balign 16\nnb_image: .incbin \"device.bin\"\n.byte 0\n.popsection");
extern "C" __attribute__((visibility("hidden"))) const char nb_image[];

namespace {

using Context = struct CUctx_st*;
using Module = struct CUmod_st*;
using Function = struct CUfunc_st*;
constexpr int kNoDriver = -1, kNotFound = 500;

template <class Signature>
Signature* driver(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  return library ? reinterpret_cast<Signature*>(dlsym(library, name)) : nullptr;
}

struct Driver {
  template <class... Arguments>
  struct Call {
    int (*function)(Arguments...);
    Call(const char* name) : function(driver<int(Arguments...)>(name)) {}
    int operator()(Arguments... given) const { return function ? function(given...) : kNoDriver; }
  };

  Call<unsigned> init{"cuInit"};
  Call<int*, int> device{"cuDeviceGet"};
  Call<Context*, int> retain_primary{"cuDevicePrimaryCtxRetain"};
  Call<Context*> get_current{"cuCtxGetCurrent"};
  Call<Context> set_current{"cuCtxSetCurrent"};
  Call<Module*, const void*> load{"cuModuleLoadData"};
  Call<Function*, Module, const char*> function{"cuModuleGetFunction"};
  Call<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
       cudaStream_t, void**, void**>
      launch{"cuLaunchKernel"};
  Call<int, const char**> describe{"cuGetErrorString"};
};

const Driver& cuda() {
  static const Driver calls;
  return calls;
}

// A thread that has never chosen a device has no context, and is on device 0.
int current_context(Context& context) {
  if (!cuda().get_current(&context) && context) return cudaSuccess;
  int device;
  if (const int status = cuda().init(0)) return status;
  if (const int status = cuda().device(&device, 0)) return status;
  if (const int status = cuda().retain_primary(&context, device)) return status;
  return cuda().set_current(context);
}

// A kernel in a context. The list only grows, by at most a library's kernels for each GPU.
struct Loaded {
  Context context;
  Module module;
  const void* stub;
  Function function;
  const Loaded* next;
};

// A failure is not remembered: a GPU that is full now may have room later.
int find(Context context, const void* stub, Function& function) {
  static const Loaded* list;
  Module module = nullptr;
  for (const Loaded* known = list; known; known = known->next) {
    if (known->context != context) continue;
    module = known->module, function = known->function;
    if (known->stub == stub) return cudaSuccess;
  }
  Dl_info symbol;
  if (!dladdr(stub, &symbol) || !symbol.dli_sname) return kNotFound;
  if (!module) {
    if (const int status = cuda().load(&module, nb_image)) return status;
    list = new Loaded{context, module, nullptr, nullptr, list};
  }
  if (const int status = cuda().function(&function, module, symbol.dli_sname)) return status;
  list = new Loaded{context, module, stub, function, list};
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** parameters,
                             size_t shared_bytes, cudaStream_t stream) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  Context context;
  Function function;
  if (const int status = current_context(context)) return status;
  pthread_mutex_lock(&mutex);
  const int status = find(context, stub, function);
  pthread_mutex_unlock(&mutex);
  if (status) return status;
  return cuda().launch(function, grid.x, 1, 1, block.x, 1, 1, unsigned(shared_bytes), stream,
                       parameters, nullptr);
}

const char* cudaGetErrorString(cudaError_t status) {
  if (status == kNoDriver) return "the NVIDIA driver, libcuda.so.1, was not found";
  const char* text = nullptr;
  return cuda().describe(status, &text) || !text ? "unknown error" : text;
}
