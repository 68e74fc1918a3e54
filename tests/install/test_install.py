"""`nbkit install` with real pip in real environments. Only the indexes and GPUs are stand-ins."""

import json
import os
import platform
import re
import shutil
import sys
from importlib import metadata

import pytest

from nbkit.install import reach
from nbkit.vendors.ascend.torch_npu import CANN_NEEDS
from support import need, script, shell
from support.environments import NEW, NPU, OLD, TORCH, Environment, sdist, stand_in_cann, wheel
from support.machines import ascend, rocminfo
from support.web import Proxy, dead_server, serving


def numeric(folder):
    """With these in place, an install runs pip once less."""
    return [wheel(folder, name, "1.0") for name in ("numpy", "scipy", "matplotlib")]


def test_a_fresh_install_is_verified_and_a_second_does_nothing(template, ready, server):
    env, first = ready, template.result
    second = env.install()

    assert env.versions == {
        "torch": f"{NEW}+cpu",
        "numpy": "2.0",
        "scipy": "2.0",
        "matplotlib": "1.0",
    }
    assert first["check"]["devices"][0]["framework"] == f"torch {NEW}+cpu"
    assert (second["steps"], second["next"], server.requests) == ([], "continue", [])


@pytest.mark.slow
def test_an_install_into_a_folder_that_python_had_not_seen_is_found(env):
    program = f"import sys, nbkit.__main__ as m; sys.path.remove({str(env.site)!r}); m.main()"

    said = env.python("-c", program, "install").stdout

    assert said.endswith("=====\nReady.\n")
    assert (said.count("Plan for"), "      | Successfully installed" in said) == (1, True)
    assert re.findall(r"(?m)^\[(\d)/4\] (\w+)", said) == [
        ("1", "Downloading"),
        ("2", "Downloading"),
        ("3", "Installing"),
        ("4", "Checking"),
    ]
    assert "torch" in env.nbkit("undo")["restored"]


def test_a_dry_run_contacts_nothing(env, server):
    result = env.install("--dry-run")

    assert result["steps"][0]["requirements"] == [f"torch=={NEW}"]
    assert (result["applied"], env.versions, server.requests) == (False, {}, [])


@pytest.mark.slow
def test_what_the_notebook_has_does_not_move_even_if_no_index_has_it(env, tmp_path):
    env.unpack(wheel(tmp_path, "numpy", "1.5+vendor"))
    env.install()
    assert (env.versions["numpy"], env.versions["scipy"]) == ("1.5+vendor", "1.0")


@pytest.mark.parametrize(
    ("gpu_model", "index", "build"), [("P100", None, "+cu126"), ("H100", "pip", "")]
)
def test_a_cpu_torch_is_replaced_when_a_gpu_appears_and_undo_restores_it(
    ready, gpu_model, index, build
):
    env = ready
    env.add_device(gpu_model)
    failed, before = env.refusal("check"), env.files

    result = env.install("--index", index or env.torch_index)

    assert "a CPU build" in failed["summary"]
    assert env.versions["torch"] == f"{NEW}{build}"
    assert result["check"]["devices"][0]["device"] == "cuda:0"
    assert env.nbkit("undo", PIP_INDEX_URL="nowhere")["restored"]["torch"] == f"{NEW}+cpu"
    assert env.files == before
    assert env.nbkit("undo")["restored"]["torch"] is None  # the install before that one
    assert env.refusal("undo")["code"] == "nothing-to-undo"


@pytest.mark.slow
def test_another_build_under_the_same_version_is_really_replaced(env, tmp_path):
    env.unpack(wheel(tmp_path, "torch", NEW), *numeric(tmp_path))
    env.add_device("H100")
    before = env.files

    assert env.install("--index", "pip")["next"] == "continue"
    env.nbkit("undo")
    assert env.files == before


