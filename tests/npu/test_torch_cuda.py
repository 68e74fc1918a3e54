"""All of torch.cuda, mapped to real torch_npu."""

import pytest

from nbkit.hooks import cuda, registry
from support import all_of_torch_cuda


@pytest.fixture(autouse=True)
def _mapped():
    with registry.enabled(cuda.LIBRARY):
        yield


def test_every_name_works_or_is_refused_in_our_words():
    need_an_allocator = "change_current_allocator", "use_mem_pool"
    refused, failed = all_of_torch_cuda.walk(leaving_out=need_an_allocator)

    assert failed == {}
    assert "CUDAGraph" in refused


@pytest.mark.parametrize("idiom", ["naming", "default_tensor_type", "loading", "prefetching"])
def test_the_idioms_around_it_work(npu, idiom):
    getattr(all_of_torch_cuda, f"check_{idiom}")(npu)
