// The stages of a pinned kernel, as small dots around its own.
import { svg } from "../dom";
import { shorten } from "../format";
import type { Stage } from "../payload";
import { type Circle, line } from "./geometry";
import type { Labels } from "./labels";
import { circle } from "./marks";
import type { Dot, Scene } from "./scene";

const MOST_LABELS = 6;

export interface StageMark extends Circle {
  name: string;
}

/** Those with arithmetic, heaviest first. Their bytes are distinct ones, so they suit one axis. */
export function stageMarks(scene: Scene, dot: Dot, stages: Stage[]): StageMark[] {
  if (dot.inStrip || scene.accessed) return [];
  return [...stages]
    .sort((a, b) => (b.time_pct ?? 0) - (a.time_pct ?? 0))
    .flatMap(({ cells: [name = ""], place, time_pct }) => {
      const r = 2 + 3 * Math.sqrt((time_pct ?? 0) / 100);
      return place ? { name, x: scene.x(place[0]), y: scene.y(place[1]), r } : [];
    });
}

export function drawStages(dot: Dot, marks: StageMark[], labels: Labels): SVGElement[] {
  for (const mark of marks.slice(0, MOST_LABELS)) {
    labels.beside(mark, shorten(mark.name, 24), "rl-label rl-stage-label");
  }
  return [
    ...marks.map((mark) => line([dot, mark], "rl-stage-link")),
    ...marks.map((at) => svg("path", { class: "rl-stage", d: circle(at), "data-name": at.name })),
  ];
}
