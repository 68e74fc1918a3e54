"""The plans for AMD, Ascend, Hygon and Enflame, on simulated machines."""

import pytest

from nbkit import NbkitError
from nbkit.vendors.ascend import torch_npu
from support.machines import CLUSTER, ascend, dcu, gcu, old_modelarts, radeon
from support.plans import plan, requirements

HYGON = "https://vendor.example/torch-{}-cp311-cp311-manylinux_2_28_x86_64.whl"
CANN_READY = dict.fromkeys(torch_npu.CANN_NEEDS, "1.0")


@pytest.mark.parametrize(
    ("found", "options", "wanted"),
    [
        (radeon("gfx942"), {}, "torch==2.13.0+rocm7.2"),
        (radeon("gfx1100"), {"torch": "2.6"}, "torch==2.6.0+rocm6.2.4"),
        (radeon("gfx90a"), {"torch": "2.14"}, "torch==2.14.1+rocm7.14"),
        (radeon("gfx1100", "gfx90c"), {}, "torch==2.13.0+rocm7.2"),
        (
            radeon("gfx1031", variables={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}),
            {},
            "torch==2.13.0+rocm7.2",
        ),
        (radeon("gfx942"), {"index": "pip"}, "torch==2.13.0+rocm7.2"),
    ],
)
def test_the_rocm_build_follows_the_gfx_target(found, options, wanted):
    assert requirements(plan(found, **options))[0] == wanted


def test_the_rocm_plan_says_when_hipcc_is_needed():
    assert "need hipcc" in " ".join(plan(radeon("gfx942")).notes)
    assert plan(radeon("gfx942", programs={"hipcc": "HIP version: 6.2.0", "g++": ""})).notes == ()
    assert "hipcc" not in " ".join(plan(radeon("gfx942"), torch="2.14").notes)  # which brings it


def test_a_plan_says_when_the_compiler_is_too_old():
    for version, is_too_old in (("7.3.0", True), ("8.5.0", False)):
        found = radeon("gfx942", programs={"g++": f"g++ (GCC) {version}"})
        assert ("g++ 8 or newer" in " ".join(plan(found, "cpu").notes)) == is_too_old


def test_a_processors_own_graphics_is_passed_over_aloud():
    planned = plan(radeon("gfx90c"))
    assert (planned.selection.kind, planned.selection.passed_over.code) == (
        "cpu",
        "unsupported-card",
    )


def test_huaweis_dgl_guide():
    torch, plugin, for_cann, _ = (planned := plan(ascend())).steps

    assert torch.requirements == ("torch==2.9.0",)
    assert torch.pip_options[1].endswith("/whl/cpu")
    assert plugin.requirements == ("torch_npu==2.9.0.post2",)
    assert {"decorator", "psutil"} < set(for_cann.requirements)
    assert planned.limits == ()
    assert "guide" in " ".join(planned.notes)


def test_an_old_modelarts_keeps_its_torch_and_gets_the_plug_in_for_its_cann():
    planned = plan(old_modelarts(**{**CANN_READY, "torch-npu": "2.2.0"}))

    assert old_modelarts().runtime == "modelarts"
    assert requirements(planned) == ["torch_npu==2.1.0.post6"]
    assert (planned.held["torch"], planned.held["numpy"]) == ("2.1.0", "1.22.4")
    assert plan(old_modelarts(**{**CANN_READY, "torch-npu": "2.1.0.post6"})).steps == ()


def test_cann_8_moves_numpy_2_down_and_nothing_else():
    planned = plan(old_modelarts(numpy="2.0.2", ipykernel="6.7.0"))

    assert "numpy<2" in requirements(planned)
    assert (planned.limits, "numpy" in planned.held) == (("numpy<2",), False)
    assert planned.held["ipykernel"] == "6.7.0"


def test_a_cuda_torch_makes_way_for_torch_npu():
    found = ascend(packages={"torch": "2.9.0"}, cuda="12.8", arch="x86_64")
    assert requirements(plan(found, index="pip"))[0] == "torch==2.9.0+cpu"


