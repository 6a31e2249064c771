// The title, the totals and the warnings.
import { button, type Child, html, prose } from "../dom";
import { percent, printable } from "../format";
import type { Headline } from "../payload";

const MAX_OPEN_WARNINGS = 3;
const SHARES = "how the total divides among compiled kernels and what the VM does around them.";

export function header(headline: Headline, actions: Child[]): HTMLElement {
  return html(
    "header",
    { class: "rl-header" },
    html(
      "div",
      { class: "rl-titles" },
      html("strong", { class: "rl-title" }, printable(headline.title)),
      headline.estimate && html("span", { class: "rl-badge" }, "Estimate: not measured"),
      html("span", { class: "rl-muted" }, printable(headline.machine)),
    ),
    html("div", { class: "rl-buttons" }, ...actions),
  );
}

export function summary({ figures, shares, remarks }: Headline): HTMLElement {
  const numbers = figures.map(({ value, caption, meaning }) =>
    html(
      "div",
      { class: "rl-figure", title: meaning },
      html("b", {}, value),
      " ",
      html("span", {}, caption),
    ),
  );
  const parts = shares.map(({ kind, pct }) =>
    html("i", { class: `rl-kind-${kind}`, style: `flex-grow: ${pct}` }),
  );
  const keys = shares.map(({ kind, name, pct }) =>
    html("span", {}, html("i", { class: `rl-kind-${kind}` }), `${name} ${percent(pct)}`),
  );
  const meanings = html(
    "div",
    { class: "rl-meanings", hidden: "" },
    ...figures.map(({ value, caption, meaning }) =>
      html("p", {}, html("b", {}, `${value} ${caption}: `), meaning),
    ),
    shares.length > 0 && html("p", {}, html("b", {}, "The bar: "), SHARES),
  );
  const explain = button(
    "?",
    () => explain.setAttribute("aria-expanded", String(!meanings.toggleAttribute("hidden"))),
    { "aria-label": "Explain these figures", "aria-expanded": "false" },
  );
  return html(
    "div",
    { class: "rl-summary" },
    html("div", { class: "rl-figures" }, ...numbers, explain),
    shares.length > 0 &&
      html(
        "div",
        { class: "rl-shares" },
        html("div", { class: "rl-share-bar" }, ...parts),
        html("div", { class: "rl-share-keys" }, ...keys),
      ),
    remarks.length > 0 &&
      html(
        "div",
        { class: "rl-remarks" },
        ...remarks.map((text) => html("div", {}, ...prose(printable(text)))),
      ),
    meanings,
  );
}

export function warnings({ warnings: texts }: Headline): Child {
  const items = texts.map((text) => html("p", {}, ...prose(text)));
  const rest = items.splice(MAX_OPEN_WARNINGS);
  return (
    items.length > 0 &&
    html(
      "div",
      { class: "rl-warnings", role: "note", "aria-label": "Warnings" },
      ...items,
      rest.length > 0 && html("details", {}, html("summary", {}, `${rest.length} more`), ...rest),
    )
  );
}

/** Switches the page's theme, which starts as the system's. A widget follows its notebook. */
export function themeButton(): HTMLElement {
  const root = document.documentElement;
  root.classList.toggle("rl-dark", matchMedia("(prefers-color-scheme: dark)").matches);
  return button("Theme", () => root.classList.toggle("rl-dark"), {
    title: "Switch between light and dark",
  });
}
