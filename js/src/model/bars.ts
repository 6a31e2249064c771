// A line of bars, as in the icicle and the timeline. However many there are, a pixel shows one.
import limits from "../../../tvm_roofline_widget/view/limits.json";
import { type Box, text } from "../chart/geometry";
import { textWidth } from "../chart/labels";
import type { Entry } from "../chart/legend";
import { square } from "../chart/marks";
import { svg } from "../dom";
import { printable, shorten } from "../format";
import type { Limit } from "../payload";

const STEPS = limits.percent_of_roof_steps;
const MIN_LETTERS = 5;
const FEW_LETTERS = 8;

/** Where each item starts and how long it is, in any unit. */
export interface Extents {
  starts: Float64Array;
  sizes: Float64Array;
}

/** The stretch of that unit which fills a box. */
export type Span = [from: number, to: number];

export interface Bar extends Box {
  index: number;
}

/** Lays items out as bars. Each pixel goes to the item that fills most of it. */
export function barsOf(indices: number[], extents: Extents, [from, to]: Span, box: Box): Bar[] {
  const width = Math.floor(box.width);
  const scale = width / (to - from || 1);
  const owners = new Int32Array(width).fill(-1);
  const filled = new Float32Array(width).fill(-1);
  for (const index of indices) {
    const left = ((extents.starts[index] ?? 0) - from) * scale;
    const right = left + (extents.sizes[index] ?? 0) * scale;
    if (right < 0 || left > width) continue;
    const first = Math.min(Math.max(0, Math.floor(left)), width - 1);
    for (let x = first; x === first || x < Math.min(right, width); x++) {
      const part = Math.min(right, x + 1) - Math.max(left, x);
      if (part <= (filled[x] ?? 0)) continue;
      owners[x] = index;
      filled[x] = part;
    }
  }
  const bars: Bar[] = [];
  owners.forEach((index, x) => {
    const last = bars.at(-1);
    if (last && owners[x - 1] === index && index >= 0) last.width++;
    else if (index >= 0) bars.push({ index, x: box.x + x, y: box.y, width: 1, height: box.height });
  });
  return bars;
}

/** The bar under a point, or else the nearest in its line that is within reach. */
export function barAt(bars: Bar[], x: number, y: number): Bar | undefined {
  const inLine = bars.filter((bar) => y >= bar.y && y <= bar.y + bar.height);
  const within = (reach: number) =>
    inLine.find((bar) => x >= bar.x - reach && x < bar.x + bar.width + reach);
  return within(0) ?? within(3);
}

function outline({ x, y, width, height }: Box): string {
  const inner = width > 3 ? width - 1 : width;
  return `M${x} ${y}h${inner}v${height}h${-inner}z`;
}

export function drawOutlines(bars: Box[], className: string): SVGElement {
  return svg("path", { class: className, d: bars.map(outline).join("") });
}

/** One path for each colour, and a name on every bar that has room for one. */
export function drawBars(
  bars: Bar[],
  colour: (index: number) => string,
  name: (index: number) => string,
): SVGElement[] {
  const byColour = new Map<string, Bar[]>();
  const names: SVGElement[] = [];
  for (const bar of bars) {
    const className = colour(bar.index);
    if (!byColour.get(className)?.push(bar)) byColour.set(className, [bar]);
    const label = bar.width > 28 && fittedName(name(bar.index), bar.width - 9);
    const at = { x: bar.x + 4, y: bar.y + bar.height / 2 + 4 };
    if (label) names.push(text(at, `rl-bar-name rl-start ${className}`, label));
  }
  const paths = [...byColour].map(([className, own]) => drawOutlines(own, `rl-bar ${className}`));
  return [...paths, ...names];
}

/** Shortens a name to fit. A path loses its start, since the end says most; others their middle. */
function fittedName(name: string, room: number): string | null {
  const chars = [...printable(name)];
  for (let letters = Math.floor(room / 4.5); letters >= MIN_LETTERS; ) {
    const endOnly = chars.length > letters && (letters < FEW_LETTERS || /[/.]/.test(name));
    const label = endOnly ? `…${chars.slice(1 - letters).join("")}` : shorten(name, letters);
    const width = textWidth(label);
    if (width <= room) return label;
    letters = Math.min(letters - 1, Math.floor((label.length * room) / width));
  }
  return null;
}

/** A bar's colour: by percent of roof; in an estimate, where all is at its roof, by bound. */
export function colourOf(estimate: boolean, pct: number | null, bound: Limit | null): string {
  if (estimate) return `rl-${bound ?? "no-roof"}`;
  return pct === null ? "rl-no-roof" : `rl-step${STEPS.filter((step) => pct >= step).length}`;
}

export function colourKey(estimate: boolean): Entry[] {
  const steps = [`under ${STEPS[0]}% of roof`, ...STEPS.map((step) => `from ${step}%`)];
  const keys = estimate
    ? ["compute", "memory"].map((limit) => [`${limit}-bound`, limit])
    : steps.map((label, step) => [label, `step${step}`]);
  return [...keys, ["not known", "no-roof"]].map(([label = "", name]) => [
    label,
    `rl-bar rl-${name}`,
    square,
  ]);
}