@pytest.mark.slow
def test_a_conda_package_with_no_list_of_its_files_comes_back_too(env, tmp_path):
    env.unpack(wheel(tmp_path, "torch", "2.1.0", extra={"torch/a/b.so": "x"}), *numeric(tmp_path))
    info = next(env.site.glob("torch-*")).rename(env.site / "torch-2.1.0-py3.9.egg-info")
    (info / "RECORD").unlink()
    (info / "METADATA").rename(info / "PKG-INFO")
    (info / "top_level.txt").write_text("torch\n")
    (info / "SOURCES.txt").write_text("setup.py\n")
    before = env.files

    env.install("--torch", NEW)

    assert not (env.site / "torch/a/b.so").exists()
    env.nbkit("undo")
    assert env.files == before


@pytest.mark.slow
def test_a_torch_that_computes_is_kept_whatever_the_tables_say(env, server, tmp_path):
    env.unpack(*server.site.glob("simple/torch/*"), *numeric(tmp_path))
    env.add_device("P100")
    assert env.install()["steps"] == []


IN_A_KERNEL = """
import sys, torch
sys.modules["IPython"] = sys
from nbkit.commands import run
for words in (["install", "--torch", sys.argv[1]], ["install"], ["install", "--dry-run"], ["undo"]):
    print("next:", run("%accel", words, print)["next"])
import setuptools
print("setuptools", setuptools.distutils.__file__)
"""


@pytest.mark.slow
def test_a_kernel_is_told_to_restart_until_it_does_and_can_still_import_setuptools(ready):
    for name in ("setuptools", "_distutils_hack"):
        (ready.folder / "borrowed" / name).symlink_to(
            metadata.distribution("setuptools").locate_file(name)
        )
    (ready.site / "shim.pth").write_text("import _distutils_hack; _distutils_hack.add_shim()")

    said = ready.python("-c", IN_A_KERNEL, OLD).stdout

    assert said.count("Restart the kernel: it still holds the old torch.") == 4
    assert re.findall("next: (.*)", said) == ["restart", "restart", "None", "restart"]
    assert "setuptools/_distutils" in said
    assert ready.install()["next"] == "continue"


def test_nothing_is_removed_until_everything_is_downloaded(env, server):
    env.unpack(*server.site.glob(f"whl/cpu/torch/torch-{OLD}*"))
    shutil.rmtree(server.site / "simple/matplotlib")

    finding = env.refusal("install", "--torch", NEW)

    assert "matplotlib" in finding["evidence"]["pip"]
    assert any(f"torch-{NEW}" in request for request in server.requests)


def test_an_unreachable_index_gives_way_to_pips_sources_and_says_so(env):
    with dead_server(listening=False) as url:
        result = env.install("--index", url.replace("//", "//me:s3cret@") + "/whl")

    assert env.versions["torch"] == NEW
    assert "pip's own sources" in result["warnings"][0]["summary"]
    assert "s3cret" not in json.dumps(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu_model", "strict", "words"), [("P100", 0, "no kernels"), ("H100", 1, "STRICT")]
)
def test_it_does_not_give_way_if_the_result_would_not_fit_or_under_strict(
    env, gpu_model, strict, words
):
    env.add_device(gpu_model)
    with dead_server(listening=False) as url:
        finding = env.refusal("install", "--index", f"{url}/whl", NBKIT_STRICT=strict)

    assert finding["code"] == "index-unreachable"
    assert words in json.dumps(finding)


def test_an_index_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(reach, "PROBE_SECONDS", 0.2)
    with dead_server(listening=True) as url:
        assert "no answer" in reach.why_unreachable(url, None)


@pytest.mark.slow
def test_pips_proxy_carries_both_the_probe_and_the_download(env, server):
    with dead_server(listening=False) as url, serving(server.site, Proxy) as proxy:
        direct = dict.fromkeys(("no_proxy", "NO_PROXY"))
        result = env.install("--index", f"{url}/whl", PIP_PROXY=proxy.url, **direct)

    assert (result["warnings"], env.versions["torch"]) == ([], f"{NEW}+cpu")


