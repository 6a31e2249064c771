// Draws a scene: all of the chart that does not follow the pointer.
import { svg } from "../dom";
import { shorten } from "../format";
import type { Payload, Roof } from "../payload";
import { arrowOf, drawFixed } from "./arrows";
import { drawAxes, drawStripAxis } from "./axes";
import { clipped, contains, line, type Segment } from "./geometry";
import { Labels } from "./labels";
import { diamond, drawArrow, drawDots } from "./marks";
import { drawRanks, nameDots } from "./names";
import { roofLabel, roofSegments, upright } from "./roofs";
import type { Dot, Scene } from "./scene";
import { drawWhatIf, leadingWhatIfs, whatIfPlace } from "./whatif";

const PIXELS_PER_NAME = 32_000;
const NAMES_IN_STRIP = 3;

const roofClass = (roof: Roof) => (roof.ceiling ? "rl-roof rl-ceiling" : "rl-roof");

/** Why the plot has no dot. */
export function emptyNote({ dots, plotted, strip }: Scene, { rows }: Payload): string | null {
  if (dots.some((dot) => !dot.inStrip)) return null;
  if (!plotted && !strip) {
    return `No kernel has a count and a time.${rows.length ? " The table says what is known." : ""}`;
  }
  if (dots.length === 0) return "Nothing to draw with these settings.";
  return plotted
    ? "With these settings, only kernels with no arithmetic are left. They are below."
    : "No kernel that was counted does arithmetic, so each is judged by its bandwidth alone.";
}

export function drawPicture(scene: Scene, draft: boolean): SVGElement[] {
  if (!scene.plotted) return [];
  const { plot, programs } = scene;
  const dots = scene.dots.filter((dot) => !dot.inStrip && contains(plot, dot, dot.r));
  const roofs = roofSegments(scene);
  const lines = roofs.map(({ segment }) => segment);
  const narrower = leadingWhatIfs(scene);
  const rings = narrower.flatMap((dot) => whatIfPlace(scene, dot) ?? []);
  const labels = new Labels(plot, [...programs, ...dots, ...scene.fixed, ...rings], lines);
  for (const { roof, segment } of roofs) labels.along(segment, roofLabel(roof), "rl-roof-label");
  const whole = programs.find(({ program }) => !program.old);
  const older = programs.find(({ program }) => program.old);
  nameDots(labels, dots, scene, Math.ceil((plot.width * plot.height) / PIXELS_PER_NAME));
  scene.labelled.plot = labels.taken;
  const marks = [
    ...drawMarks(scene, roofs, dots, false, draft),
    ...narrower.flatMap((dot) => drawWhatIf(scene, dot)),
    ...(whole && older ? drawArrow(older, whole, "rl-whole") : []),
    ...programs.map((at) =>
      svg("path", { class: `rl-program${at.program.old ? " rl-hollow" : ""}`, d: diamond(at) }),
    ),
    ...labels.nodes,
  ];
  return [...drawAxes(scene), clipped(plot, marks)];
}

export function drawStrip(scene: Scene, draft: boolean): SVGElement[] {
  if (!scene.strip) return [];
  const { box, x } = scene.strip;
  const dots = scene.dots.filter((dot) => dot.inStrip && contains(box, dot, dot.r));
  const roofs = scene.roofs.flatMap((roof) => {
    const segment = roof.limit === "memory" && upright(scene, roof.peak);
    return segment ? [{ roof, segment }] : [];
  });
  const lines = roofs.map(({ segment }) => segment);
  const labels = new Labels(box, dots, lines);
  for (const { roof, segment } of roofs) {
    labels.atTop(segment, shorten(roof.name, 24), "rl-roof-label");
  }
  nameDots(labels, dots, scene, scene.plotted ? NAMES_IN_STRIP : 3 * NAMES_IN_STRIP);
  scene.labelled.strip = labels.taken;
  const marks = [...drawMarks(scene, roofs, dots, true, draft), ...labels.nodes];
  return [...drawStripAxis(x, box), clipped(box, marks)];
}

/** What the plot and the strip both have: roofs, dots, arrows and ranks. */
function drawMarks(
  scene: Scene,
  roofs: { roof: Roof; segment: Segment }[],
  dots: Dot[],
  inStrip: boolean,
  draft: boolean,
): SVGElement[] {
  return [
    ...roofs.map(({ roof, segment }) => line(segment, roofClass(roof))),
    ...drawDots(dots, draft),
    ...scene.changes.flatMap((change) => arrowOf(scene, change, inStrip)),
    ...drawFixed(scene, inStrip),
    ...drawRanks(dots, scene),
  ];
}
