// Numbers as text. Null is "n/a", never 0.
import type { Row, Sign } from "./payload";

export const UNKNOWN = "n/a";

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** Three significant digits, or all the digits before the point. */
export function number(value: number | null): string {
  if (value === null) return UNKNOWN;
  const size = Math.abs(value);
  if (size >= 999.5 && size < 1e9) return WHOLE.format(value);
  const rounded = Number(value.toPrecision(3));
  return size >= 1e9 || (size > 0 && size < 1e-4) ? rounded.toExponential() : String(rounded);
}

/** Every digit, unless there are more than JavaScript holds. */
export function count(value: number | null): string {
  return value !== null && Number.isSafeInteger(value) ? WHOLE.format(value) : number(value);
}

export function duration(us: number | null): string {
  if (us === null) return UNKNOWN;
  if (us >= 999_500) return `${number(us / 1e6)} s`;
  if (us >= 999.5) return `${number(us / 1e3)} ms`;
  return us >= 0.9995 ? `${number(us)} µs` : `${number(us * 1e3)} ns`;
}

export function percent(value: number | null): string {
  if (value === null) return UNKNOWN;
  if (value > 0 && value < 0.1) return "<0.1%";
  return `${value.toFixed(value < 99.95 ? 1 : 0)}%`;
}

export function byteSize(bytes: number): string {
  const unit = Object.entries({ GB: 1e9, MB: 1e6, kB: 1e3 }).find(([, size]) => bytes >= size);
  return unit ? `${number(bytes / unit[1])} ${unit[0]}` : `${bytes} bytes`;
}

export function signed(sign: Sign, text: string): string {
  return sign && text !== UNKNOWN ? `${sign} ${text}` : text;
}

/** Marks a value that grows with the row's counts, if those are only an upper bound. */
export function atMost(row: Row, text: string): string {
  return signed(row.count_quality === "upper_bound" ? "≤" : "", text);
}

/** Spells out characters that are invisible, reorder a line, or are illegal in an SVG file. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Cf}\p{Cs}\uFFFE\uFFFF]/gu,
    (char) => `\\u${char.codePointAt(0)?.toString(16).padStart(4, "0")}`,
  );
}

/** Shortens a text by cutting its middle out, since TVM's names differ at their ends. */
export function shorten(text: string, width: number): string {
  const chars = [...printable(text)];
  const tail = Math.floor((width - 1) / 3);
  if (chars.length > width) chars.splice(width - 1 - tail, chars.length - width + 1, "…");
  return chars.join("");
}
