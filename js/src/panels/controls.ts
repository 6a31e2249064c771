// Under the plot: the choice of axis, zoom, and a toggle for each roof.
import type { Chart } from "../chart/chart";
import { rate } from "../chart/roofs";
import type { Zoomable } from "../chart/zoom";
import { button, type Child, html } from "../dom";
import { shorten } from "../format";
import type { Roof } from "../payload";
import type { State, Store } from "../store";

const AXES: [State["axis"], string, string][] = [
  ["compulsory", "Compulsory bytes", "The distinct bytes that a kernel must read and write"],
  ["accessed", "Accessed bytes", "Every load and store: the cache-aware roofline"],
];

export function chartControls(store: Store, chart: Chart): Child {
  if (!chart.scene.plotted && !chart.scene.strip) return null;
  const axes = AXES.map(([axis, label, title]) => {
    const node = button(label, () => store.set("axis", axis), { title });
    store.watch(["axis"], () =>
      node.setAttribute("aria-pressed", String(store.state.axis === axis)),
    );
    return node;
  });
  const known = store.payload.rows.some((row) => row.mark_accessed_intensity !== null);
  return html(
    "div",
    { class: "rl-controls" },
    known && html("div", { class: "rl-buttons", role: "group", "aria-label": "x axis" }, ...axes),
    ...zoomControls(chart),
  );
}

/** The zoom buttons. `what` tells a screen reader one set of them from another. */
export function zoomControls(view: Zoomable, what = ""): HTMLElement[] {
  return [
    html("span", { class: "rl-hint" }, "Ctrl + scroll zooms, drag pans"),
    html(
      "div",
      { class: "rl-buttons" },
      button("−", () => view.zoom(-1), { "aria-label": `Zoom out${what && ` of${what}`}` }),
      button("+", () => view.zoom(1), { "aria-label": `Zoom in${what && ` on${what}`}` }),
      button("Reset", () => view.resetZoom(), { "aria-label": `Reset${what}` }),
    ),
  ];
}

function show(store: Store, roof: Roof, shown: boolean): void {
  const roofs = new Set(store.state.roofs);
  if (shown) roofs.add(roof);
  else roofs.delete(roof);
  store.set("roofs", roofs);
}

export function roofToggles(store: Store, { scene }: Chart): Child {
  const drawable = store.payload.roofs.filter(
    (roof) => scene.plotted || (scene.strip && roof.limit === "memory"),
  );
  let touched = false;
  // Accessed bytes may all come from the nearest cache, so that axis brings the fastest roof,
  // unless the user has chosen roofs.
  store.on(["axis"], () => {
    const memory = drawable.filter((roof) => roof.limit === "memory" && !roof.ceiling);
    const fastest = memory.sort((a, b) => b.peak - a.peak)[0];
    if (fastest && !touched) show(store, fastest, store.state.axis === "accessed" || fastest.shown);
  });
  const toggles = drawable.map((roof) => {
    const toggle = () => {
      touched = true;
      show(store, roof, !store.state.roofs.has(roof));
    };
    const node = button(shorten(roof.name, 36), toggle, {
      class: roof.ceiling ? "rl-chip rl-dashed" : "rl-chip",
      title: rate(roof.limit, roof.peak),
    });
    store.watch(["roofs"], () =>
      node.setAttribute("aria-pressed", String(store.state.roofs.has(roof))),
    );
    return node;
  });
  return (
    toggles.length > 0 &&
    html("div", { class: "rl-chips", role: "group", "aria-label": "Roofs" }, ...toggles)
  );
}
