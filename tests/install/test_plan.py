"""What is planned for simulated machines."""

from dataclasses import replace

import pytest

from nbkit import NbkitError
from nbkit.host import Outcome
from nbkit.install.index import PYTORCH
from nbkit.install.plan import plan_install
from nbkit.install.steps import Request
from nbkit.install.wheels import Wheel
from nbkit.machine import DeviceChoice
from support.machines import NUMERIC, colab, kaggle, machine, radeon
from support.plans import plan, requirements


@pytest.mark.parametrize(
    ("gpus", "driver", "wanted"),
    [
        (["H100"], "580.82.07", "2.13.0+cu130"),
        (["T4"], "610.43.02", "2.13.0+cu130"),
        (["4090"], "570.195.03", "2.13.0+cu126"),
        (["P100"], "580.82.07", "2.13.0+cu126"),
        (["H100", "V100"], "580.82.07", "2.13.0+cu126"),
        (["5090"], "595.79", "2.13.0+cu130"),
        (["5090"], "570.86.10", "2.11.0+cu128"),
        (["5090", "V100"], "580.82.07", "2.10.0+cu128"),
        (["T4"], "525.60.13", "2.13.0+cu126"),
        (["T4"], "525.60.11", "2.7.1+cu118"),
    ],
)
def test_the_build_fits_the_driver_and_every_gpu(gpus, driver, wanted):
    step = plan(machine(gpus, driver)).steps[0]

    assert step.requirements == (f"torch=={wanted}",)
    assert step.pip_options[1] == f"https://download.pytorch.org/whl/{wanted.split('+')[1]}"
    assert driver in step.reason


def test_a_bare_machine_gets_cpu_torch_and_then_the_numeric_stack():
    torch, rest = plan(machine()).steps

    assert torch.requirements == ("torch==2.13.0",)
    assert torch.pip_options == ("--index-url", "https://download.pytorch.org/whl/cpu")
    assert (rest.requirements, rest.pip_options) == (("numpy", "scipy", "matplotlib"), ())


@pytest.mark.parametrize(
    ("facts", "wanted", "why"),
    [
        ({"python": "3.9.18"}, "2.8.0", "Python 3.10 to 3.14"),
        ({"python": "3.15.0"}, "2.15.0", "unverified"),
        ({"glibc": "2.17"}, "2.6.0", "glibc 2.28"),
        ({"glibc": "2.17", "arch": "aarch64"}, "2.5.1", "glibc 2.28"),
    ],
)
def test_another_release_is_taken_only_with_a_reason(facts, wanted, why):
    planned = plan(machine(**facts))
    assert planned.torch == wanted
    assert why in " ".join(planned.notes)


def test_the_build_shares_a_major_version_with_nvcc_where_it_can():
    nvcc = Outcome(0, "release 12.8, V12.8.93\n")
    assert "cu126" in plan(machine(["T4"], programs={"nvcc": nvcc})).steps[0].requirements[0]


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}, {"torch": "2.11"}, {"torch": "2.11.0"}])
def test_a_working_colab_is_left_alone(options):
    assert plan(colab(), **options).steps == ()


def test_a_torch_without_backend_for_the_gpu_is_replaced_with_its_companions():
    planned = plan(kaggle())

    (step,) = planned.steps
    wanted = "torch==2.13.0+cu126", "torchvision==0.28.0+cu126", "torchaudio==2.11.0+cu126"
    assert step.requirements == wanted
    assert "no kernels for the Tesla P100" in step.reason
    assert planned.held == {
        **NUMERIC,
        "ipython": "7.34.0",
        "ipykernel": "6.17.1",
        "ipywidgets": "7.7.1",
    }
    assert plan(kaggle(), works=True).steps == ()


def test_a_cpu_build_beside_a_gpu_is_replaced_even_at_the_same_release():
    found = machine(["H100"], packages={"torch": "2.13.0+cpu"})
    assert plan(found, index="pip").steps[0].requirements == ("torch===2.13.0",)


def test_asking_for_2_1_does_not_take_2_13_for_it():
    assert (
        plan(machine(python="3.10.4", packages={"torch": "2.13.0"}), torch="2.1").torch == "2.1.2"
    )


@pytest.mark.parametrize(
    ("gpu", "driver", "wanted"),
    [("H100", "580.82.07", "2.13.0"), ("H100", "550.1", "2.10.0"), ("P100", "580.82.07", "2.7.1")],
)
def test_from_pips_sources_the_release_is_chosen_by_its_one_build(gpu, driver, wanted):
    step = plan(machine([gpu], driver), index="pip").steps[0]
    assert (step.requirements, step.pip_options) == ((f"torch=={wanted}",), ())


@pytest.mark.parametrize(
    ("index", "options"),
    [
        (
            "aliyun",
            (
                "--index-url",
                "https://mirrors.aliyun.com/pypi/simple",
                "--find-links",
                "https://mirrors.aliyun.com/pytorch-wheels/cu130",
            ),
        ),
        ("https://mirror.example/whl/", ("--index-url", "https://mirror.example/whl/cu130")),
        ("https://mirror.example/whl/cu126", ("--index-url", "https://mirror.example/whl/cu126")),
        ("https://mirror.example/simple", ("--index-url", "https://mirror.example/simple")),
        ("/", ("--no-index", "--find-links", "/")),
    ],
)
def test_each_kind_of_index(index, options):
    assert plan(machine(["H100"]), index=index).steps[0].pip_options == options


