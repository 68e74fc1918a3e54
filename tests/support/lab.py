"""A real JupyterLab on 127.0.0.1, and a notebook open in it in Chromium."""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support import ROOT, environment, interruptible, need, unavailable, wait_for

PATIENCE = 300_000  # milliseconds; a first run compiles kernels
IPYWIDGETS_7 = ROOT / ".venv/ipywidgets7"  # with its extension for JupyterLab; see .ci/run

_OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
# No news, no update check and no extension catalogue, so that nothing leaves the machine.
_OPTIONS = [
    *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LanguageServerManager.autodetect=False",
]
_USER = "lab/user-settings/@jupyterlab/{}.jupyterlab-settings".format
_SETTINGS = {
    "labconfig/page_config.json": {"buildCheck": False},
    _USER("apputils-extension/notification"): {"fetchNews": "false"},
    _USER("completer-extension/manager"): {"providerTimeout": PATIENCE},
    # Every cell is in the page, and a window that is tall enough cannot scroll.
    _USER("notebook-extension/tracker"): {"windowingMode": "none", "scrollPastEnd": False},
}


@contextmanager
def jupyterlab(root, home, python=sys.executable):
    """Serves `root`, keeping its own files in `home`. Yields a function that opens a notebook."""
    chromium, token = need("chromium"), secrets.token_hex()
    for name, settings in _SETTINGS.items():
        file = home / "config" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    folders = {f"JUPYTER_{name}_DIR": home / name.lower() for name in ("CONFIG", "DATA", "RUNTIME")}
    env = environment(**folders, IPYTHONDIR=home / "ipython", JUPYTER_TOKEN=token)
    overlay = home / "overlay"  # while it links to ipywidgets 7, new pages and kernels get that
    env["JUPYTER_PATH"] = str(overlay / "share/jupyter")
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(overlay), env.get("PYTHONPATH")]))
    argv = [python, "-m", "jupyterlab", *_OPTIONS]
    with (home / "server.log").open("w") as log:
        server = interruptible(argv, cwd=root, env=env, stdout=log, stderr=subprocess.STDOUT)
    try:
        wait_for(lambda: server.poll() is not None or list(home.glob("runtime/jpserver-*.html")))
        assert server.poll() is None, (home / "server.log").read_text()
        url = json.loads((home / f"runtime/jpserver-{server.pid}.json").read_text())["url"]
        with sync_playwright() as playwright:
            expect.set_options(timeout=PATIENCE)
            browser = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)
            page = browser.new_page(viewport={"width": 1100, "height": 1000})
            page.set_default_timeout(PATIENCE)
            page.on("dialog", lambda dialog: dialog.accept())  # "Leave site?"

            def open_notebook(path, ipywidgets=8):
                overlay.unlink(missing_ok=True)
                if ipywidgets == 7:
                    if not IPYWIDGETS_7.is_dir():
                        unavailable(f"ipywidgets 7 is not in {IPYWIDGETS_7}")
                    overlay.symlink_to(IPYWIDGETS_7)
                return Notebook(page, f"{url}lab/tree/{path}?reset&token={token}")

            yield open_notebook
    finally:
        server.terminate()  # it shuts its kernels down
        server.wait(60)


class Notebook:
    def __init__(self, page, url):
        self.page, self._url = page, url
        self._load()

    def _load(self):
        self.page.goto(self._url)
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )
        self._command("application:toggle-left-area")

    def save_restart_and_reload(self):
        context = "jupyterapp.shell.currentWidget.context"
        self.page.evaluate(f"{context}.save()")
        self.page.evaluate(f"{context}.sessionContext.restartKernel()")
        self._load()

    def close(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")

    def cell(self, source):
        """The last code cell that holds this text."""
        editor = self.page.locator(".jp-InputArea-editor", has_text=source)
        return self.page.locator(".jp-CodeCell", has=editor).last

    def output(self, source):
        return self.cell(source).locator(".jp-OutputArea").first

    def run_all(self):
        """Choose Run All from the menu. Fails if a cell does, or if any warns."""
        self.menu("Run", "Run All Cells")
        last = self.page.locator(".jp-CodeCell .jp-InputPrompt").last
        trouble = self.page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')
        numbered = last.filter(has_text=re.compile(r"\[\d+\]"))
        expect(numbered.or_(trouble).first).to_be_visible()
        assert trouble.all_inner_texts() == []

    def type(self, source):
        """Add a cell at the end, and type into it."""
        self.page.locator(".jp-Notebook-footer").click()
        self.page.locator(".jp-Cell.jp-mod-active .cm-content").click()
        self.page.keyboard.insert_text(source)
        expect(self.page.locator(".jp-Cell.jp-mod-active")).to_contain_text(source[:9])

    def start(self, source):
        """Run a new cell, and return its output without waiting for it."""
        self.type(source)
        self.page.keyboard.press("Control+Enter")
        number = self.page.locator(".jp-CodeCell").count() - 1
        return self.page.locator(".jp-CodeCell").nth(number).locator(".jp-OutputArea").first

    def wait_until_idle(self):
        expect(self.page.locator(".jp-InputPrompt", has_text="[*]")).to_have_count(0)

    @contextmanager
    def unrolled(self):
        """Yields the whole notebook, in a window that is tall enough for one picture of it."""
        usual, whole = self.page.viewport_size, self.page.locator(".jp-Notebook")
        expect(self.page.locator(".jp-MarkdownCell .jp-RenderedMarkdown").last).to_be_visible()
        height = whole.locator(".jp-WindowedPanel-viewport").bounding_box()["height"]
        self.page.set_viewport_size({**usual, "height": round(height) + 250})
        yield whole
        self.page.set_viewport_size(usual)

    def menu(self, title, entry):
        self.page.get_by_role("menuitem", name=title, exact=True).click()
        self.page.locator(".lm-Menu-itemLabel").get_by_text(entry, exact=True).click()

    def set_theme(self, name):
        self._command("apputils:change-theme", theme=name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def _command(self, name, **arguments):
        self.page.evaluate("([n, a]) => { jupyterapp.commands.execute(n, a) }", [name, arguments])
