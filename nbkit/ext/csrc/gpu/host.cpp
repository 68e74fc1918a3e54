// The host half of every GPU library, which torch.utils.cpp_extension compiles and links with
// the device compiler's object. It needs no vendor header.
namespace nb {
const char* describe(int status);  // lanes.h
}

extern "C" const char* nb_error(int status) { return nb::describe(status); }
