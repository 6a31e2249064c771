// Zoom and pan that leave the notebook its scrolling.
import { select } from "d3-selection";
import { type ZoomTransform, zoom, zoomIdentity, zoomTransform } from "d3-zoom";
import type { Box, Point } from "./geometry";

const STEP = 1.5;

export interface Zoomable {
  zoom(direction: 1 | -1): void;
  resetZoom(): void;
}

/** The keys that zoom in, zoom out and reset. */
export function zoomKeys(view: Zoomable): Record<string, () => void> {
  const zoomIn = () => view.zoom(1);
  return { "+": zoomIn, "=": zoomIn, "-": () => view.zoom(-1), "0": () => view.resetZoom() };
}

export class Zoom {
  private readonly behaviour = zoom<HTMLElement, unknown>()
    .scaleExtent([0.5, 200])
    .clickDistance(4)
    .filter(movesPlot)
    .wheelDelta(wheelDelta);
  private box?: Box;

  constructor(
    private readonly node: HTMLElement,
    moved: (byGesture: boolean) => void,
    /** As for a timeline: it goes far deeper, and never past the ends. */
    private readonly bounded = false,
  ) {
    if (bounded) this.behaviour.scaleExtent([1, 1e8]);
    select(node)
      .call(this.behaviour.on("zoom", (event) => moved(!!event.sourceEvent)))
      .on("dblclick.zoom", null);
  }

  get transform(): ZoomTransform {
    return zoomTransform(this.node);
  }

  /** Follows what it zooms to a new place and size, with the same values in sight. */
  fit(box: Box): void {
    const [old, { k, x, y }] = [this.box ?? box, this.transform];
    this.box = box;
    const corners: [[number, number], [number, number]] = [
      [box.x, box.y],
      [box.x + box.width, box.y + box.height],
    ];
    if (this.bounded) this.behaviour.extent(corners).translateExtent(corners);
    const shift = (by: number, start: "x" | "y", size: "width" | "height") =>
      ((by + (k - 1) * old[start]) * box[size]) / old[size] - (k - 1) * box[start];
    this.set(zoomIdentity.translate(shift(x, "x", "width"), shift(y, "y", "height")).scale(k));
  }

  /** Zooms in or out, around a point or else the middle. */
  step(direction: 1 | -1, around?: Point): void {
    this.behaviour.scaleBy(select(this.node), STEP ** direction, around && [around.x, around.y]);
  }

  centreOn(point: Point): void {
    if (!this.box) return;
    const [{ x, y, width, height }, { k }] = [this.box, this.transform];
    const [across, down] = [x + width / 2 - point.x, y + height / 2 - point.y];
    this.behaviour.translateBy(select(this.node), across / k, down / k);
  }

  reset(): void {
    this.set(zoomIdentity);
  }

  private set(transform: ZoomTransform): void {
    this.behaviour.transform(select(this.node), transform);
  }
}

/** Whether an event zooms or pans. A plain wheel, and one finger, scroll the page. */
function movesPlot(event: MouseEvent | TouchEvent): boolean {
  if ("touches" in event) return event.touches.length > 1;
  return event.type === "wheel" ? event.ctrlKey || event.metaKey : event.button === 0;
}

/** A pinch comes as small steps of a wheel. The cap keeps a real wheel from leaping. */
function wheelDelta({ deltaY, deltaMode }: WheelEvent): number {
  return Math.max(-0.4, Math.min(0.4, -deltaY * (deltaMode ? 0.2 : 0.02)));
}
