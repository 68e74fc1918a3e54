"""The back ends for an Ascend NPU. docs/ascend.md says what has and has not been tested.

`vendor` uses torch_npu's operators alone. `native` adds our Ascend C kernels, each of which runs
only where `autotuner` has found it faster.
"""
