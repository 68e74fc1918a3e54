"""Every notebook, run from top to bottom by papermill in a real kernel."""

import re
import sys

import nbformat
import papermill
import pytest

from support import ROOT

NOTEBOOKS = ROOT / "notebooks"


def execute(name, tmp_path, **parameters):
    """The text and the HTML that the notebook showed."""
    done = papermill.execute_notebook(
        NOTEBOOKS / f"{name}.ipynb", None, parameters, cwd=tmp_path, progress_bar=False
    )
    outputs = [output for cell in done.cells for output in cell.get("outputs", [])]
    shown = [output.get("data", {}) for output in outputs]
    text = [o.get("text", "") for o in outputs] + [data.get("text/plain", "") for data in shown]
    return "\n".join(text), "".join(data.get("text/html", "") for data in shown)


def test_01_install(tmp_path):
    text, html = execute("01_install", tmp_path)

    assert sys.prefix in text
    assert "This was a dry run" in text
    assert "Ready." in html


def test_02_device_check(native, tmp_path):
    text, _ = execute("02_device_check", tmp_path, device="cpu")

    assert "The product on cpu is right" in text
    assert "addition on nbkit's kernel" in text


def test_04_lightgcn(native, tmp_path):
    text, html = execute("04_lightgcn", tmp_path, device="cpu")

    by_hand = [float(loss) for loss in re.findall(r"step +\d+: loss (\S+)", text)]
    ours, popular = (re.search(rf"{name} +(0\.\d+)", text)[1] for name in ("LightGCN", "popular"))
    assert by_hand[-1] < by_hand[0] / 1.5
    assert float(ours) > 2.5 * float(popular)
    assert "backend: native-cpu" in text
    assert "<Figure" in text
    assert "Top 10 for user reader-0 in demo (synthetic" in html


def test_a_failed_magic_stops_the_notebook(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="'tpu' is not a device"):
        execute("01_install", tmp_path, device="tpu")


def test_notebooks_are_stored_without_output_and_share_one_set_up_cell():
    notebooks = [nbformat.read(path, 4) for path in NOTEBOOKS.glob("*.ipynb")]

    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook.cells)
    assert len({notebook.cells[2].source for notebook in notebooks}) == 1
