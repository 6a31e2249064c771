import functools

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser import chromium, firefox
from tests.browser.lab import serve
from tests.browser.view import View
from tvm_roofline_widget.view.payload import write_page

expect.set_options(timeout=20_000)


_DESKTOP = {"width": 1280, "height": 1100}
# The browser, the size of its window, and its other options.
SCREENS = {
    "chromium": (chromium, _DESKTOP, {}),
    "firefox": (firefox, _DESKTOP, {}),
    "dense": (chromium, _DESKTOP, {"device_scale_factor": 2}),
    "laptop": (chromium, {"width": 1366, "height": 650}, {}),
    "phone": (chromium, {"width": 390, "height": 664}, {"is_mobile": True, "has_touch": True}),
}


# Not for the whole session: Playwright keeps an event loop running, which later tests would meet.
@pytest.fixture(scope="package")
def tabs():
    """Gives a tab for a browser, a use and some options. Each is opened once, and then shared."""
    with sync_playwright() as playwright:
        launched = functools.cache(lambda engine: engine.launch(playwright))

        @functools.cache
        def tab(engine, _use, **options):
            if not engine.find():
                pytest.skip(engine.MISSING)
            return launched(engine).new_context(viewport=_DESKTOP, **options).new_page()

        yield tab


@pytest.fixture
def page(tabs, request):
    """In Chromium on a desktop, unless the test is marked with `view.on`."""
    engine, viewport, options = SCREENS[getattr(request, "param", "chromium")]
    tab = tabs(engine, "lab" if "lab" in request.fixturenames else "pages", **options)
    if tab.viewport_size != viewport:
        tab.set_viewport_size(viewport)
    failures = request.session.testsfailed
    yield tab
    if request.session.testsfailed > failures:  # It may have left a key down, or a dialog open.
        tab.close()
        tabs.cache_clear()
    else:
        tab.mouse.move(0, 0)


@pytest.fixture
def watch(page):
    watching = chromium.Watch(page)
    yield watching
    watching.stop()


@pytest.fixture
def show(page, watch, tmp_path):
    """Opens a report's exported page, which must make no request and log no error."""

    def open_page(data):
        write_page(data, tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".tvm-roofline")).to_be_visible()
        return View(page.locator(".tvm-roofline"))

    yield open_page
    assert watch.outside == []
    assert watch.errors == []


@pytest.fixture(scope="package")
def lab_server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture
def lab(lab_server, page, watch):
    """JupyterLab, in which nothing may make an outside request, and no widget log an error."""
    yield lab_server
    lab_server.close_notebooks(page)
    lab_server.stop_kernels()
    assert watch.outside == []
    # anywidget runs our bundle from a blob. JupyterLab logs errors of its own, which vary.
    assert [error for error in watch.errors if "blob:" in error or "anywidget" in error] == []
