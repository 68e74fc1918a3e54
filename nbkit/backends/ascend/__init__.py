"""The back ends for an Ascend NPU. docs/ascend.md says what has and has not been tried.

vendor_* use torch_npu's operators alone. native adds our Ascend C kernels, each of which runs
only where `contest` has found it faster.
"""
