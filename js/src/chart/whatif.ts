// Where a kernel's dot would move at a lower precision.
import limits from "../../../tvm_roofline_widget/view/limits.json";
import { svg } from "../dom";
import type { Circle } from "./geometry";
import { circle, drawArrow } from "./marks";
import type { Dot, Scene } from "./scene";

const RADIUS = 5;

/** Its bytes are distinct ones, so it suits one axis. */
export function whatIfPlace(scene: Scene, { row, inStrip }: Dot): Circle | null {
  if (!row.what_if || inStrip || scene.accessed) return null;
  const [, intensity, rate] = row.what_if;
  return { x: scene.x(intensity), y: scene.y(rate), r: RADIUS };
}

/** The heaviest always show it. Any other does when it is hovered or pinned. */
export function leadingWhatIfs(scene: Scene): Dot[] {
  return scene.dots.filter((dot) => dot.row.what_if).slice(0, limits.what_if_marks);
}

export function drawWhatIf(scene: Scene, dot: Dot): SVGElement[] {
  const to = whatIfPlace(scene, dot);
  if (!to) return [];
  const ring = svg("path", { class: "rl-what-if", d: circle(to), "data-name": dot.row.key });
  return [ring, ...drawArrow(dot, to, "rl-unsure")];
}
