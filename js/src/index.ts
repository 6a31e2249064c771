// The two hosts of the view: an anywidget in a notebook, and the exported page.
import { createApp } from "./app";
import { inflate, parse } from "./decode";
import { type Channel, link } from "./link";
import { createSweep, type Sweep } from "./sweep";

/** The part of anywidget's model that we use. */
interface Model extends Channel {
  get(name: "_payload"): BufferSource;
  get(name: "selected"): string[];
  set(name: "selected", value: string[]): void;
  save_changes(): void;
}

async function render({ model, el }: { model: Model; el: HTMLElement }) {
  const payload = parse(await inflate(model.get("_payload")));
  if ("tracks" in payload) return renderSweep(model, el, payload);
  const { store, dispose } = createApp(el, payload, false);
  const byKey = new Map(payload.rows.map((row) => [row.key, row]));
  const keys = () => store.state.selected.map((row) => row.key);
  const differs = () => JSON.stringify(keys()) !== JSON.stringify(model.get("selected"));

  const pull = () => {
    const rows = model.get("selected").flatMap((key) => byKey.get(key) ?? []);
    if (differs()) store.set("selected", rows);
  };
  pull();
  model.on("change:selected", pull);
  store.on(["selected"], () => {
    if (!differs()) return;
    model.set("selected", keys());
    model.save_changes();
  });
  const unlink = link(model, store);
  return () => {
    unlink();
    model.off("change:selected", pull);
    dispose();
  };
}

function renderSweep(model: Model, el: HTMLElement, sweep: Sweep) {
  const { select, dispose } = createSweep(el, sweep, false, (names) => {
    model.set("selected", names);
    model.save_changes();
  });
  const pull = () => select(model.get("selected"));
  pull();
  model.on("change:selected", pull);
  return () => {
    model.off("change:selected", pull);
    dispose();
  };
}

function page(el: HTMLElement, json: string): void {
  const payload = parse(json);
  if ("tracks" in payload) createSweep(el, payload, true);
  else createApp(el, payload, true);
}

/** build.js declares it. */
declare const roofline: object;
Object.assign(roofline, { render, page });