@pytest.mark.slow
def test_download_here_and_install_offline_there(env, server, tmp_path):
    offline, folder = Environment(tmp_path / "offline", server.url), tmp_path / "my wheels"
    offline.add_device("P100")
    (tmp_path / "there.json").write_text(json.dumps(offline.nbkit("info")))

    result = env.install("--machine", tmp_path / "there.json", "--download", folder)
    server.requests.clear()
    offline.install("--index", folder)

    assert (env.versions, server.requests) == ({}, [])
    assert result["downloaded"] == sorted(os.listdir(folder))
    assert offline.versions["torch"] == f"{NEW}+cu126"
    assert "cuda-libs" in offline.versions


@pytest.mark.slow
def test_a_plain_download_is_whole_and_its_folder_says_which_torch(ready, server, tmp_path):
    env, offline = ready, Environment(tmp_path / "offline", server.url)

    env.install("--torch", OLD, "--download", tmp_path / "wheels")
    offline.install("--index", tmp_path / "wheels")

    assert offline.versions == {**env.versions, "torch": f"{OLD}+cpu"}


@pytest.mark.slow
def test_an_installed_dependency_need_not_be_on_the_index_but_its_needs_are_met(
    env, server, tmp_path
):
    env.unpack(wheel(tmp_path, "local", "1.0", requires=["helper"]), wheel(tmp_path, "torch", NEW))
    wheel(server.site / "simple", "matplotlib", "3.0", requires=["local"])

    env.install()

    assert (env.versions["matplotlib"], env.versions["helper"]) == ("3.0", "1.0")


@pytest.mark.slow
def test_a_download_is_for_the_other_machines_python_and_processor(env, server, tmp_path):
    theirs = "cp310-cp310-manylinux_2_28_aarch64"
    for tag in (theirs, "cp310-cp310-manylinux_2_28_x86_64", "cp312-cp312-manylinux2014_aarch64"):
        wheel(server.site / "whl/cpu", "torch", "2.9.0+cpu", tag=tag)
    wheel(server.site / "simple", "torch_npu", "2.9.0.post2", requires=["torch==2.9.0"])
    needs = ['helper>=1; platform_machine == "aarch64" and python_version == "3.10"']
    wheel(server.site / "simple", "matplotlib", "3.0", requires=needs)
    (tmp_path / "there.json").write_text(json.dumps(ascend().to_json()))

    result = env.install("--machine", tmp_path / "there.json", "--download", tmp_path / "wheels")

    assert [name for name in result["downloaded"] if name.startswith("torch-")] == [
        f"torch-2.9.0+cpu-{theirs}.whl"
    ]
    assert "helper-1.0-py3-none-any.whl" in result["downloaded"]  # pip goes by its own Python
    assert (tmp_path / "wheels/helper-1.0-py3-none-any.whl").exists()


@pytest.mark.slow
def test_an_environment_without_pip_works_and_stays_without(tmp_path, server):
    env = Environment(tmp_path / "env", server.url, with_pip=False)
    env.install()
    assert set(env.versions) == {"torch", "numpy", "scipy", "matplotlib"}


@pytest.mark.slow
def test_a_system_python_is_changed_only_with_consent(env):
    managed = (
        "from nbkit import host; real = host.Python; host.Python = lambda v, e, m: real(v, e, True)"
    )
    program = ["-c", f"{managed}; from nbkit.__main__ import main; main()", "install"]

    refused = env.python(*program)
    assert (env.versions, "PEP 668" in refused.stderr) == ({}, True)
    assert "Ready." in env.python(*program, "--break-system-packages").stdout


