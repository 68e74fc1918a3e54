import os
import platform

import pytest
import torch
from hypothesis import HealthCheck, settings

import nbkit
from nbkit import errors
from nbkit.backends.chooser import backend_for
from nbkit.backends.families.training import Training
from nbkit.backends.library import Library
from support import need, need_processor
from support.build_cache import CACHE
from support.libraries import CPU, Emulated, UnderQemu, compile_cpu, compile_emulated

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("NBKIT_TEST_EXAMPLES", 10)),  # `make test-all` takes 40
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

OTHER_PROCESSORS = ["sse2", "avx2", "aarch64", "hip64"]
BACK_ENDS = ["reference", "native", "emulated", "on_gpu", *OTHER_PROCESSORS]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test is marked `gpu` or `slow` by the name of a fixture or of a parameter's value."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        words = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}
        if words & {"gpu", "on_gpu"}:
            item.add_marker("gpu")
        if words & set(OTHER_PROCESSORS):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_no_outside_host():
    os.environ.pop("NBKIT_STRICT", None)
    os.environ.pop("NBKIT_DATA_URL", None)
    os.environ.update(NBKIT_CACHE=str(CACHE), NBKIT_INDEX="pip")
    os.environ["no_proxy"] = ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"]))


@pytest.fixture(autouse=True)
def _nothing_announced_yet():
    errors._announced.clear()


@pytest.fixture(scope="session")
def demo():
    return nbkit.load_dataset("demo")


@pytest.fixture(scope="session")
def reference():
    return Training(CPU)


@pytest.fixture(scope="session")
def native():
    need("c++")
    backend = backend_for(CPU)
    assert backend.name == "native-cpu"
    return backend


def _for_x86(folder, feature, *more):
    need_processor(feature)
    flags = ["-shared", "-fPIC", f"-m{feature}", *more]
    return Training.on(
        Library(compile_cpu(folder.mktemp(feature) / "kernels.so", *flags), "cpu", CPU)
    )


@pytest.fixture(scope="session")
def sse2(tmp_path_factory):
    return _for_x86(tmp_path_factory, "sse2")


@pytest.fixture(scope="session")
def avx2(tmp_path_factory):
    """Tuned for AMD's Zen, where g++ fuses a multiplication and an addition in some loops only."""
    need_processor("fma")
    return _for_x86(tmp_path_factory, "avx2", "-mfma", "-mtune=znver2")


@pytest.fixture(scope="session")
def aarch64(tmp_path_factory):
    if platform.machine() == "aarch64":
        pytest.skip("the native build covers it")
    return Training.on(UnderQemu(tmp_path_factory.mktemp("aarch64")))


@pytest.fixture(scope="session")
def emulated(tmp_path_factory):
    return Emulated(compile_emulated(tmp_path_factory.mktemp("emulated") / "kernels.so"))


@pytest.fixture(scope="session")
def hip64(tmp_path_factory):
    return Emulated(compile_emulated(tmp_path_factory.mktemp("hip64") / "kernels.so", lanes=64))


@pytest.fixture(scope="session")
def gpu():
    """The last one, so that where there are two, it is not the current device."""
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device("cuda", torch.cuda.device_count() - 1)


@pytest.fixture(scope="session")
def on_gpu(gpu):
    return backend_for(gpu)


@pytest.fixture(scope="session", params=BACK_ENDS)
def backend(request):
    """Every back end that can be executed here."""
    return request.getfixturevalue(request.param)
