// Stands in for libascendcl.so, with the real header's signatures. The tests steer it through the
// model_* functions, and kernel_operator.h reports to it.
#include <acl/acl_rt.h>

#include <string>

#include "model.h"

namespace {
aclError last_error = ACL_SUCCESS;
std::string message;
}  // namespace

extern "C" {
ModelState model_state = {/* cores */ 40, /* reversed */ 0, nullptr, 0, 0, {}};

void model_fail(const char* reason) {
  last_error = ACL_ERROR_RT_FAILURE;
  message = reason;
}
}

aclError aclrtGetDevice(int32_t* device) {
  *device = 0;
  return ACL_SUCCESS;
}

aclError aclrtGetDeviceInfo(uint32_t device, aclrtDevAttr attribute, int64_t* value) {
  if (device != 0 || attribute != ACL_DEV_ATTR_VECTOR_CORE_NUM) return ACL_ERROR_INVALID_PARAM;
  *value = model_state.cores;
  return ACL_SUCCESS;
}

aclError aclrtGetLastError(aclrtLastErrLevel) {
  const aclError status = last_error;
  last_error = ACL_SUCCESS;
  return status;
}

const char* aclGetRecentErrMsg() { return message.empty() ? nullptr : message.c_str(); }
