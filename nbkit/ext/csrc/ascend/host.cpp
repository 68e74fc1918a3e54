// The launcher of every Ascend library. It needs ACL alone: no torch and no Ascend C.
#include <acl/acl_rt.h>

#include <algorithm>

#include "launch.h"

int nb_launch(const nb::Launch* launch, void* stream) {
  int32_t device = 0;
  int64_t cores = 0;
  if (aclError status = aclrtGetDevice(&device)) return status;
  if (aclError status = aclrtGetDeviceInfo(device, ACL_DEV_ATTR_VECTOR_CORE_NUM, &cores))
    return status;
  if (cores < 1) return ACL_ERROR_FEATURE_UNSUPPORTED;

  // A launch returns nothing, and an error that torch has already handled is not this one's.
  aclrtGetLastError(ACL_RT_THREAD_LEVEL);
  nb::start(*launch, static_cast<uint32_t>(std::min(cores, launch->sizes.rows)), stream);
  return aclrtGetLastError(ACL_RT_THREAD_LEVEL);
}

const char* nb_error(int) {
  const char* message = aclGetRecentErrMsg();
  return message ? message : "ACL gives no reason";
}
