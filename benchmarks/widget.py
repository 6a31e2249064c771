"""The widget's size and speed, at 5,000 rows and 100,000 calls, and what progress costs a cell.

Needs Chromium, and `pip install plotly`.
"""

from __future__ import annotations

import itertools
import statistics
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat
import plotly.graph_objects as go
from playwright.sync_api import Browser, sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.browser import chromium
from tests.view.samples import large, long_run
from tvm_roofline_widget.core.rows import ReportData
from tvm_roofline_widget.view.payload import asset, write_page

ROWS = 5000
CALLS = 100_000
LOADS = 3
FRAMES = 90

# Milliseconds from the start of navigation until a frame with the dots in it has been drawn.
FIRST_PAINT = """(selector) => {
  const poll = () => document.querySelector(selector)
    ? requestAnimationFrame(() => { window.painted = performance.now(); })
    : requestAnimationFrame(poll);
  requestAnimationFrame(poll);
}"""

# Frames a second with one event in each frame, and how many of those frames changed the chart.
FRAME_RATE = """async ([selector, action, frames]) => {
  const chart = document.querySelector(selector);
  const box = chart.getBoundingClientRect();
  const send = (Type, type, at) =>
    chart.dispatchEvent(new Type(type, { bubbles: true, view: window, ...at }));
  const middle = { clientX: box.x + 0.45 * box.width, clientY: box.y + 40 };
  if (action == "pan") {
    send(WheelEvent, "wheel", { ...middle, ctrlKey: true, deltaY: -100 });
    send(MouseEvent, "mousedown", middle);
  }
  let redrawn = 0;
  const layer = chart.querySelector(action == "hover" ? ".rl-overlay" : ".rl-picture");
  new MutationObserver(() => redrawn++).observe(layer, { childList: true, subtree: true });
  const start = await new Promise(requestAnimationFrame);
  for (let i = 0; i < frames; i++) {
    const clientX = middle.clientX + (action == "zoom" ? 0 : (0.25 * box.width * i) / frames);
    const at = { clientX, clientY: box.y + (selector == ".rl-chart" ? 70 + (i % 2) * 25 : 40) };
    // In and out by small steps, so that all the dots stay in sight.
    if (action == "zoom") {
      send(WheelEvent, "wheel", { ...at, ctrlKey: true, deltaY: i % 20 < 10 ? -1 : 1 });
    } else if (action == "pan") send(MouseEvent, "mousemove", at);
    else send(PointerEvent, "pointermove", at);
    await new Promise(requestAnimationFrame);
  }
  const end = await new Promise(requestAnimationFrame);
  return (1000 * Math.min(redrawn, frames)) / (end - start);
}"""

# Pure Python is the worst case: the line's thread has to take the interpreter from it. The
# time that the loop is kept waiting is measured, since its speed varies by more than that.
BUSY_CELL = """
import statistics, time
from tvm_roofline_widget.core.progress import silenced, watching

def wall_over_cpu(silent):
    with silenced(silent), watching(lambda: "Running"):
        start, used = time.perf_counter(), time.thread_time()
        while time.perf_counter() < start + 2.1:
            pass
        return (time.perf_counter() - start) / (time.thread_time() - used)

statistics.median(wall_over_cpu(False) / wall_over_cpu(True) for _ in range(7))"""


def slowdown_by_progress() -> float:
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(BUSY_CELL)])
    nbclient.execute(notebook, cwd=str(Path(__file__).parents[1]))
    return float(notebook.cells[0].outputs[-1].data["text/plain"])


def write_plotly(data: ReportData, trace: type, file: Path) -> None:
    """The same points with their names, and none of our roofs, table or scripts."""
    rows = [row for row in data.rows if row.flops]
    points = trace(
        x=[row.intensity for row in rows],
        y=[row.gflop_per_s for row in rows],
        text=[row.name for row in rows],
        mode="markers",
        marker={"size": [max(5, 7 * (row.time_pct or 0) ** 0.5) for row in rows]},
    )
    go.Figure(points, {"xaxis_type": "log", "yaxis_type": "log"}).write_html(file)


def first_paint_ms(browser: Browser, file: Path, selector: str) -> float:
    times = []
    for _ in range(LOADS):
        with browser.new_context() as context:
            page = context.new_page()
            page.add_init_script(f"({FIRST_PAINT})({selector!r})")
            page.goto(file.as_uri())
            times.append(page.wait_for_function("window.painted").json_value())
    return statistics.median(times)


def frame_rate(browser: Browser, file: Path, action: str, tab: str | None = None) -> float:
    with browser.new_context(viewport={"width": 1280, "height": 1100} if tab else None) as context:
        page = context.new_page()
        page.goto(file.as_uri())
        page.wait_for_selector(".rl-dot[data-name]")
        if tab:
            page.get_by_role("tab", name=tab).click()
        return page.evaluate(FRAME_RATE, [".rl-pane" if tab else ".rl-chart", action, FRAMES])


def judge(name: str, figure: str, target: str, met: bool) -> None:
    print(f"{name:<34}{figure:<30}target {target:<14}{'met' if met else 'MISSED'}")


def main() -> None:
    size_kb = sum(len(asset(name).encode()) for name in ("widget.js", "widget.css")) / 1000
    judge("bundle", f"{size_kb:.0f} KB", "<= 170 KB", size_kb <= 170)
    slowdown = slowdown_by_progress()
    judge("a cell's time with progress shown", f"{slowdown:.3f}", "<= 1.02", slowdown <= 1.02)
    if not chromium.find():
        sys.exit(f"The rest {chromium.MISSING}.")
    data = large(ROWS)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = chromium.launch(playwright)
        ours, theirs = Path(folder, "ours.html"), Path(folder, "plotly.html")
        write_page(data, ours)
        our_ms = first_paint_ms(browser, ours, ".rl-dot[data-name]")
        for trace, selector in ((go.Scatter, ".point"), (go.Scattergl, ".gl-canvas")):
            write_plotly(data, trace, theirs)
            their_ms = first_paint_ms(browser, theirs, selector)
            figure = f"{our_ms / their_ms:.2f} ({our_ms:.0f} / {their_ms:.0f} ms)"
            judge(f"first paint over {trace.__name__}'s", figure, "< 1", our_ms < their_ms)
        for action in ("hover", "zoom"):
            rate = frame_rate(browser, ours, action)
            judge(action, f"{rate:.0f} frames a second", ">= 30", rate >= 30)
        write_page(long_run(CALLS), ours)
        for tab, action in itertools.product(("Timeline", "Memory"), ("hover", "zoom", "pan")):
            rate = frame_rate(browser, ours, action, tab)
            judge(
                f"{tab}, {CALLS:,} calls: {action}",
                f"{rate:.0f} frames a second",
                ">= 30",
                rate >= 30,
            )


if __name__ == "__main__":
    main()