@pytest.mark.slow
def test_debians_python_is_seen_to_be_externally_managed(env):
    if not list(
        filter(os.path.exists, [f"/usr/lib/python3.{n}/EXTERNALLY-MANAGED" for n in range(20)])
    ):
        pytest.skip("the system's Python is not marked so")
    done = shell("/usr/bin/python3", "-m", "nbkit", "info", "--json", cwd=env.folder / "borrowed")
    assert json.loads(done.stdout)["python"]["externally_managed"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "build", "train"])
def test_before_the_install_other_commands_point_to_it(env, tmp_path, command):
    finding = env.refusal(
        command, "--device", "cpu", CXX=need("c++"), NBKIT_CACHE=tmp_path / "cache"
    )
    assert (finding["code"], "nbkit install" in finding["remedy"]) == ("not-installed", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("import os; os.abort()", "signal 6"),
        ("tensor.__add__ = tensor.__matmul__", "came out wrong"),
    ],
)
def test_the_check_survives_a_torch_that_crashes_or_miscounts(ready, fault, words):
    env = ready
    (env.site / "torch/__init__.py").write_text(f"{TORCH}\n{fault}\n")
    assert words in env.refusal("install")["evidence"]["error"]


def test_ascend_from_nothing_to_a_new_kernel(env, tmp_path):
    home = stand_in_cann(tmp_path / "it's CANN", need("c++"))
    env.add_device("npu")
    env.variables["ASCEND_HOME_PATH"] = home

    result = env.install()

    assert (env.versions["torch"], env.versions["torch-npu"]) == (f"{NPU[:5]}+cpu", NPU)
    assert set(CANN_NEEDS) < {*env.versions, "requests", "psutil"}
    assert result["next"] == "new-kernel"
    assert "`nbkit kernel`" in env.refusal("check")["remedy"]
    again = env.install(LD_LIBRARY_PATH=home / "lib64")
    assert (again["steps"], again["next"]) == ([], "continue")


@pytest.mark.slow
def test_a_dcu_takes_only_a_wheel_for_its_dtk_and_then_keeps_it(env, server, tmp_path):
    (tmp_path / "dtk/.info").mkdir(parents=True)
    (tmp_path / "dtk/.info/rocm_version").write_text("25.04.2\n")
    script(env.tools / "rocminfo", f"echo '{rocminfo('hygon', 'gfx928')}'")
    env.variables["ROCM_PATH"] = tmp_path / "dtk"
    ours = f"cp3{sys.version_info[1]}-cp3{sys.version_info[1]}-linux_{platform.machine()}"
    right, wrong = (
        wheel(
            server.site,
            "torch",
            f"2.5.1+das.opt1.dtk{dtk}",
            hip="6.3.2",
            requires=["helper"],
            tag=ours,
        )
        for dtk in (25042, 2604)
    )

    assert env.refusal("install")["code"] == "wheel-needed"
    assert "DTK 26.04" in env.refusal("install", "--wheel", wrong)["summary"]
    env.install("--wheel", f"{server.url}/torch/{right.name.replace('+', '%2B')}")
    env.nbkit("undo")
    env.install("--wheel", right, "--download", tmp_path / "wheels")
    env.install("--index", tmp_path / "wheels")
    assert env.install()["steps"] == env.install("--wheel", right)["steps"] == []
    assert env.refusal("install", "--device", "cpu", "--torch", NEW)["code"] == "vendor-torch"
    assert (env.versions["torch"], env.versions["helper"]) == ("2.5.1+das.opt1.dtk25042", "1.0")


