"""Finds and starts Chromium, and watches what a page does."""

import os
import shutil
from urllib.parse import urlsplit

MISSING = "needs Chromium: install it, or set TVM_ROOFLINE_CHROMIUM to its path"
_NAMES = ("chromium", "chromium-browser", "google-chrome")


def find():
    given = os.environ.get("TVM_ROOFLINE_CHROMIUM")
    return given or next(filter(None, map(shutil.which, _NAMES)), None)


def launch(playwright):
    """A browser that can reach 127.0.0.1 and nothing else."""
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    return playwright.chromium.launch(executable_path=find(), args=["--disable-gpu", *offline])


class Watch:
    """Collects a page's errors, and its requests to other machines."""

    def __init__(self, page):
        self.errors = []
        self.outside = []
        self._page = page
        self._listeners = {
            "pageerror": lambda error: self.errors.append(f"{error}\n{error.stack}"),
            "console": self._console,
            "request": self._request,
        }
        for event, listener in self._listeners.items():
            page.on(event, listener)

    def stop(self):
        for event, listener in self._listeners.items():
            self._page.remove_listener(event, listener)

    def _console(self, message):
        if message.type == "error":
            self.errors.append(f"{message.text} at {message.location.get('url')}")

    def _request(self, request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            self.outside.append(request.url)
