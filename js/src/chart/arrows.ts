// The arrows of a comparison's groups, and of the fixes that were tried.
import { svg } from "../dom";
import type { Change } from "../payload";
import { circle, drawArrow } from "./marks";
import { dotOf, type Scene } from "./scene";

export function drawFixed(scene: Scene, inStrip: boolean): SVGElement[] {
  return scene.fixed.flatMap((to) => {
    const from = dotOf(scene, to.row.id);
    if (from?.inStrip !== inStrip) return [];
    const ring = svg("path", { class: "rl-fixed", d: circle(to) });
    return [ring, ...drawArrow(from, to, "rl-faster rl-bold")];
  });
}

export function arrowOf(
  scene: Scene,
  change: Change,
  inStrip: boolean,
  emphasis = "",
): SVGElement[] {
  const [from, to] = change.arrow?.map((id) => dotOf(scene, id)) ?? [];
  return from?.inStrip === inStrip && to ? drawArrow(from, to, `rl-${change.tone}${emphasis}`) : [];
}
