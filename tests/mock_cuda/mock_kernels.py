"""Give the mock GPUs nbkit's .cu sources, compiled for the lane emulator."""

import functools
import os

import torch

from nbkit.backends.library import Library


class OnMockGpu(Library):
    """Like a real kernel, it can reach only its own GPU's memory."""

    def address(self, tensor):
        assert tensor is None or tensor.device == self.device, f"a pointer to {tensor.device}"
        return super().address(tensor)


def install(loader):
    usual = loader.load

    @functools.cache
    def mock(device, variant):
        from nbkit.display.console import SILENT
        from support.libraries import compile_emulated

        if os.environ.get("MOCK_CUDA_KERNELS") != "cpu":
            return OnMockGpu(compile_emulated(None, variant=variant), "cuda", device)
        path = usual(torch.device("cpu"), variant, SILENT, Library)._library._name
        library = OnMockGpu(path, "cpu", torch.device("cpu"))
        library.name, library.device = "native-cuda", device
        return library

    def load(device, variant, *rest):
        return mock(device, variant) if device.type == "cuda" else usual(device, variant, *rest)

    loader.load = load
