"""The notebooks and their widgets as a user meets them: JupyterLab, in Chromium."""

import io
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from nbkit.install.locks import lock
from nbkit.launch.slurm import MARK
from support import ROOT
from support.environments import NEW, Environment, fill_indexes
from support.lab import jupyterlab
from support.web import serving

pytestmark = pytest.mark.slow
RED = '[data-mime-type="application/vnd.jupyter.stderr"]'
# Polling could miss a state that passes, so the page itself looks after every change.
NOTE_WHEN_BUSY = """panel => {
    window.wasBusy = false;
    new MutationObserver(() => {
        window.wasBusy ||= panel.querySelector("button:disabled")?.textContent == "Working...";
    }).observe(panel, {subtree: true, childList: true, attributes: true});
}"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    root = tmp_path_factory.mktemp("lab")
    with jupyterlab(root, root / ".jupyter") as opener:
        yield root, opener


@pytest.fixture(params=[8, 7], ids="ipywidgets{}".format)
def ipywidgets(request):
    return request.param


@pytest.fixture
def open_notebook(lab, ipywidgets):
    """Opens a copy of one of ours, or with no name one that only loads nbkit, in a new kernel."""
    (root, opener), opened = lab, []

    def open_one(name=None, kernel="python3"):
        path = Path(tempfile.mkdtemp(dir=root), "notebook.ipynb")
        notebook = nbformat.read(ROOT / f"notebooks/{name or '01_install'}.ipynb", 4)
        notebook.cells = notebook.cells if name else [nbformat.v4.new_code_cell("%load_ext nbkit")]
        notebook.metadata.kernelspec.name = kernel
        nbformat.write(notebook, path)
        opened.append(opener(path.relative_to(root), ipywidgets))
        return opened[-1]

    yield open_one
    for notebook in opened:
        notebook.close()


def assert_legible_in_both_themes(notebook, least_ink=0.01, **parts):
    """Ink must stand out from its ground. The folder NBKIT_SCREENSHOTS keeps the pictures."""
    for theme in ("Dark", "Light"):
        notebook.set_theme(f"JupyterLab {theme}")
        for name, part in parts.items():
            picture = part.screenshot()
            if folder := os.environ.get("NBKIT_SCREENSHOTS"):
                Path(folder).mkdir(parents=True, exist_ok=True)
                Path(folder, f"{name}-{theme.lower()}.png").write_bytes(picture)
            grey = np.asarray(Image.open(io.BytesIO(picture)).convert("L"), float)
            ground = np.median(grey)
            assert (ground < 64) if theme == "Dark" else (ground > 192), name
            assert np.mean(abs(grey - ground) > 96) > least_ink, name


def assert_plain_after_a_reload(notebook, text):
    plain, widget = notebook.page.locator(".nbkit-plain"), notebook.page.locator(".nbkit")
    expect(plain).to_be_hidden()

    notebook.save_restart_and_reload()

    expect(plain).to_be_visible()
    expect(plain).to_contain_text(text)
    expect(widget).to_have_count(0)
    dead = notebook.page.get_by_text(re.compile("model not found|Loading widget"))
    expect(dead).to_have_count(1)  # JupyterLab has tried
    expect(dead).to_be_hidden()


def test_setting_up_with_01_and_its_panel(open_notebook, ipywidgets):
    notebook = open_notebook("01_install")

    notebook.run_all()

    result = notebook.output("%accel install {choices}").get_by_role("status")
    expect(result).to_have_text("Ready.")
    version = notebook.start("import ipywidgets; ipywidgets.__version__")
    expect(version).to_contain_text(f"'{ipywidgets}.")
    panel = notebook.page.locator(".nbkit")
    expect(panel).to_contain_text("This machine")
    panel.get_by_text("Why is my accelerator not listed?").click()
    expect(panel.get_by_text("No Enflame")).to_be_visible()
    panel.get_by_label("Device").select_option(label="cpu")
    expect(panel).to_contain_text("The button runs %accel install --device cpu.")
    button = panel.get_by_role("button", name="Install and check")

    def install():
        panel.evaluate(NOTE_WHEN_BUSY)
        button.click()
        notebook.page.wait_for_function("window.wasBusy")
        expect(button).to_be_enabled()

    install()
    expect(panel.get_by_text("Nothing to install for cpu")).to_have_count(1)
    expect(panel).to_contain_text(re.compile(r"Checking cpu.*works on cpu.*Ready\.", re.DOTALL))
    assert_legible_in_both_themes(notebook, panel=panel)

    # As an install leaves it that has replaced a package in use. tests/install does that for real.
    notebook.start("from nbkit.provision import restart; restart._stale.add('numpy')")
    notebook.wait_until_idle()
    install()
    expect(panel.get_by_role("status")).to_contain_text("Restart the kernel")
    panel.get_by_label("Device").select_option(label="auto")
    expect(panel).to_contain_text("The button runs %accel install --device auto.")
    expect(panel.get_by_role("status")).to_contain_text("Restart the kernel")

    expect(notebook.start("%accel info  # the user's machine")).to_contain_text("This machine")
    remedy = notebook.start("raise __import__('nbkit').errors.not_installed('torch')")
    expect(remedy).to_contain_text("Run %accel install.")

    notebook.type("%accel train --s")
    notebook.page.keyboard.press("Tab")
    notebook.page.locator(".jp-Completer-item", has_text="--seed").click()
    expect(notebook.page.locator(".jp-Cell.jp-mod-active")).to_contain_text("%accel train --seed")

    assert_plain_after_a_reload(notebook, "This machine")


@pytest.fixture
def empty(lab, tmp_path):
    """The environment of the kernel "empty". It has no torch, and its index has no DGL."""
    with serving(fill_indexes(tmp_path / "site")) as server:
        env = Environment(tmp_path / "env", server.url)
        shutil.rmtree(env.folder / "borrowed/dgl-2.1.0.dist-info")
        spec = {"argv": env.kernel_command(), "display_name": "empty", "language": "python"}
        folder = lab[0] / ".jupyter/data/kernels/empty"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kernel.json").write_text(json.dumps(spec))
        yield env


@pytest.mark.parametrize("ipywidgets", [8], ids="ipywidgets{}".format)
def test_the_panel_waits_owns_up_to_each_failure_and_saves_its_last_state(empty, open_notebook):
    notebook = open_notebook(kernel="empty")
    panel, journal = notebook.page.locator(".nbkit"), empty.site / ".nbkit-undo"
    (journal / "pending").mkdir(parents=True)
    (journal / "pending/record.json").touch()

    with lock(journal / "lock"):  # as another notebook's install holds it
        notebook.run_all()
        notebook.start("%accel")
        expect(panel).to_contain_text("Wait for it to end.")
        assert "undo" not in panel.inner_text()
        assert_legible_in_both_themes(notebook, waiting=panel)
        shutil.rmtree(journal / "pending")
    panel.get_by_role("button", name="Look again").click()

    button = panel.get_by_role("button", name="Install and check")
    for _ in range(2):
        panel.evaluate(NOTE_WHEN_BUSY)
        button.click()
        notebook.page.wait_for_function("window.wasBusy")
        expect(button).to_be_enabled()
        text = panel.inner_text()
        assert "Downloading dgl ✗" in text
        assert "Could not find a version that satisfies the requirement dgl" in text
        assert "Done, but without DGL" in text
        assert not re.search(r"Ready\.|\[\d+m", text)
    assert_legible_in_both_themes(notebook, lacking=panel)

    assert_plain_after_a_reload(notebook, re.compile(f"torch{NEW}.*Run this cell again", re.DOTALL))


def test_training_stopping_and_exploring(native, open_notebook):
    notebook = open_notebook()
    notebook.run_all()

    endless = notebook.start("model = %accel train --device cpu --epochs 1000000 --no-knn")
    expect(endless).to_contain_text(re.compile(r"Training on .*\d left"))
    picture = endless.get_by_role("img")
    expect(picture).not_to_have_attribute("src", picture.get_attribute("src"))  # it is redrawn
    notebook.menu("Kernel", "Interrupt Kernel")
    expect(endless).to_contain_text(re.compile(r"Interrupted on cpu \(native-"))
    expect(endless).to_contain_text("in the variable interrupted_model")
    notebook.wait_until_idle()
    expect(notebook.start("model.recommend('reader-1')").locator("tbody tr")).to_have_count(10)

    loop = "runs = []; [runs.append(nbkit.train(epochs=10**6, knn=False)) for _ in range(2)]"
    looping = notebook.start(f"import nbkit; {loop}")
    notebook.start("runs.append('the queue went on')")
    expect(looping).to_contain_text(re.compile(r"Training on .*\d left"))
    notebook.menu("Kernel", "Interrupt Kernel")
    notebook.wait_until_idle()
    expect(notebook.start("[run.interrupted for run in runs]")).to_contain_text("[True]")

    train = "%accel train --device cpu --preset fast --patience 5 --no-knn"
    training = notebook.start(f"{train} --epochs 2 --out run.nbkit")
    expect(notebook.start("type(_).__name__")).to_contain_text("Recommender")
    expect(training.get_by_text("Test scores on")).to_have_count(1)
    expect(training.get_by_role("img")).to_have_count(1)
    expect(training).to_contain_text("Trained on cpu")
    training.get_by_text("Log", exact=True).click()
    expect(training.locator("details pre")).to_contain_text("Epoch 1/2 finished")
    resumed = notebook.start(f"{train} --epochs 3 --out run.nbkit --resume")
    expect(resumed).to_contain_text(re.compile("Trained on cpu .*, resumed after 2 epochs"))
    diverged = notebook.start("%accel train --device cpu --lr 1e9")
    expect(diverged).to_contain_text("Diverged on cpu")
    expect(diverged.locator("details")).to_have_count(0)  # there is no log to fold

    notebook.wait_until_idle()
    explorer = notebook.start("model.explore()").locator(".nbkit")
    user = explorer.get_by_label("User")
    for typed, answer in [("reader7", "Did you mean 'reader-7'"), ("reader-7", "user reader-7 in")]:
        user.fill(typed)
        user.press("Enter")
        expect(explorer).to_contain_text(answer)
    assert_legible_in_both_themes(notebook, training=training, explorer=explorer)
    explorer.get_by_role("button", name="Someone else").click()
    expect(user).not_to_have_value("reader-7")
    expect(explorer).to_contain_text(f"Top 10 for user {user.input_value()} in")

    if not torch.cuda.is_available():
        failed = notebook.start("import dgl; dgl.graph(([0], [1])).to('cuda')")
        expect(failed.get_by_role("status").last).to_contain_text("%accel doctor --error has the")
        expect(failed.locator(RED)).to_have_count(1)  # the traceback, and neither notice
        notebook.wait_until_idle()  # a failed cell cancels those that are queued
        expect(notebook.start("%accel doctor --error")).to_contain_text("There is no GPU here.")

    assert_plain_after_a_reload(notebook, "Top 10 for user reader-0")


@pytest.mark.long
@pytest.mark.parametrize("ipywidgets", [8], ids="ipywidgets{}".format)
@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("notebooks/*.ipynb")))
def test_a_whole_notebook_live_and_after_a_reload(native, open_notebook, name):
    notebook = open_notebook(name)

    notebook.run_all()

    with notebook.unrolled() as whole:
        assert_legible_in_both_themes(notebook, least_ink=0.005, **{f"{name}-live": whole})
    notebook.save_restart_and_reload()
    with notebook.unrolled() as whole:
        assert_legible_in_both_themes(notebook, least_ink=0.005, **{f"{name}-reloaded": whole})
        assert not re.search(
            "model not found|Loading widget|`", whole.inner_text().replace(MARK, "")
        )
