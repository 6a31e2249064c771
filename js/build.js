// Bundles src/ into the Python package, so that installing it needs no Node.
import { readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const STATIC = "../tvm_roofline_widget/view/static";
const common = {
  bundle: true,
  minify: true,
  charset: "utf8",
  target: ["es2022", "chrome111", "safari16"],
};

/** The licence of every package that has code in the bundle; equal texts are given once. */
function notices({ outputs }) {
  const inputs = Object.values(outputs).flatMap((output) => Object.entries(output.inputs));
  const used = inputs.filter(([, input]) => input.bytesInOutput > 0);
  const names = used.flatMap(([path]) => path.match(/node_modules\/([^/]+)/)?.[1] ?? []);
  const holders = new Map();
  for (const name of [...new Set(names)].sort()) {
    const text = readFileSync(`node_modules/${name}/LICENSE`, "utf8").trim();
    holders.set(text, [...(holders.get(text) ?? []), name]);
  }
  const blocks = [...holders].map(([text, owners]) => `${owners.join(", ")}:\n\n${text}`);
  return `/*! This file bundles the following packages.\n\n${blocks.join("\n\n")}\n*/\n`;
}

// One file serves both hosts: anywidget takes the default export, the page calls `roofline.page`.
const widget = await build({
  ...common,
  entryPoints: ["src/index.ts"],
  format: "iife",
  banner: { js: "const roofline = {};" },
  footer: { js: "export default { render: roofline.render };" },
  metafile: true,
  write: false,
});
await build({ ...common, entryPoints: ["src/styles/index.css"], outfile: `${STATIC}/widget.css` });
await build({ ...common, entryPoints: ["src/standby.ts"], outfile: `${STATIC}/standby.js` });
writeFileSync(`${STATIC}/widget.js`, widget.outputFiles[0].text + notices(widget.metafile));