@pytest.mark.parametrize(
    ("cann", "options", "wanted", "note"),
    [
        ("9.1.0", {"torch": "2.12"}, "2.12.0", ""),
        ("9.1.0-beta.3", {}, "2.9.0.post2", "guide"),
        ("8.5.0.alpha002", {}, "2.9.0", ""),
        ("8.0.rc3", {}, "2.4.0", ""),
        ("8.0.0", {}, "2.4.0.post2", ""),
        ("8.2.RC2", {}, "2.6.0", "not in Huawei's table"),
        ("9.1.0", {"torch": "2.13.0"}, "2.13.0", "unverified"),
        ("9.2.1", {"torch": "2.9"}, "2.9.0.post6", "unverified"),
        ("9.2.1", {}, "2.12.0", "newer than any that nbkit knows"),
        ("7.0.RC1", {}, "2.1.0rc1", ""),
    ],
)
def test_the_post_number_follows_cann(cann, options, wanted, note):
    planned = plan(ascend(cann), **options)

    assert f"torch_npu=={wanted}" in requirements(planned)
    assert note in " ".join(planned.notes) if note else planned.notes == ()


def test_python_3_14_gets_a_torch_npu_that_has_a_wheel_for_it():
    assert requirements(plan(ascend(python="3.14.0")))[:2] == ["torch==2.13.0", "torch_npu==2.13.0"]


def test_the_table_is_in_canns_own_order():
    assert [torch_npu.row_for(cann) for cann in torch_npu.BY_CANN] == list(torch_npu.BY_CANN)
    assert (torch_npu.row_for("8.0.1"), torch_npu.row_for("6.3.RC2")) == ("8.0.0", None)


def test_an_ascend_pair_that_works_stays_though_the_table_lacks_it():
    found = ascend(packages={"torch": "2.15.0+cpu", "torch-npu": "2.15.0"})
    assert not plan(found, works=True).changes_stack


@pytest.mark.parametrize("login", [True, False])
def test_a_dcu_cluster_uses_its_newest_dtk_and_asks_for_hygons_wheel(login):
    with pytest.raises(NbkitError, match=f"(?s){CLUSTER}/dtk-25.04.4.*dtk25044 and cp311"):
        plan(dcu(login))

    planned = plan(dcu(login), wheels=[HYGON.format("2.5.1+das.opt1.dtk25042")])
    assert planned.selection.kind == "dcu"
    assert "unverified" in planned.notes[0]


def test_a_torch_for_an_older_dtk_brings_that_dtk_into_use():
    found = dcu(packages={"torch": "2.1.0+das1.0+git00661e0.abi0.dtk2404"}, hip="5.7.2")
    planned = plan(found)

    assert not planned.changes_stack
    assert f"{CLUSTER}/dtk-24.04.1/hip/lib" in planned.selection.activation


def test_paddles_guide():
    paddle, plugin, _ = plan(gcu()).steps

    assert (*paddle.requirements, *plugin.requirements) == (
        "paddlepaddle==3.3.0",
        "paddle-custom-gcu==3.3.0",
    )
    assert plugin.pip_options[-1] == "https://www.paddlepaddle.org.cn/packages/stable/gcu"
    assert plugin.vendor_only


@pytest.mark.parametrize(
    ("found", "options", "words"),
    [
        (radeon("gfx1151"), {"torch": "2.10"}, "rocm7.1 has no kernels"),
        (ascend(cann=None), {}, "CANN was not found"),
        (ascend("8.0.RC2", python="3.12.1"), {}, r"2.3.1 \(Python 3.8-3.10\)"),
        (ascend(), {"torch": "2.15.0"}, "No torch_npu 2.15.0"),
        (ascend(arch="x86_64"), {"index": "pip", "pypi_only": True}, "only a CUDA build"),
        (old_modelarts(**{"torch-npu": "2.1.0"}), {"device": "cpu", "torch": "2.8"}, "would break"),
        (dcu(), {"device": "rocm"}, "no AMD GPU"),
        (dcu(packages={"torch": "2.13.0+rocm7.2"}, hip="7.2.1"), {}, "Hygon's own build"),
        (dcu(), {"wheels": [HYGON.format("2.13.0+rocm7.2")]}, "not one of Hygon's"),
        (dcu(), {"wheels": [HYGON.format("2.5.1+das.opt1.dtk2604")]}, "built with DTK 26.04"),
        (dcu(python="3.10.1"), {"wheels": [HYGON.format("2.5.1+dtk25044")]}, "needs one for cp310"),
        (dcu(), {"wheels": ["https://vendor.example/torch.zip"]}, "not named like a wheel"),
        (gcu(), {"index": "pip"}, "not on PyPI"),
        (gcu(), {"index": "https://pypi.tuna.tsinghua.edu.cn/simple"}, "not on PyPI"),
        (gcu(), {"paddle": "3.3.0 --pre"}, "not a Paddle version"),
        (gcu(packages={"paddlepaddle-gpu": "3.3.0"}), {}, "pip uninstall paddlepaddle-gpu"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(found, options, words):
    with pytest.raises(NbkitError, match=words):
        plan(found, **options)
