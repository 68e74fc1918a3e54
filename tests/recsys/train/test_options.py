"""One declaration gives an option's flag, keyword, help and check; errors name what to change."""

import inspect
import re

import pytest
import torch

import nbkit
from nbkit import NbkitError
from nbkit.commands import make_parser
from nbkit.recsys.data.options import Reading
from nbkit.recsys.process_group import translating_lost_ranks
from nbkit.recsys.train.config import OPTIONS
from support.models import quick, shop
from support.training import during_step, raising


def test_every_option_is_a_flag_and_a_documented_keyword():
    keywords = inspect.signature(nbkit.train).parameters

    assert set(keywords) == {
        "dataset",
        *OPTIONS,
        *Reading.declared(),
        "device",
        "progress",
        "callback",
    }
    assert set(OPTIONS) <= set(vars(make_parser("nbkit").parse_args(["train"])))
    assert set(re.findall(r"^(\w+): ", nbkit.train.__doc__, re.MULTILINE)) == set(keywords)
    assert [keywords[name].default for name in ("lr", "knn", "save_every")] == [None, True, 60]
    with pytest.raises(TypeError, match="unexpected keyword argument 'epoch'"):
        nbkit.train(epoch=1)


def test_the_reading_options_are_keywords_too(native):
    table = {"user": list("aabbc"), "item": list("xyyzx"), "rating": [5, 1, 5, 5, 5]}

    assert quick(table, min_rating=2, split="none").data.train.nnz == 4
    with pytest.raises(NbkitError, match="Name their column with time_column="):
        quick(table, split="time")


FAILURES = [
    MemoryError(),
    torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    RuntimeError("NPU out of memory. Tried to allocate 2.00 GiB (NPU 0; 60.97 GiB total capacity"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes."),
]


@pytest.mark.parametrize("failure", FAILURES)
def test_every_way_of_running_out_of_memory_names_the_setting(native, failure):
    with during_step(1, raising(failure)), pytest.raises(NbkitError) as caught:
        quick(shop(), recdim=64)

    assert caught.value.finding.code == "out-of-memory"
    assert "Lower recdim= (now 64)" in caught.value.finding.remedy
    with pytest.raises(type(failure)), translating_lost_ranks():  # and is no lost rank
        raise failure


@pytest.mark.parametrize(
    ("options", "free", "message"),
    [
        ({"recdim": 100_000}, 10**9, r"needs about 7.0 GB.*Lower recdim"),
        ({"loss": "softmax", "batch": 2**14, "negatives": 2**14}, 10**9, "Lower negatives"),
        ({"loss": "softmax", "batch": 2**14, "recdim": 4096}, 10**9, "Lower batch"),
        ({}, 0, "0.0 GB is free"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_made(demo, monkeypatch, options, free, message):
    monkeypatch.setattr("nbkit.host.Host.free_memory", lambda host: free)
    with pytest.raises(NbkitError, match=f"(?s){message}"):
        nbkit.train(demo, device="cpu", progress=False, **options)


def test_a_blend_that_cannot_fit_is_refused_and_not_made_smaller(monkeypatch):
    monkeypatch.setattr("nbkit.recsys.train.graph_filter.COPIES", 10**12)
    with pytest.raises(NbkitError, match=r'(?s)The blend needs.*preset="fast"'):
        quick(shop(), preset="best")
