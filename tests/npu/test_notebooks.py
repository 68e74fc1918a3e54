"""The notebooks, from top to bottom, with `device = "npu"`. 07_many_devices would need HCCL."""

import papermill
import pytest

from support import ROOT

# Each notebook's parameters, and what it must show.
NOTEBOOKS = {
    "01_install": ({"index": "pip"}, "torch_npu work, and stay"),
    "02_device_check": ({}, "The product on npu:0 is right."),
    "03_build_kernels": ({"rounds": 1}, "One training step on"),
    "04_lightgcn": ({"epochs": 1}, "backend: vendor-npu"),
    "05_your_data": ({"epochs": 4}, "device: npu:0"),
    "06_dgl_programs": ({"steps": 5}, "Training accuracy on npu:0"),
}


@pytest.fixture(autouse=True)
def _own_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))


def run_notebook(name, folder, **parameters):
    """The text of all its outputs."""
    path, parameters = ROOT / f"notebooks/{name}.ipynb", {"device": "npu", **parameters}
    done = papermill.execute_notebook(path, None, parameters, cwd=folder, progress_bar=False)
    outputs = [output for cell in done.cells for output in cell.get("outputs", [])]
    return "\n".join(each.get("text") or each.data["text/plain"] for each in outputs)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs(name, tmp_path):
    parameters, expected = NOTEBOOKS[name]

    shown = run_notebook(name, tmp_path, **parameters)

    assert expected in shown


def test_the_validation_passes_and_has_its_timings(tmp_path):
    run_notebook("08_validate", tmp_path, options="--small --minutes 120", report="report.md")

    report = (tmp_path / "report.md").read_text()
    results = dict(line[3:].split(": ") for line in report.splitlines() if line.startswith("## "))
    skipped = {name for name, result in results.items() if result != "passed"}
    assert skipped == {"CUDA graph", "several ranks", "sanitizer"}
    assert {results[name] for name in skipped} == {"skipped"}
    assert "Not timed: torch-csr" in report
