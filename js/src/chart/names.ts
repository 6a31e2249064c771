// What is written on dots and beside them.
import limits from "../../../tvm_roofline_widget/view/limits.json";
import { shorten } from "../format";
import { type Circle, distance, text } from "./geometry";
import type { Labels } from "./labels";
import { piles } from "./reach";
import { type Dot, dotOf, isCrowded, type Scene } from "./scene";

/** The radius of the room that a digit takes. */
const DIGIT_RADIUS = 5;

/** The dots of the "Fix first" list, each with its number. */
function ranked(dots: Dot[], scene: Scene): Map<Dot, number> {
  return new Map(
    scene.leads.flatMap((id, index) => {
      const dot = dotOf(scene, id);
      return dot && dots.includes(dot) ? [[dot, index + 1] as const] : [];
    }),
  );
}

/** Numbers those dots whose middles are their own. The smaller of two dots lies on top. */
export function drawRanks(dots: Dot[], scene: Scene): SVGElement[] {
  return [...ranked(dots, scene)].flatMap(([dot, rank]) => {
    const above = dots
      .slice(dots.indexOf(dot) + 1, limits.prominent_dots)
      .filter(({ row }) => !row.old);
    const covers = (other: Circle) => distance(dot, other) < other.r + DIGIT_RADIUS;
    if (dot.r < DIGIT_RADIUS + 2 || [...above, ...scene.programs].some(covers)) return [];
    const onBlue = dot.row.bound === "compute" && dot.row.timing !== "none";
    const className = `rl-dot-rank${onBlue ? " rl-inverse" : ""}`;
    return text({ x: dot.x, y: dot.y + 4 }, className, String(rank));
  });
}

/** Names the leading dots, the program and the heaviest others, and counts hidden dots. */
export function nameDots(labels: Labels, dots: Dot[], scene: Scene, count: number): void {
  const ranks = ranked(dots, scene);
  const named = new Set<Dot>();
  const name = (dot: Dot) => {
    const rank = ranks.has(dot) ? `${ranks.get(dot)}. ` : "";
    const className = dot.row.old ? "rl-label rl-faint" : "rl-label";
    const label = dot.row.old ? null : dot.row.label;
    if (labels.beside(dot, rank + (label ?? shorten(dot.row.key, 30)), className)) named.add(dot);
  };
  const changed = scene.changes.flatMap(({ arrow }) => dotOf(scene, arrow?.[1]) ?? []);
  const first = new Set([...ranks.keys(), ...changed.filter((dot) => dots.includes(dot))]);
  for (const dot of first) name(dot);
  const whole = scene.programs.find(({ program }) => !program.old);
  if (whole) labels.beside(whole, whole.program.name, "rl-label");
  for (const [top, ...hidden] of isCrowded(dots) ? [] : piles(dots)) {
    if (top && !top.row.old && hidden.some((dot) => !named.has(dot))) {
      labels.close(top, `+${hidden.length}`, "rl-label rl-faint rl-more");
    }
  }
  // Old rows come last, so they are named only where there are few rows.
  for (const dot of dots.slice(0, Math.max(0, count - 2 * changed.length)))
    if (!first.has(dot)) name(dot);
}
