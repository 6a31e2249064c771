// The pinned kernel's TVMScript, with its times once it has any, and the code of its fix.
import { html, replace } from "../dom";
import type { Store } from "../store";
import { copyButton } from "./fix";
import { highlight } from "./highlight";
import { insideView } from "./inside";

export function scriptPanel(store: Store): HTMLElement {
  const node = html("section", { class: "rl-script" });
  let shown: unknown;
  store.watch(["selected", "insides"], () => {
    const row = store.state.selected.at(-1);
    const script = store.payload.scripts[row?.script ?? -1];
    const inside = row && store.state.insides.get(row);
    node.hidden = !script;
    if ((inside ?? script) === shown) return;
    shown = inside ?? script;
    if (!script) return replace(node);
    if (inside) return replace(node, ...insideView(inside));
    replace(
      node,
      html("div", { class: "rl-heading" }, "TVMScript"),
      html("pre", { tabindex: 0 }, highlight(script)),
    );
  });
  return node;
}

export function codePanel(store: Store): HTMLElement {
  const node = html("section", { class: "rl-code", hidden: "" });
  let shown: string | undefined;
  store.on(["selected", "trials"], () => {
    const row = store.state.selected.at(-1);
    const code = row && store.state.trials.get(row)?.code;
    if (code === shown) return;
    shown = code;
    node.hidden = !code;
    if (!code) return replace(node);
    replace(
      node,
      html("div", { class: "rl-heading" }, "The fix", copyButton("Copy", code)),
      html("pre", { tabindex: 0 }, highlight(code)),
    );
  });
  return node;
}
