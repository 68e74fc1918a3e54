"""Every notebook, run from top to bottom by papermill in a real kernel."""

import csv
import re
import shlex
import shutil
import sys

import nbformat
import papermill
import pytest

import nbkit
from nbkit.commands import make_parser
from nbkit.launch import slurm
from support import ROOT, need, shell
from support.pyg import need_pyg, standins_site

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def suggestions(notebook):
    """The calls and the commands that its exercises name."""
    exercises = "".join(cell.source.partition("## Try next")[2] for cell in notebook.cells)
    return [code for code in re.findall("`(.+?)`", exercises) if re.search(r"^%|\)$", code)]


def takes_minutes(line):
    return line.startswith(("%accel check --full", "%accel bench"))


class Shown:
    """What a notebook showed. It must have warned of nothing, and needed no widget."""

    def __init__(self, name, cwd, then=(), **parameters):
        """The cells in `then` run after the notebook's own suggestions, and need only work."""
        notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4)
        more = [*(line for line in suggestions(notebook) if not takes_minutes(line)), *then]
        notebook.cells += map(nbformat.v4.new_code_cell, more)
        nbformat.write(notebook, cwd / "notebook.ipynb")
        done = papermill.execute_notebook(
            cwd / "notebook.ipynb", None, parameters, cwd=cwd, progress_bar=False
        )
        del done.cells[len(done.cells) - len(more) :]
        outputs = [output for cell in done.cells for output in cell.get("outputs", [])]
        bundles = [output.get("data", {"text/plain": output.get("text")}) for output in outputs]
        self.text = "\n".join(bundle["text/plain"] for bundle in bundles)
        self.html = "".join(bundle.get("text/html", "") for bundle in bundles)
        warnings = [output.text for output in outputs if output.get("name") == "stderr"]
        printed = "".join(output.get("text", "") for output in outputs)
        assert warnings == []
        assert "0e+00" not in self.text
        assert "`" not in (printed + self.html).replace(slurm.MARK, "")
        assert {kind for bundle in bundles for kind in bundle} == {"text/plain", "text/html"}

    def numbers(self, label):
        """The number after each `label`, of which there is at least one."""
        found = re.findall(rf"{label} *(\d[\d.e+-]*)", self.text)
        assert found, self.text
        return list(map(float, found))


@pytest.fixture(autouse=True)
def _own_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))


@pytest.mark.slow
def test_01_install(tmp_path):
    shown = Shown("01_install", tmp_path, device="cpu", index="pip")

    assert sys.prefix in shown.text
    assert "This was a dry run" in shown.text
    assert "Ready." in shown.html
    assert "DGL" not in shown.text  # nothing about it has changed
    assert shown.html.count("This machine") == 2  # the second is the panel's plain form


@pytest.mark.slow
def test_02_device_check(native, tmp_path):
    shown = Shown("02_device_check", tmp_path, device="cpu")

    assert "addition on nbkit's kernel" in shown.text
    assert 0 < shown.numbers("relative error:")[0] < 1e-6
    assert shown.text.rstrip().endswith("The product on cpu is right.")
    assert "names nothing that nbkit can look for" not in shown.text


@pytest.mark.slow
def test_03_build_kernels(native, tmp_path):
    shown = Shown("03_build_kernels", tmp_path, device="cpu", rounds=1)

    ours, yours = shown.numbers("relative error:")
    assert max(ours, yours) < 1e-6
    assert re.search(r"self-check +passed", shown.text)
    assert all(shown.numbers(name)[0] > 0 for name in ("tuned-torch", "SciPy:", "yours:", "nbkit:"))
    assert shown.html.count('alt="One training step on') == 1
    assert not re.search("No module named|runs through nbkit's bridge", shown.text)


@pytest.mark.slow
def test_04_lightgcn(native, tmp_path):
    shown = Shown("04_lightgcn", tmp_path, device="cpu", epochs=5)

    by_hand = shown.numbers(r"step +\d+: loss")
    assert by_hand[-1] < by_hand[0] / 2
    assert shown.numbers("  LightGCN")[0] > 2.5 * shown.numbers("most popular")[0]
    assert "backend: native-cpu" in shown.text
    assert len(shown.numbers("validation recall@20:")) == 5
    assert shown.html.count('alt="The loss and the recall after each epoch"') == 1
    assert "main reason" in shown.html
    assert shown.numbers("of the variant:")[0] > 2.5 * shown.numbers("most popular")[0]
    top = shown.text.split("Top 10 for user reader-0 in demo (synthetic bookshop)")[-1]
    assert len(re.findall(r"book-\d+ .*\((?:mystery|travel)\)", top)) == 10


def pairs_in(path, user, item):
    return {(row[user], row[item]) for row in csv.DictReader(path.read_text().splitlines())}


