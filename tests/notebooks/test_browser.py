"""The notebooks and their widgets as a user meets them: JupyterLab, in Chromium."""

import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from support import ROOT
from support.lab import jupyterlab


@pytest.fixture(scope="module")
def open_notebook(tmp_path_factory):
    root = shutil.copytree(ROOT / "notebooks", tmp_path_factory.mktemp("lab") / "notebooks")
    with jupyterlab(root, tmp_path_factory.mktemp("jupyter")) as opener:
        yield opener


def assert_legible_in_both_themes(notebook, **parts):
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
            assert np.mean(abs(grey - ground) > 96) > 0.01, name


def test_01_install_its_panel_and_tab_completion(open_notebook):
    notebook = open_notebook("01_install.ipynb")

    notebook.run_all()

    expect(notebook.output("%accel install {choices}")).to_contain_text("Ready.")
    panel = notebook.page.locator(".nbkit")
    expect(panel).to_contain_text("This machine")
    panel.get_by_label("Device").select_option(label="cpu")
    expect(panel).to_contain_text("The button runs %accel install --device cpu.")
    panel.get_by_role("button", name="Install and check").click()
    expect(panel.get_by_role("button", name="Working...")).to_be_disabled()
    expect(panel.locator("pre")).to_contain_text("Nothing to install for cpu.")
    expect(panel).to_contain_text(re.compile(r"works on cpu.*Ready\.", re.DOTALL))
    expect(panel.get_by_role("button", name="Install and check")).to_be_enabled()
    assert_legible_in_both_themes(notebook, panel=panel)

    notebook.type("%accel train --s")
    notebook.page.keyboard.press("Tab")
    notebook.page.locator(".jp-Completer-item", has_text="--seed").click()
    expect(notebook.page.locator(".jp-Cell.jp-mod-active")).to_contain_text("%accel train --seed")


def test_04_lightgcn_its_curves_its_top_10_and_an_interrupt(native, open_notebook):
    notebook = open_notebook("04_lightgcn.ipynb")

    notebook.run_all()

    training = notebook.output("model = nbkit.train")
    expect(training.get_by_role("img")).to_have_count(1)
    expect(training).to_contain_text(re.compile(r"Trained on \S+ \(native-"))
    training.get_by_text("Log", exact=True).click()
    expect(training.locator("details pre")).to_contain_text("Epoch 1/20 finished")
    training.get_by_text("Log", exact=True).click()
    expect(notebook.output("model.recommend").locator("tbody tr")).to_have_count(10)

    explorer = notebook.page.locator(".nbkit")
    user = explorer.get_by_label("User")
    for typed, answer in [("reader7", "Did you mean 'reader-7'"), ("reader-7", "user reader-7 in")]:
        user.fill(typed)
        user.press("Enter")
        expect(explorer).to_contain_text(answer)
    assert_legible_in_both_themes(notebook, training=training, explorer=explorer)
    explorer.get_by_role("button", name="Someone else").click()
    expect(user).not_to_have_value("reader-7")
    expect(explorer).to_contain_text(f"Top 10 for user {user.input_value()} in")

    notebook.type("kept = nbkit.train(data, epochs=10**6, knn=False); kept.recommend('reader-1')")
    notebook.page.keyboard.press("Control+Enter")
    endless = notebook.output("kept = ")
    expect(endless).to_contain_text(re.compile(r"Training on .*\d left"))
    picture = endless.get_by_role("img")
    expect(picture).not_to_have_attribute("src", picture.get_attribute("src"))  # it is redrawn
    notebook.menu("Kernel", "Interrupt Kernel")
    expect(endless).to_contain_text("Top 10 for user reader-1")
    expect(endless).to_contain_text("Interrupted after")
