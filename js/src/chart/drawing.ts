// What every chart and pane is made of: an element with a picture, an overlay and a hover card.
import { html, svg } from "../dom";
import { Card } from "./card";
import type { Point } from "./geometry";

export abstract class Drawing {
  readonly picture = svg("svg", { class: "rl-picture" });
  /** A layer of its own, so that a hover does not repaint thousands of dots. */
  readonly overlay = svg("svg", { class: "rl-overlay" });
  readonly card = new Card();
  readonly node: HTMLElement;

  /** `help` is what a screen reader says of it. */
  constructor(className: string, help: string) {
    const attributes = { class: className, tabindex: 0, role: "application", "aria-label": help };
    this.node = html("div", attributes, this.picture, this.overlay, this.card.node);
  }

  /** Draws again if the element's width has changed. */
  abstract resize(): void;

  /** Where the pointer is, in the picture's pixels. */
  pointOf({ clientX, clientY }: MouseEvent): Point {
    const { left, top } = this.node.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  /** Runs when the pointer or the focus leaves it. */
  onLeave(run: () => void): void {
    for (const type of ["pointerleave", "blur"]) this.node.addEventListener(type, () => run());
  }

  protected setSize(width: number, height: number): void {
    for (const layer of [this.picture, this.overlay]) {
      layer.setAttribute("width", String(width));
      layer.setAttribute("height", String(height));
    }
  }
}
