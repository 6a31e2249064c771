// Dots, diamonds and arrows.
import limits from "../../../tvm_roofline_widget/view/limits.json";
import { svg } from "../dom";
import { printable } from "../format";
import type { Row } from "../payload";
import { type Circle, distance, round, towards } from "./geometry";
import { type Dot, MIN_RADIUS } from "./scene";

/** So many of the heaviest dots get an element each. The rest share paths, which is faster. */
const SEPARATE = limits.prominent_dots;
const SEPARATE_IN_DRAFT = 15;
const DOTS_PER_PATH = 200;
const DRAFT_SQUARE = 6;

export function circle({ x, y, r }: Circle): string {
  const [radius, diameter] = [round(r), 2 * round(r)];
  const arc = `a${radius} ${radius} 0 1 0`;
  return `M${round(x - r)} ${round(y)}${arc} ${diameter} 0${arc} ${-diameter} 0`;
}

/** The shape of an upper bound, with the circle's area. It points down, towards the true value. */
export function triangle({ x, y, r }: Circle): string {
  const [half, height] = [round(1.35 * r), round(2.33 * r)];
  return `M${round(x - half)} ${round(y - height / 3)}h${2 * half}l${-half} ${height}z`;
}

export function diamond({ x, y, r }: Circle): string {
  return `M${round(x)} ${round(y - r)}l${r} ${r}l${-r} ${r}l${-r} ${-r}z`;
}

export function square({ x, y, r }: Circle): string {
  return `M${x - r} ${y - r}h${2 * r}v${2 * r}h${-2 * r}z`;
}

export function shape(row: Row, at: Circle): string {
  return row.count_quality === "upper_bound" ? triangle(at) : circle(at);
}

function colourClass(row: Row): string {
  if (row.old) return "rl-old";
  return `rl-${row.bound ?? "unjudged"}${row.timing === "none" ? " rl-estimated" : ""}`;
}

export function drawDots(dots: Dot[], draft: boolean): SVGElement[] {
  const sorted = [...dots].sort((a, b) => b.r - a.r);
  const count = draft ? SEPARATE_IN_DRAFT : SEPARATE;
  // The small lie on top of the large, and the new on top of the old.
  const heavy = sorted.slice(0, count).sort((a, b) => Number(b.row.old) - Number(a.row.old));
  const separate = heavy.map((dot) =>
    svg("path", {
      class: `rl-dot ${colourClass(dot.row)}`,
      d: shape(dot.row, dot),
      "data-name": printable(dot.row.key),
    }),
  );
  const crowd = sorted.slice(count);
  return [...drawCrowd(draft ? onePerSquare(crowd) : crowd), ...separate];
}

/** One dot for each small square: it covers the same ground, and is enough while the plot moves. */
function onePerSquare(dots: Dot[]): Dot[] {
  const squares = new Set<number>();
  return dots.filter(({ x, y }) => {
    const square = Math.round(x / DRAFT_SQUARE) * 4096 + Math.round(y / DRAFT_SQUARE);
    return !squares.has(square) && squares.add(square);
  });
}

/** Draws the light dots in shared paths. Long path text slows a frame, so most are bare points. */
function drawCrowd(dots: Dot[]): SVGElement[] {
  const groups = new Map<string, string[]>();
  for (const dot of dots) {
    const bare = dot.r === MIN_RADIUS && dot.row.count_quality !== "upper_bound";
    const className = `${bare ? "rl-points" : "rl-crowd"} ${colourClass(dot.row)}`;
    const d = bare ? `M${Math.round(dot.x)} ${Math.round(dot.y)}h0` : shape(dot.row, dot);
    const group = groups.get(className);
    if (group) group.push(d);
    else groups.set(className, [d]);
  }
  const nodes = [];
  for (const [className, shapes] of groups) {
    for (let i = 0; i < shapes.length; i += DOTS_PER_PATH) {
      nodes.push(svg("path", { class: className, d: shapes.slice(i, i + DOTS_PER_PATH).join("") }));
    }
  }
  return nodes;
}

/** Draws an arrow from rim to rim of two circles; if they touch, from middle to middle. */
export function drawArrow(from: Circle, to: Circle, className: string): SVGElement[] {
  const length = distance(from, to);
  if (length < 7) return [];
  const apart = length > from.r + to.r + 10;
  const [tail, tip] = apart ? [towards(from, to, from.r), towards(to, from, to.r + 1)] : [from, to];
  const back = towards(tip, from, 7);
  const [dx, dy] = [(back.y - tip.y) * 0.4, (tip.x - back.x) * 0.4];
  const at = (x: number, y: number) => `${round(x)} ${round(y)}`;
  const head = `M${at(back.x + dx, back.y + dy)}L${at(tip.x, tip.y)}L${at(back.x - dx, back.y - dy)}z`;
  const d = `M${at(tail.x, tail.y)}L${at(back.x, back.y)}${head}`;
  return [svg("path", { class: `rl-arrow ${className}`, d })];
}
