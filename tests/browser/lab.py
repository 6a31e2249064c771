"""A private JupyterLab on 127.0.0.1, and a notebook open in it."""

import json
import os
import secrets
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from tests.browser.view import View

REPOSITORY = Path(__file__).parents[2]
_START_S = 90
_NOTIFICATIONS = "@jupyterlab/apputils-extension/notification.jupyterlab-settings"


def private_environment(folder):
    """Variables that keep Jupyter and IPython away from the user's own settings and files."""
    names = ("CONFIG_DIR", "DATA_DIR", "RUNTIME_DIR")
    private = [f"JUPYTER_{name}" for name in names]
    private += ["JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR"]
    # Kernels import tests.view.samples.
    paths = filter(None, (str(REPOSITORY), os.environ.get("PYTHONPATH")))
    folders = {name: str(folder / name.lower()) for name in private}
    return {**os.environ, **folders, "PYTHONPATH": os.pathsep.join(paths)}


@contextmanager
def serve(folder):
    environment = private_environment(folder)
    settings = Path(environment["JUPYTERLAB_SETTINGS_DIR"], _NOTIFICATIONS)
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"fetchNews": "false", "checkForUpdates": False}))
    root, log = folder / "root", folder / "lab.log"
    root.mkdir()
    environment["JUPYTER_TOKEN"] = secrets.token_hex()
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={root}"),
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with log.open("w") as stream:
        process = subprocess.Popen(command, env=environment, stdout=stream, stderr=stream)
    try:
        url = _wait_for_url(process, Path(environment["JUPYTER_RUNTIME_DIR"]), log)
        yield Lab(url, environment["JUPYTER_TOKEN"], root)
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


def _wait_for_url(process, runtime, log):
    deadline = time.monotonic() + _START_S
    while process.poll() is None and time.monotonic() < deadline:
        # It logs that it is running before it writes this file.
        for file in runtime.glob("jpserver-*.json"):
            with suppress(json.JSONDecodeError):
                return f"http://127.0.0.1:{json.loads(file.read_text())['port']}"
        time.sleep(0.1)
    raise AssertionError(f"JupyterLab did not start:\n{log.read_text()}")


class Lab:
    def __init__(self, url, token, root):
        self.url, self.token, self.root = url, token, root

    def new_notebook(self, page, *cells):
        name = f"{secrets.token_hex(4)}.ipynb"
        kernel = {"name": "python3", "display_name": "Python 3"}
        notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernel})
        notebook.cells = [nbformat.v4.new_code_cell(source) for source in cells]
        nbformat.write(notebook, self.root / name)
        return self.open(page, name)

    def open(self, page, name):
        """Open a notebook of `root`, in the page's JupyterLab if it has loaded one."""
        if not page.url.startswith(self.url):
            return self.load(page, name)
        Notebook(page, self.root / name).command("docmanager:open", path=name)
        return self._when_idle(page, name)

    def load(self, page, name):
        """Load JupyterLab afresh, with that notebook alone in a new workspace."""
        workspace = secrets.token_hex(4)
        page.goto(f"{self.url}/lab/workspaces/{workspace}/tree/{name}?token={self.token}")
        notebook = self._when_idle(page, name)
        page.evaluate("jupyterapp.shell.collapseLeft()")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        return notebook

    def _when_idle(self, page, name):
        page.wait_for_function(
            """(name) => {
                const session = window.jupyterapp?.shell.currentWidget?.sessionContext;
                return session?.path == name && session.kernelDisplayStatus == "idle";
            }""",
            arg=name,
            timeout=_START_S * 1000,
            polling=100,
        )
        return Notebook(page, self.root / name)

    def close_notebooks(self, page):
        """Unsaved changes are dropped."""
        page.evaluate(
            """[...window.jupyterapp?.shell.widgets("main") ?? []]
                .forEach((widget) => widget.context && widget.dispose())"""
        )

    def stop_kernels(self):
        for session in json.loads(self._request("GET", "sessions")):
            self._request("DELETE", f"sessions/{session['id']}")

    def _request(self, method, path):
        headers = {"Authorization": f"token {self.token}"}
        request = urllib.request.Request(f"{self.url}/api/{path}", headers=headers, method=method)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=30) as response:
            return response.read()


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path

    def command(self, name, timeout_s=60, **arguments):
        self.page.evaluate(
            """([name, args, ms]) => Promise.race([
                jupyterapp.commands.execute(name, args).then(() => null),
                new Promise((_, fail) => setTimeout(fail, ms, new Error(`${name} timed out`))),
            ])""",
            [name, arguments, timeout_s * 1000],
        )

    def run_all(self, timeout_s=90):
        self.command("notebook:run-all-cells", timeout_s)
        errors = self.page.evaluate(
            """jupyterapp.shell.currentWidget.model.toJSON().cells
                .flatMap((cell) => cell.outputs ?? [])
                .flatMap((output) => output.traceback ?? [])"""
        )
        assert not errors, "\n".join(errors)

    def python(self, expression, code=""):
        """Run `code` in the kernel, then give the JSON value of `expression`."""
        reply = self.page.evaluate(
            """async ([code, value]) => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                const request = { code, user_expressions: { value }, store_history: false };
                return (await kernel.requestExecute(request).done).content;
            }""",
            [code, f"__import__('json').dumps({expression}).encode().hex()"],
        )
        assert reply["status"] == "ok", reply
        value = reply["user_expressions"]["value"]
        assert value["status"] == "ok", value
        return json.loads(bytes.fromhex(value["data"]["text/plain"].strip("'")))

    def wait_for(self, expression, expected):
        """Wait until the kernel has heard from the browser."""
        deadline = time.monotonic() + 15
        while (found := self.python(expression)) != expected and time.monotonic() < deadline:
            time.sleep(0.05)
        assert found == expected

    def view(self, index=0):
        root = self.page.locator(".tvm-roofline").nth(index)
        expect(root).to_be_visible()
        return View(root)

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
