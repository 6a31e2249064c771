// Where roofs run.
import { number, shorten } from "../format";
import type { Limit, Roof } from "../payload";
import { clip, type Segment, segmentDown } from "./geometry";
import { peaks, type Scene } from "./scene";

type Axes = Pick<Scene, "plot" | "x" | "y">;

export function rate(limit: Limit, peak: number | null): string {
  return `${number(peak)} ${limit === "compute" ? "GFLOP/s" : "GB/s"}`;
}

export function roofLabel(roof: Roof): string {
  return `${shorten(roof.name, 36)} · ${rate(roof.limit, roof.peak)}`;
}

/** A compute roof, from the plot's right edge to where it meets `bandwidth`. */
export function flat(scene: Axes, peak: number, bandwidth: number | null): Segment | null {
  const { plot, x, y } = scene;
  const [right, corner] = [plot.x + plot.width, bandwidth ? x(peak / bandwidth) : plot.x];
  if (corner >= right) return null;
  return clip(
    [
      { x: right, y: y(peak) },
      { x: corner, y: y(peak) },
    ],
    plot,
  );
}

/** A memory roof, from the plot's left edge to where it meets `compute`. */
export function slope(scene: Axes, peak: number, compute: number | null): Segment | null {
  const { plot, x, y } = scene;
  const [left = 1, right = 1] = x.domain();
  const end = compute ? compute / peak : right;
  if (end <= left) return null;
  return clip(
    [
      { x: x(left), y: y(left * peak) },
      { x: x(end), y: y(end * peak) },
    ],
    plot,
  );
}

/** A memory roof in the bandwidth strip. */
export function upright({ strip }: Scene, peak: number): Segment | null {
  return strip && clip(segmentDown(strip.box, strip.x(peak)), strip.box);
}

/** The scene's roofs that are in sight, in the order in which they get room for a label. */
export function roofSegments(scene: Axes & { roofs: Roof[] }): { roof: Roof; segment: Segment }[] {
  const highest = (limit: Limit) => Math.max(0, ...peaks(scene.roofs, limit)) || null;
  return [...scene.roofs]
    .sort((a, b) => Number(a.ceiling) - Number(b.ceiling) || b.peak - a.peak)
    .flatMap((roof) => {
      const segment =
        roof.limit === "compute"
          ? flat(scene, roof.peak, highest("memory"))
          : slope(scene, roof.peak, highest("compute"));
      return segment ? [{ roof, segment }] : [];
    });
}
