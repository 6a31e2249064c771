// Under the plot: the table alone, or with the model's layers, a run's timeline or memory, or all runs.
import type { Drawing } from "../chart/drawing";
import { button, html, prose, replace } from "../dom";
import { shorten } from "../format";
import { onKeys } from "../keys";
import { zoomControls } from "../panels/controls";
import type { Store } from "../store";
import { tables } from "../table/tables";
import { Icicle } from "./icicle";
import { holdersTable } from "./memory";
import { Run } from "./run";
import { stepsView } from "./steps";
import { TimelinePane } from "./timeline";

type Tab = "Table" | "Layers" | "Timeline" | "Memory" | "Runs";

/** Each tab's content is made when it is first shown. */
export class Tabs {
  readonly node: HTMLElement;
  /** What the open tab draws. */
  pane: Drawing | undefined;
  private readonly content = html("div", { class: "rl-tab-content" });
  private readonly buttons = new Map<Tab, HTMLElement>();
  private readonly rows: ReturnType<typeof tables>;
  private icicle?: Icicle;
  private runs?: ReturnType<typeof runViews>;
  private steps?: ReturnType<typeof stepsView>;

  constructor(private readonly store: Store) {
    const { blocks, timelines, entries, changes } = store.payload;
    const names: Tab[] = ["Table"];
    if (blocks) names.push("Layers");
    if (timelines.length) names.push("Timeline");
    if (timelines.some(({ memory }) => memory)) names.push("Memory");
    if (entries.some(({ runs }) => runs.length)) names.push("Runs");
    names.forEach((name, index) => {
      const node = button(name, () => this.open(name), { role: "tab" });
      const step = (by: number) => () => {
        const next = names.at((index + by) % names.length) ?? name;
        this.open(next);
        this.buttons.get(next)?.focus();
      };
      onKeys(node, { ArrowRight: step(1), ArrowLeft: step(-1) });
      this.buttons.set(name, node);
    });
    this.rows = tables(store);
    const side =
      !!changes &&
      html("span", { class: "rl-hint" }, `${names.slice(1).join(", ")}: after the change`);
    const list = html("div", { role: "tablist" }, ...this.buttons.values());
    const bar = names.length > 1 && html("div", { class: "rl-tabs" }, list, side);
    const role = bar ? "tabpanel" : null;
    this.node = html("section", {}, bar, html("div", { role }, this.content, this.rows.node));
    this.open("Table");
  }

  private open(tab: Tab): void {
    for (const [name, node] of this.buttons) {
      node.setAttribute("aria-selected", String(name === tab));
      node.tabIndex = name === tab ? 0 : -1;
    }
    this.rows.node.hidden = tab === "Memory";
    this.rows.refresh();
    if (tab === "Table") {
      this.pane = undefined;
      replace(this.content);
    } else if (tab === "Layers") {
      this.icicle ??= new Icicle(this.store);
      this.pane = this.icicle;
      const hint =
        "Click a layer to filter the plot and the table to it, or a kernel (▸) to pin it.";
      replace(this.content, this.icicle.node, html("p", { class: "rl-hint" }, hint));
      this.icicle.redraw();
    } else if (tab === "Runs") {
      this.steps ??= stepsView(this.store);
      this.pane = this.steps.chart;
      replace(this.content, ...this.steps.nodes);
      this.steps.show();
    } else {
      this.runs ??= runViews(this.store);
      this.pane = this.runs.pane;
      replace(this.content, ...this.runs.nodes);
      this.runs.show(tab === "Memory");
    }
  }
}

/** The timeline of whichever entry is chosen, with its controls, notes and holders of memory. */
function runViews(store: Store) {
  const runs = store.payload.timelines.map((timeline) => new Run(timeline, store.payload));
  const names = runs.map(({ timeline }) => html("option", {}, shorten(timeline.entry, 40)));
  const entry = html("select", { "aria-label": "Entry" }, ...names);
  const run = () => runs[entry.selectedIndex] as Run;
  const pane = new TimelinePane(store, run());
  const holders = holdersTable(store, run);
  const notes = html("div", { class: "rl-notes" });
  const toggleWeights = () => {
    pane.withWeights = !pane.withWeights;
    show(true);
  };
  const weights = button("Weights", toggleWeights, { class: "rl-chip" });
  let wantsMemory = false;
  const show = (memory: boolean) => {
    wantsMemory = memory;
    const known = memory && !!run().timeline.memory;
    const unknown = memory && !known ? ["The memory of this run is not known."] : [];
    const texts = [...unknown, ...run().timeline.notes];
    replace(notes, ...texts.map((note) => html("p", { class: "rl-note" }, ...prose(note))));
    weights.hidden = !known || !run().live.some(([kind]) => kind === "weight");
    weights.setAttribute("aria-pressed", String(pane.withWeights));
    pane.show(run(), known);
    holders.node.hidden = !known;
    holders.arrange();
  };
  entry.addEventListener("change", () => show(wantsMemory));
  const controls = html("div", { class: "rl-controls" }, runs.length > 1 && entry, weights);
  controls.append(...zoomControls(pane, " the timeline"));
  return { pane, show, nodes: [pane.node, controls, notes, holders.node] };
}
