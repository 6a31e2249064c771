// Which dot a pointer means, and which dots lie too close together to be told apart.
import { contains, distance, type Point } from "./geometry";
import { type Dot, panelOf, type Scene } from "./scene";

export const REACH = 8;
/** The least distance between two centres that a user can still choose between. */
const APART = 4;

export function inSight(scene: Scene, dot: Dot): boolean {
  return contains(panelOf(scene, dot).box, dot);
}

export function reaches(point: Point, dot: Dot): boolean {
  return Math.abs(dot.x - point.x) <= dot.r + REACH && distance(dot, point) <= dot.r + REACH;
}

/** The dot at a point. The nearest centre wins, so a small dot on a large one can be reached. */
export function dotAt(scene: Scene, point: Point): Dot | undefined {
  let [best, nearest]: [Dot | undefined, number] = [undefined, Infinity];
  for (const dot of scene.dots) {
    if (reaches(point, dot) && distance(dot, point) < nearest - 0.5 && inSight(scene, dot)) {
      [best, nearest] = [dot, distance(dot, point)];
    }
  }
  return best;
}

/** The dot and those that it covers or is covered by, in the order of `dots`. */
export function pileOf(dots: Dot[], dot: Dot): Dot[] {
  return dots.filter((other) => {
    const near = Math.max(APART, Math.min(dot.r, other.r));
    return Math.abs(other.x - dot.x) < near && distance(other, dot) < near;
  });
}

/** Groups the dots into piles, each of which starts with its heaviest. */
export function* piles(dots: Dot[]): Generator<Dot[]> {
  let left = dots;
  while (left[0]) {
    const pile = pileOf(left, left[0]);
    left = left.filter((dot) => !pile.includes(dot));
    yield pile;
  }
}