@pytest.mark.slow
def test_05_your_data(native, tmp_path):
    source = (ROOT / "notebooks/05_your_data.ipynb").read_text()
    options = re.findall(r"\| `(--.*?)` \|", source)
    then = [f'data = %accel data "{{path}}" {words}' for words in options]
    # With --min-rating, the notebook's own training cell learns from fewer rows.
    cells = [cell.source for cell in nbformat.reads(source, 4).cells]
    read, train = (next(c for c in cells if part in c) for part in ("= %accel", "epochs=3"))
    then += [f"{read} --min-rating 4", train]

    shown = Shown("05_your_data", tmp_path, then, device="cpu", epochs=5, folder="my shop")

    assert len(options) == 4
    assert "Resuming my shop/lightgcn.nbkit after 3 epochs" in shown.text
    assert re.search(r"Resuming .*?Epoch (\d)/5", shown.text, re.DOTALL)[1] == "4"
    shop = nbkit.load_model(tmp_path / "my shop/shop.nbkit")
    assert f"Top 10 for user {shop.data.users[0]}" in shown.text
    bought = pairs_in(tmp_path / "my shop/orders.csv", "customer_id", "product_id")
    offered = pairs_in(tmp_path / "my shop/top10.csv", "user", "item")
    assert shop.blend
    assert shop.data.train.nnz == len(bought)
    assert len(offered) == 12_000
    assert {user for user, _ in offered} == {user for user, _ in bought}
    assert {item for _, item in offered} <= set(shop.data.items[::2])
    assert not offered & bought
    rated = nbkit.load_model(tmp_path / "my shop/lightgcn.nbkit").data
    good = re.findall(r",[45]$", (tmp_path / "my shop/orders.csv").read_text(), re.MULTILINE)
    assert rated.train.nnz == len(good) < len(bought)


@pytest.mark.slow
def test_06_dgl_programs(native, tmp_path):
    shown = Shown("06_dgl_programs", tmp_path, device="cpu", steps=40)

    assert re.search(r"tensor\(\[ *0\., +1\., +0\., +111\.\]\)", shown.text)
    assert shown.numbers("own features:")[0] < 65 < 90 < shown.numbers("graph, on cpu:")[0]
    assert shown.numbers("largest difference:")[0] < 1e-4
    assert shown.numbers("sparse products:")[0] > 90
    assert shown.numbers("Trained on blocks:")[0] > 90
    assert shown.numbers("Training accuracy on cpu:")[0] > 85
    assert "dgl.function.copy_src is deprecated" in shown.html


@pytest.mark.slow
def test_07_many_devices(native, tmp_path):
    shown = Shown("07_many_devices", tmp_path, epochs=1)

    assert shown.text.count(": True") == 2
    assert "ranks: 2, through gloo" in shown.text
    assert shown.numbers("relative difference:")[0] < 1e-4
    assert "#SBATCH --nodes=2" in (tmp_path / "nbkit-output/job.sh").read_text()
    assert shell(need("bash"), "-n", tmp_path / "nbkit-output/job.sh").returncode == 0


@pytest.mark.slow
def test_09_pyg(native, tmp_path, monkeypatch):
    need_pyg()
    monkeypatch.setenv("PYTHONPATH", str(standins_site()))  # so that nothing is installed

    shown = Shown("09_pyg", tmp_path, device="cpu", rounds=1)

    assert shown.numbers("own features:")[0] < 65 < 90 < shown.numbers("graph, on cpu:")[0]
    assert shown.numbers("largest difference:")[0] < 1e-4
    assert shown.numbers("told apart:")[0] > 90
    assert shown.html.count('alt="PyG&#x27;s layers') == 1


@pytest.mark.slow
def test_a_failed_magic_stops_the_notebook(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="'tpu' is not a device"):
        Shown("01_install", tmp_path, device="tpu")


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


@pytest.mark.slow
def test_the_stored_outputs_are_what_the_cells_give(tmp_path):
    stable = [path for path in NOTEBOOKS if tagged(nbformat.read(path, 4), "nbval-check-output")]
    copies = [shutil.copy(path, tmp_path) for path in stable]

    nbval = ["--nbval-lax", "--nbval-current-env", "-p", "no:cacheprovider"]
    done = shell(sys.executable, "-m", "pytest", *nbval, *copies, cwd=tmp_path)

    assert copies
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_stands_alone_and_stores_only_what_is_checked(path):
    notebook, first = nbformat.read(path, 4), nbformat.read(NOTEBOOKS[0], 4)
    links = [link for c in notebook.cells for link in re.findall(r"\]\((\S+?)\)", c.source)]

    nbformat.validate(notebook)
    assert tagged(notebook, "parameters") == [notebook.cells[1]]
    assert notebook.cells[2].source == first.cells[2].source
    assert [c for c in notebook.cells if c.get("outputs")] == tagged(notebook, "nbval-check-output")
    assert [link for link in links if not (path.parent / link).exists()] == []
    assert not re.search("noqa|type: ignore|fmt:", path.read_text(encoding="utf-8"))
    for line in filter(takes_minutes, suggestions(notebook)):
        make_parser("%accel").parse_args(shlex.split(line)[1:])


def test_the_chinese_notebook_has_the_english_ones_code():
    def code(name):
        cells = nbformat.read(ROOT / "notebooks" / name, 4).cells
        return [cell if cell.cell_type == "code" else "text" for cell in cells]

    assert code("01_install.zh-CN.ipynb") == code("01_install.ipynb")


def test_the_recipes_are_commands_that_exist():
    recipes = (ROOT / "docs/recipes.md").read_text()
    lines = re.findall(r"^%accel (.*)", recipes, re.MULTILINE)

    commands = {make_parser("%accel").parse_args(shlex.split(line)).command for line in lines}

    assert commands == {"info", "install", "check", "train", "build", "slurm", "run"}
