"""The structure of tests/ascend_model/model.h."""

import ctypes


class ModelState(ctypes.Structure):
    _fields_ = (
        ("cores", ctypes.c_int64),
        ("reversed", ctypes.c_int64),
        ("stream", ctypes.c_void_p),
        ("launches", ctypes.c_int64),
        ("blocks", ctypes.c_int64),
        ("copies", ctypes.c_int64 * 64),
    )

    @classmethod
    def of(cls, acl_library):
        return cls.in_dll(ctypes.CDLL(str(acl_library)), "model_state")
