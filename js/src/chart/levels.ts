// A kernel's marks for the levels of memory: each stands where the bytes that cross it put it.
import { svg } from "../dom";
import { shorten } from "../format";
import type { Level } from "../payload";
import { boxAround, line, type Point, round, text } from "./geometry";
import type { Labels } from "./labels";
import { type Dot, panelOf, type Scene } from "./scene";

const SIZE = 9;

/** Levels that the same bytes cross share a mark. */
export interface LevelMark extends Point {
  levels: Level[];
  binds: boolean;
  /** The way to its true place, if that is out of sight. */
  beyond: "" | " ←" | " →";
}

/** "L2" for "L2 read+write". */
export const levelName = (roof: string) => shorten(roof.split(" ")[0] ?? "", 12);

export function levelMarks(scene: Scene, dot: Dot, levels: Level[]): LevelMark[] {
  const { x: scale, box } = panelOf(scene, dot);
  const marks: LevelMark[] = [];
  for (const level of levels) {
    if (!level.place) continue;
    const place = scale(level.place);
    const x = Math.max(box.x + SIZE, Math.min(place, box.x + box.width - SIZE));
    const binds = level.roof === dot.row.memory_roof;
    const same = marks.find((mark) => Math.abs(mark.x - x) < SIZE / 2);
    const beyond = place < x ? " ←" : place > x ? " →" : "";
    if (!same) marks.push({ x, y: dot.y, levels: [level], binds, beyond });
    else Object.assign(same, { levels: [...same.levels, level], binds: binds || same.binds });
  }
  return marks;
}

export function drawLevels(dot: Dot, marks: LevelMark[], labels: Labels): SVGElement[] {
  const links = marks.map((mark) => line([dot, mark], "rl-level-link"));
  const squares = marks.map((mark) => {
    const emphasis = mark.binds ? " rl-binding" : "";
    const names = mark.levels.map(({ roof }) => levelName(roof)).join(", ");
    const r = Math.max(SIZE / 2, dot.r + 3 - Math.abs(mark.x - dot.x));
    const [label, className] = [names + mark.beyond, `rl-label rl-level-label${emphasis}`];
    // With no room it covers another label: a mark without its name would say nothing.
    if (!labels.beside({ ...mark, r }, label, className)) {
      const above = { x: mark.x - (mark.beyond === " →" ? SIZE : 0), y: mark.y - r - 4 };
      labels.nodes.push(text(above, className, label));
    }
    const { x, y } = boxAround(mark, SIZE);
    const d = `M${round(x)} ${round(y)}h${SIZE}v${SIZE}h${-SIZE}z`;
    return svg("path", { class: `rl-level${emphasis}`, d });
  });
  return [...links, ...squares];
}
