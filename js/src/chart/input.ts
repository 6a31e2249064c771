// How the chart answers the pointer and the keys.
import { addsToSelection } from "../dom";
import { onKeys, pinKeys } from "../keys";
import { programCard } from "../panels/facts";
import type { Row } from "../payload";
import type { Store } from "../store";
import type { Drawing } from "./drawing";
import { distance, type Point } from "./geometry";
import { dotAt, REACH, reaches } from "./reach";
import { type Dot, dotOf, type Scene } from "./scene";
import { type Zoomable, zoomKeys } from "./zoom";

/** What the pointer and the keys can do to a chart. */
export interface ChartControls extends Drawing, Zoomable {
  readonly scene: Scene;
  bringIntoSight(dot: Dot): void;
  findPile(): void;
}

/** A click on the background waits so long, in case it is half of a double click. */
const UNPIN_AFTER_MS = 300;

export function listenToPointer(chart: ChartControls, store: Store): void {
  const { node, card } = chart;
  const targetAt = (point: Point) => {
    const dot = dotAt(chart.scene, point);
    const reach = dot ? Math.min(REACH, distance(dot, point) - 1) : REACH;
    const whole = chart.scene.programs.find((at) => distance(at, point) < reach);
    return whole ? { whole } : { dot };
  };

  node.addEventListener("pointermove", (event) => {
    if (event.buttons) return;
    const { dot, whole } = targetAt(chart.pointOf(event));
    store.set("hovered", dot?.row ?? null);
    node.classList.toggle("rl-pointing", !!dot);
    if (whole) card.show(whole, programCard(whole.program));
    else if (!dot) card.hide();
  });
  chart.onLeave(() => {
    store.set("hovered", null);
    card.hide();
  });

  // A click pins what the card showed at the press: its own place is rounded, and may have moved.
  let pressed: ReturnType<typeof targetAt> = { dot: undefined };
  node.addEventListener("pointerdown", (event) => {
    const [point, dot] = [chart.pointOf(event), dotOf(chart.scene, store.state.hovered?.id)];
    pressed =
      dot && event.pointerType !== "touch" && reaches(point, dot) ? { dot } : targetAt(point);
  });

  let beforeClick: Row[] = [];
  let unpin = 0;
  store.on(["selected"], () => clearTimeout(unpin));
  node.addEventListener("click", (event) => {
    clearTimeout(unpin);
    if (event.detail > 1) return;
    beforeClick = store.state.selected;
    if (pressed.dot) {
      store.pin([pressed.dot.row], addsToSelection(event));
      chart.findPile();
    } else if (!pressed.whole && !addsToSelection(event)) {
      unpin = setTimeout(() => store.set("selected", []), UNPIN_AFTER_MS);
    }
  });
  node.addEventListener("dblclick", () => {
    store.set("selected", beforeClick);
    chart.resetZoom();
  });
}

export function listenToKeys(chart: ChartControls, store: Store): void {
  const step = (by: number) => () => {
    const { dots } = chart.scene;
    const index = dots.findIndex((dot) => dot.row === store.state.hovered);
    const dot = dots.at(index < 0 ? Math.min(by, 0) : (index + by) % dots.length);
    if (dot) chart.bringIntoSight(dot);
    store.set("hovered", dot?.row ?? null);
  };
  onKeys(chart.node, {
    ...{ ArrowRight: step(1), ArrowDown: step(1), ArrowLeft: step(-1), ArrowUp: step(-1) },
    ...pinKeys((add) => store.state.hovered && store.pin([store.state.hovered], add)),
    ...zoomKeys(chart),
  });
}
