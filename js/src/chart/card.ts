// The hover card: it stands beside its dot, and inside the chart.
import { type Child, html, replace } from "../dom";
import type { Box, Circle } from "./geometry";

export class Card {
  readonly node = html("div", { class: "rl-card", role: "status", hidden: "" });

  /** Shows it beside a dot. `keepLevel` leaves the dot's height free, for a pinned dot's marks. */
  show(at: Circle, content: Child[], keepLevel = false): void {
    const { node } = this;
    replace(node, ...content);
    node.hidden = false;
    const { clientWidth: width = 0, clientHeight: height = 0 } = node.parentElement ?? {};
    const gap = at.r + 12;
    const beside = at.x > width / 2 ? at.x - gap - node.offsetWidth : at.x + gap;
    const x = Math.max(0, Math.min(beside, width - node.offsetWidth));
    const lowest = height - node.offsetHeight;
    // In a narrow pane there is no room beside the dot: go below or above it.
    const apart = at.y + gap <= lowest ? at.y + gap : Math.max(0, at.y - gap - node.offsetHeight);
    const y = x === beside && !keepLevel ? Math.max(0, Math.min(at.y - 24, lowest)) : apart;
    node.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px)`;
  }

  /** Shows it below a bar: in a low pane, a card beside it would cover its neighbours. */
  below(at: Box, content: Child[]): void {
    const { node } = this;
    replace(node, ...content);
    node.hidden = false;
    const room = (node.parentElement?.clientWidth ?? 0) - node.offsetWidth;
    const x = Math.max(0, Math.min(at.x + (at.width - node.offsetWidth) / 2, room));
    node.style.transform = `translate(${Math.round(x)}px, ${Math.round(at.y + at.height + 8)}px)`;
  }

  hide(): void {
    this.node.hidden = true;
  }
}
