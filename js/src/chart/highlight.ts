// Draws over the picture: rings round pinned dots, and one kernel's own roofs and its gap to them.
import { svg } from "../dom";
import { levelsOf, type Row } from "../payload";
import type { Store } from "../store";
import { arrowOf } from "./arrows";
import { clipped, distance, line, towards } from "./geometry";
import { Labels } from "./labels";
import { drawLevels, levelMarks, levelName } from "./levels";
import { shape } from "./marks";
import { inSight } from "./reach";
import { flat, slope, upright } from "./roofs";
import { type Dot, dotOf, panelOf, type Scene } from "./scene";
import { drawStages, stageMarks } from "./stages";
import { drawWhatIf } from "./whatif";

const MAX_RINGS = 500;

export function drawHighlight(scene: Scene, store: Store): SVGElement[] {
  const { hovered, ringed, selected } = store.state;
  const focus = dotOf(scene, (hovered ?? selected.at(-1))?.id);
  const change = focus && store.changeOf(focus.row);
  const rings = (rows: Row[], inStrip: boolean, className: string) =>
    rows.flatMap((row) => {
      const dot = dotOf(scene, row.id);
      return dot?.inStrip === inStrip ? ring(dot, className) : [];
    });
  const related = (change && !ringed.length ? store.membersOf(change) : ringed).slice(0, MAX_RINGS);
  const layer = (inStrip: boolean) => [
    ...rings(related, inStrip, "rl-ring rl-slack"),
    ...(focus?.inStrip === inStrip ? drawFocus(scene, focus, store) : []),
    ...(change ? arrowOf(scene, change, inStrip, " rl-bold") : []),
    ...rings(selected.slice(-MAX_RINGS), inStrip, "rl-ring rl-pinned"),
  ];
  const nodes = [clipped(scene.plot, layer(false))];
  return scene.strip ? [...nodes, clipped(scene.strip.box, layer(true))] : nodes;
}

function ring(dot: Dot, className: string): SVGElement {
  return svg("path", { class: className, d: shape(dot.row, { ...dot, r: dot.r + 2.5 }) });
}

/** A hover shows the level of memory that binds; a pin shows every level, and the stages. */
function drawFocus(scene: Scene, dot: Dot, store: Store): SVGElement[] {
  const { row, inStrip } = dot;
  const pinned = store.state.selected.includes(row);
  const stages = stageMarks(scene, dot, (pinned && store.state.insides.get(row)?.stages) || []);
  // Accessed bytes cross no one level, so a hover on that axis has no memory roof to show.
  const binding = inStrip || !scene.accessed ? row.memory_roof : null;
  const levels = levelsOf(row).filter((level) => pinned || level.roof === binding);
  const compute = inStrip ? null : row.peak_gflop_per_s;
  const ridge = levels.length ? row.peak_gbyte_per_s : null;
  const top = compute && flat(scene, compute, ridge);
  const roofs = levels.flatMap(({ roof, peak }) => {
    const segment = inStrip ? upright(scene, peak) : slope(scene, peak, compute);
    return segment ? [{ roof, segment }] : [];
  });
  const nodes = [
    ...(top ? [line(top, "rl-own-roof")] : []),
    ...roofs.map(({ roof, segment }) =>
      line(segment, roof === row.memory_roof ? "rl-own-roof" : "rl-own-roof rl-slack"),
    ),
  ];

  const marks = levelMarks(scene, dot, levels).filter((at) => pinned || distance(at, dot) > dot.r);
  const labels = new Labels(
    panelOf(scene, dot).box,
    [dot, ...marks.map((at) => ({ ...at, r: 4 })), ...stages],
    roofs.map(({ segment }) => segment),
    [...scene.labelled[inStrip ? "strip" : "plot"]],
  );
  const squares = inSight(scene, dot) ? drawLevels(dot, marks, labels) : [];
  const parts = drawStages(dot, stages, labels);
  for (const { roof, segment } of pinned ? roofs : []) {
    if (scene.roofs.some(({ name }) => name === roof)) continue;
    if (inStrip) labels.atTop(segment, levelName(roof), "rl-roof-label");
    else labels.along(segment, levelName(roof), "rl-roof-label");
  }
  const from = marks.find((at) => at.binds && !at.beyond && distance(at, dot) > dot.r);
  const start = from ? { ...dot, x: from.x, r: 0 } : dot;
  return [
    ...nodes,
    ...gap(scene, start),
    ...drawWhatIf(scene, dot),
    ring(dot, "rl-ring"),
    ...squares,
    ...parts,
    ...labels.nodes,
  ];
}

function gap(scene: Scene, dot: Dot): SVGElement[] {
  const { row } = dot;
  if (!row.mark_roof_rate) return [];
  const end = dot.inStrip
    ? { x: panelOf(scene, dot).x(row.mark_roof_rate), y: dot.y }
    : { x: dot.x, y: scene.y(row.mark_roof_rate) };
  return distance(dot, end) > dot.r ? [line([towards(dot, end, dot.r), end], "rl-gap")] : [];
}
