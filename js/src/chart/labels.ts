// Places labels where they cover nothing. A label with no room is left out.
import limits from "../../../tvm_roofline_widget/view/limits.json";
import { svg } from "../dom";
import {
  type Box,
  boxAround,
  type Circle,
  clip,
  distance,
  encloses,
  line,
  overlaps,
  type Segment,
  text,
  towards,
} from "./geometry";

/** As in chart.css. */
const FONT = "11px Helvetica, Arial, sans-serif";
const HEIGHT = 12;
const GAPS = [4, 18, 36, 58];
const DIRECTIONS = [0, 4, 6, 2, 7, 1, 5, 3].map((eighth) => ({
  x: Math.cos((eighth * Math.PI) / 4),
  y: Math.sin((eighth * Math.PI) / 4),
}));
const ALONG_ROOF = limits.label_places_along_roof;
const MANY_DOTS = limits.dots_that_labels_avoid;
const FEW_DOTS = limits.dots_that_labels_never_cover;

/** What a label would rather not cover. Other labels it never covers. */
interface Obstacles {
  dots: Box[];
  lines: Segment[];
}

const textContext = document.createElement("canvas").getContext("2d");
if (textContext) textContext.font = FONT;

export function textWidth(content: string): number {
  return textContext?.measureText(content).width ?? 7 * content.length;
}

export class Labels {
  readonly nodes: SVGElement[] = [];
  /** From the most to the least demanding. */
  private readonly attempts: Obstacles[];

  constructor(
    private readonly frame: Box,
    dots: Circle[],
    lines: Segment[],
    readonly taken: Box[] = [],
  ) {
    const largest = [...dots].sort((a, b) => b.r - a.r).slice(0, MANY_DOTS);
    const boxes = largest.map((dot) => boxAround(dot, 2 * dot.r));
    this.attempts = [
      { dots: boxes, lines },
      { dots: boxes, lines: [] },
      { dots: boxes.slice(0, FEW_DOTS), lines: [] },
    ];
  }

  /** Labels a line, as near to its first point as there is room. */
  along(segment: Segment, content: string, className: string): void {
    const [outer, inner] = segment;
    const [length, width] = [distance(outer, inner), textWidth(content)];
    const [left, right] = outer.x < inner.x ? segment : [inner, outer];
    const angle = Math.atan2(right.y - left.y, right.x - left.x);
    const at = (offset: number, lift: number) => {
      const { x, y } = towards(outer, inner, offset);
      return { x: x + lift * Math.sin(angle), y: y - lift * Math.cos(angle) };
    };
    const steps = Math.ceil(width / 8);
    for (const { dots, lines } of [...this.attempts, { dots: [], lines: [] }]) {
      const obstacles = { dots, lines: lines.filter((other) => other !== segment) };
      // The last clears dots that sit on the roof.
      for (const lift of [8, -9, 24]) {
        for (const fraction of ALONG_ROOF) {
          const start = Math.max(fraction * length, HEIGHT / 2);
          const boxes = Array.from({ length: steps + 1 }, (_, step) =>
            boxAround(at(start + (width * step) / steps, lift), 9),
          );
          // A label that is longer than its line starts at the outer end, and overhangs.
          const fits = start + width <= length || fraction === ALONG_ROOF[0];
          if (!fits || !boxes.every((box) => this.free(box, obstacles))) continue;
          this.taken.push(...boxes);
          const middle = at(start + width / 2, lift - 4);
          this.nodes.push(text(middle, className, content, (angle * 180) / Math.PI));
          return;
        }
      }
    }
  }

  /** Labels an upright line. */
  atTop([top]: Segment, content: string, className: string): void {
    this.beside({ x: top.x, y: top.y + 8, r: 0 }, content, className);
  }

  /** Labels a dot, with a thin line to it if the label cannot stand close. */
  beside(dot: Circle, content: string, className: string): boolean {
    return this.place(dot, content, className, this.attempts, GAPS);
  }

  /** Labels a dot only if the label can stand close, and clear of other dots. */
  close(dot: Circle, content: string, className: string): boolean {
    return this.place(dot, content, className, this.attempts.slice(0, 2), GAPS.slice(0, 1));
  }

  private place(
    dot: Circle,
    content: string,
    className: string,
    attempts: Obstacles[],
    gaps: number[],
  ): boolean {
    if (!encloses(this.frame, boxAround(dot, 0))) return false;
    const width = textWidth(content);
    for (const obstacles of attempts) {
      // A leader that ends beyond another dot would seem to name that one.
      const inTheWay = (obstacles === this.attempts.at(-1) ? [] : obstacles.dots)
        .slice(0, FEW_DOTS)
        .filter((other) => !overlaps(other, boxAround(dot, 1)));
      for (const gap of gaps) {
        for (const step of DIRECTIONS) {
          const tip = { x: dot.x + step.x * (dot.r + gap), y: dot.y + step.y * (dot.r + gap) };
          const x = tip.x + (Math.round(step.x) * width) / 2;
          const y = tip.y + (Math.round(step.y) * HEIGHT) / 2;
          const box = boxAround({ x, y }, width + 4, HEIGHT + 2);
          const leader: Segment = [towards(dot, tip, dot.r), tip];
          if (!this.free(box, obstacles)) continue;
          if ([...this.taken, ...inTheWay].some((other) => clip(leader, other))) continue;
          this.taken.push(box);
          const label = text({ x, y: y + 4 }, className, content);
          this.nodes.push(gap === GAPS[0] ? label : svg("g", {}, line(leader, "rl-leader"), label));
          return true;
        }
      }
    }
    return false;
  }

  private free(box: Box, { dots, lines }: Obstacles): boolean {
    return (
      encloses(this.frame, box) &&
      !this.taken.some((other) => overlaps(box, other)) &&
      !dots.some((dot) => overlaps(box, dot)) &&
      !lines.some((segment) => clip(segment, box))
    );
  }
}
