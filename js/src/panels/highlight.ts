// Colours Python code.
import { html } from "../dom";

const TOKEN = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>"(?:[^"\\\n]|\\.)*")/,
    /(?<keyword>\b(?:def|class|for|in|with|as|if|elif|else|while|return|assert|and|or|not|True|False|None)\b)/,
    /(?<builtin>@?\b(?:T|Ts|Tx|I|R)\.[\w.]+)/,
    /(?<number>\b\d+(?:\.\d*)?(?:e[+-]?\d+)?)/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);
/** The rest of a longer script stays plain: an unrolled kernel would freeze the page. */
const MAX_TOKENS = 20_000;

export function highlight(script: string): DocumentFragment {
  const fragment = document.createDocumentFragment();
  let [end, tokens] = [0, 0];
  for (const match of script.matchAll(TOKEN)) {
    if (++tokens > MAX_TOKENS) break;
    const kind = Object.entries(match.groups ?? {}).find(([, text]) => text)?.[0];
    fragment.append(
      script.slice(end, match.index),
      html("span", { class: `rl-${kind}` }, match[0]),
    );
    end = match.index + match[0].length;
  }
  fragment.append(script.slice(end));
  return fragment;
}
