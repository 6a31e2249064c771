// Shapes in pixels.
import { svg } from "../dom";

export interface Point {
  x: number;
  y: number;
}
export interface Circle extends Point {
  r: number;
}
export interface Box extends Point {
  width: number;
  height: number;
}
export type Segment = [Point, Point];

export function boxAround({ x, y }: Point, width: number, height = width): Box {
  return { x: x - width / 2, y: y - height / 2, width, height };
}

/** The segment from the box's left edge to its right, at height `y`. */
export function segmentAcross({ x, width }: Box, y: number): Segment {
  return [
    { x, y },
    { x: x + width, y },
  ];
}

/** The segment from the box's top to its bottom, at `x`. */
export function segmentDown({ y, height }: Box, x: number): Segment {
  return [
    { x, y },
    { x, y: y + height },
  ];
}

export function overlaps(a: Box, b: Box): boolean {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}

export function contains(box: Box, { x, y }: Point, margin = 0): boolean {
  const [left, top] = [x - box.x, y - box.y];
  return (
    left >= -margin && left <= box.width + margin && top >= -margin && top <= box.height + margin
  );
}

export function encloses(outer: Box, inner: Box): boolean {
  const corner = { x: inner.x + inner.width, y: inner.y + inner.height };
  return contains(outer, inner) && contains(outer, corner);
}

export function distance(a: Point, b: Point): number {
  return Math.hypot(a.x - b.x, a.y - b.y);
}

/** The point `length` pixels from `from` towards `to`. */
export function towards(from: Point, to: Point, length: number): Point {
  const t = length / (distance(from, to) || 1);
  return { x: from.x + t * (to.x - from.x), y: from.y + t * (to.y - from.y) };
}

/** The part of the segment that lies in the box, if any (Liang and Barsky's method). */
export function clip([a, b]: Segment, box: Box): Segment | null {
  let [enter, leave] = [0, 1];
  for (const [start, step, low, size] of [
    [a.x, b.x - a.x, box.x, box.width],
    [a.y, b.y - a.y, box.y, box.height],
  ] as const) {
    if (step === 0 && (start < low || start > low + size)) return null;
    if (step === 0) continue;
    const crossings = [(low - start) / step, (low + size - start) / step];
    enter = Math.max(enter, Math.min(...crossings));
    leave = Math.min(leave, Math.max(...crossings));
  }
  const length = distance(a, b);
  return enter < leave ? [towards(a, b, enter * length), towards(a, b, leave * length)] : null;
}

export function round(pixels: number): number {
  return Math.round(pixels * 10) / 10;
}

export function line([a, b]: Segment, className: string): SVGLineElement {
  const ends = { x1: round(a.x), y1: round(a.y), x2: round(b.x), y2: round(b.y) };
  return svg("line", { class: className, ...ends });
}

export function text(at: Point, className: string, content: string, degrees = 0): SVGTextElement {
  const [x, y] = [round(at.x), round(at.y)];
  const transform = degrees ? `rotate(${round(degrees)} ${x} ${y})` : null;
  return svg("text", { class: className, x, y, transform }, content);
}

/** Shows only what lies in the box. A clip path would need an id, which two views would share. */
export function clipped(box: Box, children: Node[]): SVGSVGElement {
  const viewBox = `${box.x} ${box.y} ${box.width} ${box.height}`;
  return svg("svg", { ...box, viewBox }, ...children);
}
