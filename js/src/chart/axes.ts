// Axes, with their grid and titles, and the ticks of logarithmic ones.
import { type Box, line, segmentAcross, segmentDown, text } from "./geometry";
import type { Scale, Scene } from "./scene";

const MIN_SPACING = 34;
/** Ticks are round, so each is written with all its digits, however deep the zoom. */
const TICK = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 8 });

type Place = (value: number) => number;

export function drawAxes({ plot, x, y, accessed }: Scene): SVGElement[] {
  const bytes = accessed ? "accessed" : "compulsory";
  return [
    ...horizontal(x, plot, `Arithmetic intensity (FLOP per ${bytes} byte)`, ticksAcross(x, plot)),
    ...vertical(y, plot, "Performance (GFLOP/s)", ticks(y, plot.height)),
  ];
}

export function vertical(
  scale: Place,
  box: Box,
  title: string,
  values: number[],
  label = short,
): SVGElement[] {
  return [
    ...gridAcross(scale, box, values, label),
    line(segmentDown(box, box.x), "rl-axis"),
    text({ x: 11, y: box.y + box.height / 2 }, "rl-axis-title", title, -90),
  ];
}

/** A line across the box at each value, with its label on the left. */
export function gridAcross(scale: Place, box: Box, values: number[], label = short): SVGElement[] {
  return values.flatMap((value) => {
    const y = scale(value);
    return [
      line(segmentAcross(box, y), "rl-grid"),
      text({ x: box.x - 6, y: y + 4 }, "rl-tick rl-end", label(value)),
    ];
  });
}

export function drawStripAxis(scale: Scale, box: Box): SVGElement[] {
  return horizontal(scale, box, "Kernels with no arithmetic (GB/s)", ticksAcross(scale, box));
}

/** A tick's label. Written out, a tensor core's millions would run into the axis's title. */
export function short(value: number): string {
  if (value && (value < 1e-4 || value >= 1e9)) return Number(value.toPrecision(8)).toExponential();
  return value >= 1e6 ? `${TICK.format(value / 1e6)}M` : TICK.format(value);
}

export function ticksAcross(scale: Scale, box: Box): number[] {
  const right = box.x + box.width;
  return ticks(scale, box.width, 1.4 * MIN_SPACING).filter((value) => scale(value) < right - 10);
}

export function horizontal(
  scale: Place,
  box: Box,
  title: string,
  values: number[],
  label = short,
): SVGElement[] {
  const bottom = box.y + box.height;
  return [
    ...values.flatMap((value) => {
      const x = scale(value);
      return [
        line(segmentDown(box, x), "rl-grid"),
        text({ x, y: bottom + 15 }, "rl-tick", label(value)),
      ];
    }),
    line(segmentAcross(box, bottom), "rl-axis"),
    text({ x: box.x + box.width / 2, y: bottom + 32 }, "rl-axis-title", title),
  ];
}

/** Powers of ten; with more room also 2 and 5; within one decade, even steps. */
export function ticks(scale: Scale, pixels: number, spacing = MIN_SPACING): number[] {
  const [low = 1, high = 10] = scale.domain();
  const perDecade = pixels / Math.log10(high / low);
  if (high / low < 10) return scale.ticks(12).filter(spaced(scale, spacing));
  const stride = Math.ceil(spacing / perDecade);
  const factors = perDecade > 4 * spacing ? [1, 2, 5] : [1];
  const values = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    if (power % stride === 0) values.push(...factors.map((factor) => factor * 10 ** power));
  }
  return values.filter((value) => value >= low && value <= high);
}

export function spaced(scale: Place, spacing: number): (value: number) => boolean {
  let last = Infinity;
  return (value) => {
    const fits = Math.abs(scale(value) - last) >= spacing;
    if (fits) last = scale(value);
    return fits;
  };
}