def test_a_mirror_whose_address_is_unverified_is_called_so():
    assert "unverified" in " ".join(plan(machine(), index="ustc").notes)
    assert plan(machine(), index="tsinghua").notes == ()


def test_a_login_node_is_not_taken_for_a_cpu_machine():
    login = machine(programs={"sbatch": None})

    with pytest.raises(NbkitError, match="--device cuda"):
        plan(login)
    assert plan(login, "cuda").steps[0].requirements == ("torch==2.13.0+cu126",)
    assert requirements(plan(login, arch="sm_120"))[0] == "torch==2.13.0+cu130"


def test_the_colab_of_the_dgl_guide_keeps_its_torch():
    packages = {**NUMERIC, "numpy": "1.22.4", "torch": "2.0.1+cu118"}
    assert plan(machine(["A100"], "525.85.12", packages=packages, cuda="11.8")).steps == ()


@pytest.mark.parametrize(
    ("packages", "options", "wanted"),
    [
        ({}, {"torch": "2.2.2"}, ["torch==2.2.2", "numpy<2", "scipy", "matplotlib"]),
        (NUMERIC, {"torch": "2.1"}, ["torch==2.1.2", "numpy<2"]),
        ({**NUMERIC, "torch": "2.2.2"}, {}, ["numpy<2"]),
        ({**NUMERIC, "numpy": "1.26.4"}, {"torch": "2.2"}, ["torch==2.2.2"]),
    ],
)
def test_a_torch_before_2_3_gets_numpy_1(packages, options, wanted):
    planned = plan(machine(python="3.11.7", packages=packages), **options)
    assert (requirements(planned), planned.limits) == (wanted, ("numpy<2",))


def test_torch_2_3_takes_numpy_2():
    assert plan(machine(), torch="2.3").limits == ()


@pytest.mark.parametrize(
    ("found", "options", "wanted"),
    [
        (radeon("gfx90a", glibc="2.17"), {}, "2.5.1+rocm6.2"),
        (machine(["A100"], glibc="2.17"), {}, "2.6.0+cu124"),
        (machine(["H100"], arch="aarch64", python="3.9.18"), {}, "2.8.0+cu129"),
        (machine(["H100"], arch="aarch64"), {"torch": "2.7"}, "2.7.1+cu128"),
        (machine(["H100"], arch="aarch64"), {}, "2.13.0+cu130"),
    ],
)
def test_only_a_wheel_that_exists_for_this_system_is_named(found, options, wanted):
    assert requirements(plan(found, **options))[0] == f"torch=={wanted}"


def test_planning_reads_nothing_but_its_arguments(tmp_path, monkeypatch):
    found, wheel = machine(["T4"], python="3.11.7"), tmp_path / "x-1.0-py3-none-any.whl"
    request = Request(
        DeviceChoice("auto"),
        PYTORCH,
        "2.4.0",
        wheels=(Wheel.parse(str(wheel)),),
        dgl="native",
        dgl_index=str(tmp_path / "absent"),
    )

    with monkeypatch.context() as patch:
        for name in ("os.stat", "os.getcwd", "os.scandir", "io.open", "builtins.open"):
            patch.setattr(name, None)
        planned = plan_install(found, request)

    assert str(wheel) in requirements(planned)
    assert planned.steps[-1].pip_options[-1] == str(tmp_path / "absent")


@pytest.mark.parametrize(
    ("found", "options", "words"),
    [
        (machine(), {"device": "cuda"}, "no NVIDIA GPU"),
        (machine(["T4"]), {"device": "cuda:1"}, "has 1 NVIDIA GPU"),
        (machine(), {"device": "npu"}, "no Ascend NPU"),
        (machine(), {"torch": "2.13.0+cu130"}, "without a build tag"),
        (machine(), {"torch": "1.13"}, "2.1 or later"),
        (machine(), {"index": "--pre"}, "not a known name"),
        (machine(python="3.9.1"), {"torch": "2.13.0"}, "Python 3.10 to 3.14"),
        (machine(["5090"], "570.1"), {"torch": "2.13.0"}, "needs driver 580.*no kernels"),
        (machine(["T4"], "418.1"), {}, "No torch release fits"),
        (machine(programs={"nvidia-smi": Outcome(18, "version mismatch")}), {}, "Reboot"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(found, options, words):
    with pytest.raises(NbkitError, match=words):
        plan(found, **options)


def test_a_refusal_gives_the_reason_of_a_release_that_this_python_can_run():
    with pytest.raises(NbkitError, match=r"torch 2\.15\.0 .*needs driver 580"):
        plan(machine(["A100"], "550.54.15", python="3.15.0"))


def test_the_newest_python_has_a_rocm_build():
    found = radeon("gfx942")

    step = plan(replace(found, python=replace(found.python, version="3.15.0"))).steps[0]

    assert (step.requirements, step.sdists) == (("torch==2.15.0+rocm10.0",), ("rocm==10.0.*",))


@pytest.mark.parametrize(("build", "sdists"), [("7.2", ()), ("7.13.0a1", ("rocm==7.13.0a1",))])
def test_amds_own_wheel_brings_the_rocm_of_its_label(build, sdists):
    supplied = f"https://example.com/torch-2.10.0+rocm{build}-py3-none-any.whl"
    assert plan(radeon("gfx942"), wheels=[supplied]).steps[0].sdists == sdists
