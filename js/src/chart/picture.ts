// Draws a scene: all of the chart that does not follow the pointer.
import limits from "../../../tvm_roofline_widget/view/limits.json";
import { svg } from "../dom";
import { shorten } from "../format";
import type { Payload, Roof } from "../payload";
import { drawAxes } from "./axes";
import { clipped, contains, distance, line, text } from "./geometry";
import { Labels } from "./labels";
import { diamond, drawArrow, drawDots } from "./marks";
import { roofLabel, roofSegments, upright } from "./roofs";
import { type Dot, dotOf, type Scene } from "./scene";

const MIN_RANKED_RADIUS = 7;
const PIXELS_PER_NAME = 32_000;

export function drawPicture(scene: Scene, payload: Payload, draft: boolean): SVGElement[] {
  const nodes = [...drawAxes(scene), clipped(scene.plot, drawPlot(scene, payload, draft))];
  if (scene.dots.length === 0) {
    const { x, y, width, height } = scene.plot;
    const some = payload.rows.some((row) => row.mark_gbyte_per_s !== null);
    const note = some ? "Nothing to draw with these settings" : "No kernel has a count and a time";
    nodes.push(text({ x: x + width / 2, y: y + 0.75 * height }, "rl-axis-title", note));
  }
  return nodes;
}

const roofClass = (roof: Roof) => (roof.ceiling ? "rl-roof rl-ceiling" : "rl-roof");

function drawPlot(scene: Scene, payload: Payload, draft: boolean): SVGElement[] {
  const { plot, programs } = scene;
  const dots = scene.dots.filter((dot) => !dot.inStrip && contains(plot, dot, dot.r));
  const roofs = roofSegments(scene);
  const lines = roofs.map(({ segment }) => segment);
  const labels = new Labels(plot, [...programs, ...dots], lines);
  for (const { roof, segment } of roofs) labels.along(segment, roofLabel(roof), "rl-roof-label");
  const whole = programs.find(({ program }) => !program.old);
  const older = programs.find(({ program }) => program.old);
  if (whole) labels.beside(whole, whole.program.name, "rl-label");
  name(labels, dots, Math.ceil((plot.width * plot.height) / PIXELS_PER_NAME));
  return [
    ...roofs.map(({ roof, segment }) => line(segment, roofClass(roof))),
    ...drawDots(dots, draft),
    ...drawArrows(scene, payload, false),
    ...drawRanks(dots, payload),
    ...(whole && older ? drawArrow(older, whole, "rl-whole") : []),
    ...programs.map((at) =>
      svg("path", { class: `rl-program${at.program.old ? " rl-hollow" : ""}`, d: diamond(at) }),
    ),
    ...labels.nodes,
  ];
}

/** Zooming leaves the strip as it is. */
export function drawStrip(scene: Scene, payload: Payload): SVGElement {
  if (!scene.strip) return svg("g");
  const { box } = scene.strip;
  const dots = scene.dots.filter((dot) => dot.inStrip);
  const roofs = scene.roofs.flatMap((roof) => {
    const segment = roof.limit === "memory" && upright(scene, roof.peak);
    return segment ? [{ roof, segment }] : [];
  });
  const labels = new Labels(
    box,
    dots,
    roofs.map(({ segment }) => segment),
  );
  for (const { roof, segment } of roofs) {
    labels.beside({ x: segment[0].x, y: box.y + 8, r: 0 }, shorten(roof.name, 24), "rl-roof-label");
  }
  name(labels, dots, 3);
  return clipped(box, [
    ...roofs.map(({ roof, segment }) => line(segment, roofClass(roof))),
    ...drawDots(dots, false),
    ...drawArrows(scene, payload, true),
    ...drawRanks(dots, payload),
    ...labels.nodes,
  ]);
}

/** Numbers the dots of the "Fix first" list. */
function drawRanks(dots: Dot[], { headline }: Payload): SVGElement[] {
  const numbered: Dot[] = [];
  return headline.leads.flatMap((lead, index) => {
    const dot = dots.find(({ row }) => row.key === lead.name);
    if (!dot || dot.r < MIN_RANKED_RADIUS) return [];
    if (numbered.some((other) => distance(dot, other) < 2 * MIN_RANKED_RADIUS)) return [];
    numbered.push(dot);
    const onBlue = dot.row.bound === "compute" && dot.row.timing !== "none";
    return text(
      { x: dot.x, y: dot.y + 4 },
      `rl-dot-rank${onBlue ? " rl-inverse" : ""}`,
      String(index + 1),
    );
  });
}

function name(labels: Labels, dots: Dot[], count: number): void {
  // Old rows come last, so they are named only where there are few rows.
  for (const dot of dots.slice(0, count)) {
    labels.beside(dot, shorten(dot.row.key, 30), dot.row.old ? "rl-label rl-faint" : "rl-label");
  }
}

function drawArrows(scene: Scene, { comparison }: Payload, inStrip: boolean): SVGElement[] {
  const nodes = [];
  for (const arrow of comparison?.arrows ?? []) {
    const [from, to] = [dotOf(scene, arrow.from), dotOf(scene, arrow.to)];
    if (!from || !to || from.inStrip !== inStrip) continue;
    nodes.push(...drawArrow(from, to, `rl-${comparison?.changes[arrow.change]?.tone}`));
    if (nodes.length === limits.max_arrows) break;
  }
  return nodes;
}
