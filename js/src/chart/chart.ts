// The chart's element: it redraws when the state, the size or the zoom changes.

import { html, replace, svg } from "../dom";
import { cardContent } from "../panels/facts";
import type { Store } from "../store";
import { Drawing } from "./drawing";
import { drawHighlight } from "./highlight";
import { type ChartControls, listenToKeys, listenToPointer } from "./input";
import { drawLegend, plotKey } from "./legend";
import { drawPicture, drawStrip, emptyNote } from "./picture";
import { inSight, pileOf } from "./reach";
import { buildScene, type Dot, dotOf, isCrowded, LEFT, type Scene, zoomed } from "./scene";
import { Zoom } from "./zoom";

const MIN_WIDTH = 240;
const REST_MS = 150;
const HELP =
  "Roofline plot. Arrow keys go through the kernels, heaviest first; Enter pins one; " +
  "plus and minus zoom; 0 resets.";

export class Chart extends Drawing implements ChartControls {
  private readonly note = html("p", { class: "rl-empty" });
  /** Lies over the strip, and takes the gestures that would otherwise move the plot. */
  private readonly stripPad = html("div", { class: "rl-strip-pad" });
  private readonly plot = svg("g");
  private readonly strip = svg("g");
  private readonly plotZoom = new Zoom(this.node, (gesture) => this.moved(this.plot, gesture));
  private readonly stripZoom = new Zoom(this.stripPad, (gesture) =>
    this.moved(this.strip, gesture),
  );
  /** Those of `plot` and `strip` that must be drawn again. */
  private readonly stale = new Set<SVGElement>();
  private unzoomed: Scene;
  scene: Scene;
  private frame = 0;
  private rest = 0;

  constructor(private readonly store: Store) {
    super("rl-chart", HELP);
    this.card.node.before(this.note, this.stripPad);
    this.scene = this.unzoomed = buildScene(store, 0, 0);
    store.on(["axis"], () => this.plotZoom.reset());
    store.on(["filter", "axis", "roofs", "fixed", "insides"], () => this.layOut(this.scene.width));
    store.on(["hovered", "ringed", "selected"], () => this.highlight());
    store.on(["selected"], () => {
      const row = store.state.selected.at(-1);
      if (!row || !store.state.pile.includes(row)) this.findPile();
    });
    listenToPointer(this, store);
    listenToKeys(this, store);
  }

  resize(): void {
    // A notebook detaches or hides cells that are out of sight, and then the width is 0.
    const width = Math.max(MIN_WIDTH, this.node.clientWidth || this.scene.width || 640);
    if (width !== this.scene.width) this.layOut(width);
  }

  /** Zooms the plot and the strip, each around its hovered, pinned or heaviest dot. */
  zoom(direction: 1 | -1): void {
    this.draw(false);
    const { scene } = this;
    const { hovered, selected } = this.store.state;
    const chosen = [hovered, selected.at(-1)].flatMap((row) => dotOf(scene, row?.id) ?? []);
    for (const inStrip of [false, true]) {
      const dots = [...chosen, ...scene.dots].filter((dot) => dot.inStrip === inStrip);
      const focus = dots.find((dot) => inSight(scene, dot)) ?? dots[0];
      if (!focus) continue;
      this.zoomOf(focus).step(direction, focus);
      this.bringIntoSight(focus);
    }
  }

  resetZoom(): void {
    this.plotZoom.reset();
    this.stripZoom.reset();
  }

  bringIntoSight(dot: Dot): void {
    if (!inSight(this.scene, dot)) this.zoomOf(dot).centreOn(dot);
  }

  /** Tells the side panel which dots lie with the pinned one. */
  findPile(): void {
    const dot = dotOf(this.scene, this.store.state.selected.at(-1)?.id);
    this.store.set("pile", dot ? pileOf(this.scene.dots, dot).map(({ row }) => row) : []);
  }

  private zoomOf(dot: Dot): Zoom {
    return dot.inStrip ? this.stripZoom : this.plotZoom;
  }

  private moved(part: SVGElement, byGesture: boolean): void {
    // The dots move away from under the pointer.
    if (byGesture) this.store.set("hovered", null);
    this.stale.add(part);
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw(byGesture));
  }

  private layOut(width: number): void {
    const legend = drawLegend(plotKey(this.store), width, LEFT);
    this.unzoomed = buildScene(this.store, width, legend.height);
    const { plot, strip, height } = this.unzoomed;
    this.setSize(width, height);
    this.plotZoom.fit(plot);
    if (strip) this.stripZoom.fit(strip.box);
    this.stripPad.style.top = `${strip?.box.y ?? height}px`;
    replace(this.note, emptyNote(this.unzoomed, this.store.payload));
    Object.assign(this.note.style, { top: `${plot.y}px`, height: `${plot.height}px` });
    replace(this.picture, legend.node, this.plot, this.strip);
    this.draw(false);
    this.findPile();
  }

  /** Draws the stale parts. While a crowded chart moves, they are a rougher draft. */
  private draw(moving: boolean): void {
    cancelAnimationFrame(this.frame);
    clearTimeout(this.rest);
    this.scene = zoomed(this.unzoomed, this.plotZoom.transform, this.stripZoom.transform);
    const draft = moving && isCrowded(this.scene.dots);
    for (const part of this.stale) {
      const drawPart = part === this.plot ? drawPicture : drawStrip;
      part.classList.toggle("rl-draft", draft);
      replace(part, ...drawPart(this.scene, draft));
    }
    this.highlight();
    if (draft) this.rest = setTimeout(() => this.draw(false), REST_MS);
    else this.stale.clear();
  }

  private highlight(): void {
    const { scene, store } = this;
    replace(this.overlay, ...drawHighlight(scene, store));
    const dot = dotOf(scene, store.state.hovered?.id);
    this.card.hide();
    if (!dot || !inSight(scene, dot)) return;
    const content = cardContent(dot.row, store, pileOf(scene.dots, dot).length - 1);
    this.card.show(dot, content, store.state.selected.includes(dot.row));
  }
}