@pytest.fixture
def gcu(env, server):
    packages = server.site / "packages"
    for channel, version in (("stable", "3.3.0"), ("nightly", "3.4.0.dev20261201")):
        wheel(packages / channel / "cpu", "paddlepaddle", version, requires=["helper"])
        wheel(packages / channel / "gcu", "paddle-custom-gcu", version)
    wheel(packages / "nightly/cpu", "paddlepaddle", "3.4.0.dev20261224")
    wheel(server.site / "simple", "setuptools", "80.0")
    env.unpack(*numeric(server.site))
    for version in ("3.3.0+stranger", "99.0"):
        wheel(server.site / "simple", "paddle-custom-gcu", version)
    env.add_device("gcu")
    env.variables["NBKIT_INDEX"] = f"{server.url}/packages"
    env.variables["PIP_EXTRA_INDEX_URL"] = f"{server.url}/simple"
    return env


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "version"), [([], "3.3.0"), (["--paddle", "nightly"], "3.4.0.dev20261201")]
)
def test_paddle_and_its_plug_in_come_together_and_never_from_pypi(gcu, server, words, version):
    result = gcu.install(*words)

    assert gcu.versions["paddlepaddle"] == gcu.versions["paddle-custom-gcu"] == version
    assert "Paddle's run_check" in result["check"]["devices"][0]["passed"]
    assert not [request for request in server.requests if request.startswith("/simple/paddle")]
    assert gcu.install(*words)["steps"] == []


@pytest.mark.slow
def test_the_plug_in_is_built_from_source_against_the_downloaded_paddle(gcu, tmp_path):
    backend = tmp_path / "repository/backends/gcu"
    built = wheel(backend, "paddle-custom-gcu", "0.0.0")
    rules = """
        cmake_minimum_required(VERSION 3.10)
        project(gcu NONE)
        if(NOT EXISTS $ENV{PADDLE_CUSTOM_PATH}/version.py OR NOT PY_VERSION OR "$ENV{BREAK}")
          message(FATAL_ERROR "no TopsRider")
        endif()
        if(NOT EXISTS $ENV{PADDLE_CUSTOM_PATH}/../setuptools-80.0.dist-info)
          message(FATAL_ERROR "invalid command 'bdist_wheel'")
        endif()
        add_custom_target(wheel ALL ${CMAKE_COMMAND} -E copy_directory
                          ${CMAKE_SOURCE_DIR}/%s ${CMAKE_BINARY_DIR}/dist)
    """
    (backend / "CMakeLists.txt").write_text(rules % built.parent.name)
    git = [need("git"), "-c", "user.name=tests", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "-m", "A stand-in"]):
        shell(*git, *words, cwd=tmp_path / "repository")
    path = {"PATH": os.pathsep.join([str(gcu.tools), os.path.dirname(need("cmake")), os.defpath])}
    words = ["--device", "gcu", "--from-source", tmp_path / "repository"]

    failed = gcu.refusal("install", *words, BREAK=1, **path)
    gcu.install(*words, **path)

    assert "CMake Error" in failed["evidence"]["error"]
    assert gcu.versions["paddle-custom-gcu"] == "0.0.0"


@pytest.mark.slow
def test_a_supplied_torch_gcu_brings_its_torch(gcu, tmp_path):
    supplied = wheel(tmp_path, "torch_gcu", f"{OLD}+3.7.1.16", requires=[f"torch=={OLD}"])

    result = gcu.install("--wheel", supplied, "--index", gcu.torch_index)

    assert gcu.versions["torch"] == f"{OLD}+cpu"
    assert result["check"]["devices"][0]["device"] == "gcu:0"


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info < (3, 10), reason="torch 2.14 needs Python 3.10")
def test_a_rocm_torch_gets_the_package_that_amd_publishes_only_as_source(ready, server):
    index = server.site / "whl/rocm7.14"
    wheel(index, "torch", "2.14.1+rocm7.14", hip="7.14", requires=["rocm[libraries]==7.14.*"])
    sdist(index, "rocm", "7.14.0", requires=["rocm-sdk-libraries; extra == 'libraries'"])
    wheel(index, "rocm-sdk-libraries", "7.14.0")

    ready.install("--device", "rocm", "--arch", "gfx942", "--torch", "2.14")

    assert ready.versions["torch"] == "2.14.1+rocm7.14"
    assert ready.versions["rocm"] == ready.versions["rocm-sdk-libraries"] == "7.14.0"
