// The state of one view. Nothing is global, so two views in a notebook stay independent.
import { type Cell, holds, Tree } from "./model/tree";
import type { Change, Inside, Mark, Payload, Portion, Roof, Row, Trial } from "./payload";

export interface Filter {
  search: string;
  /** "compute", "memory", "none", or "" for any. */
  bound: string;
  dtype: string;
  topPct: number;
  /** "gains", "losses", or "" for any. */
  change: string;
  /** A layer of the report in front. */
  block: Cell | null;
  /** The name of an entry of that report, or "" for any. It and `block` replace each other. */
  entry: string;
}

export const NO_FILTER: Filter = {
  search: "",
  bound: "",
  dtype: "",
  topPct: 100,
  change: "",
  block: null,
  entry: "",
};

export interface State {
  hovered: Row | null;
  /** The rows of the layer under the pointer. */
  ringed: Row[];
  selected: Row[];
  /** The last pinned row, and those whose dots lie with its own. */
  pile: Row[];
  filter: Filter;
  axis: "compulsory" | "accessed";
  roofs: Set<Roof>;
  /** The rows whose fix Python has offered to try. */
  tryable: Set<Row>;
  trials: Map<Row, Trial>;
  /** Where the schedules that won lie. */
  fixed: Map<Row, Mark>;
  /** The rows that Python has offered to look inside, how far it has got, and what it found. */
  inspectable: Set<Row>;
  looks: Map<Row, Trial>;
  insides: Map<Row, Inside>;
}

export class Store {
  readonly state: State;
  /** The rows that pass the filter. */
  visible: Set<Row>;
  /** Their calls in the chosen block or entry; empty if none is chosen. */
  portions = new Map<Row, Portion>();
  readonly tree: Tree;
  /** Whether the report in front is an estimate. */
  readonly estimate: boolean;
  private layers = new Set<string | null>();
  /** Runs after the user has pinned a row; not after Python has. */
  onPin = (_fromTable: boolean) => {};
  tryFix = (_row: Row) => {};
  lookInside = (_row: Row) => {};
  private readonly listeners: { keys: (keyof State)[]; run: () => void }[] = [];
  private readonly changes = new Map<number, Change>();

  constructor(readonly payload: Payload) {
    // Reports of TVM's removed profiler know only accessed bytes.
    const accessedOnly =
      payload.rows.some((row) => row.mark_accessed_intensity) &&
      !payload.rows.some((row) => row.mark_intensity);
    this.state = {
      hovered: null,
      ringed: [],
      selected: [],
      pile: [],
      filter: NO_FILTER,
      axis: accessedOnly ? "accessed" : "compulsory",
      roofs: new Set(payload.roofs.filter((roof) => roof.shown)),
      tryable: new Set(),
      trials: new Map(),
      fixed: new Map(),
      inspectable: new Set(),
      looks: new Map(),
      insides: new Map(payload.rows.flatMap((row) => (row.inside ? [[row, row.inside]] : []))),
    };
    this.visible = new Set(payload.rows);
    this.tree = new Tree(payload);
    this.estimate = payload.rows.every((row) => row.old || row.timing === "none");
    for (const change of payload.changes ?? []) {
      for (const id of [...change.before, ...change.after]) this.changes.set(id, change);
    }
  }

  on(keys: (keyof State)[], run: () => void): void {
    this.listeners.push({ keys, run });
  }

  /** As `on`, and runs once now. */
  watch(keys: (keyof State)[], run: () => void): void {
    this.on(keys, run);
    run();
  }

  set<K extends keyof State>(key: K, value: State[K]): void {
    if (this.state[key] === value) return;
    this.state[key] = value;
    if (key === "filter") this.applyFilter();
    for (const { keys, run } of this.listeners) if (keys.includes(key)) run();
  }

  updateFilter(part: Partial<Filter>): void {
    const other = part.block ? { entry: "" } : part.entry ? { block: null } : {};
    this.set("filter", { ...this.state.filter, ...other, ...part });
  }

  /** What `portions` are of, if anything. */
  get scope(): "layer" | "entry" | null {
    const { block, entry } = this.state.filter;
    return block ? "layer" : entry ? "entry" : null;
  }

  /** Whether a call of this row in this layer passes the filter. */
  passes(row: Row, layer: string | null): boolean {
    return this.visible.has(row) && (!this.state.filter.block || this.layers.has(layer));
  }

  /** Pins the rows, or unpins them if they are what is pinned. */
  pin(rows: Row[], add: boolean, fromTable = false): void {
    const { selected } = this.state;
    const others = selected.filter((row) => !rows.includes(row));
    const pinned = selected.length - others.length === rows.length;
    if (add) this.set("selected", pinned ? others : [...others, ...rows]);
    else this.set("selected", pinned && others.length === 0 ? [] : rows);
    this.onPin(fromTable);
  }

  changeOf(row: Row): Change | undefined {
    return this.changes.get(row.id);
  }

  /** The rows of a change, the old ones first. */
  membersOf({ before, after }: Change): Row[] {
    return this.rowsOf([...before, ...after]);
  }

  rowsOf(ids: number[]): Row[] {
    return ids.flatMap((id) => this.payload.rows[id] ?? []);
  }

  private applyFilter(): void {
    const { search, bound, dtype, topPct, change, block, entry } = this.state.filter;
    const { rows, entries } = this.payload;
    const scope = block?.block ?? entries.find(({ name }) => name === entry);
    this.portions = new Map(scope?.portions.map((portion) => [portion.row, portion]));
    const inside = block ? this.tree.cells.filter((cell) => holds(block, cell)) : [];
    this.layers = new Set(inside.map((cell) => cell.block.layer));
    // A search finds whole groups, so that a fused kernel's name brings its parts.
    const found = new Set(rows.filter(matcher(search)).map((row) => this.changeOf(row) ?? row));
    const direction = { gains: -1, losses: 1 }[change];
    const passing = rows.filter(
      (row) =>
        (topPct >= 100 || row.heavier_pct < topPct) &&
        (!bound || (row.bound ?? "none") === bound) &&
        (!dtype || row.dtype === dtype) &&
        (!direction || direction === this.changeOf(row)?.direction) &&
        (!scope || this.portions.has(row)) &&
        found.has(this.changeOf(row) ?? row),
    );
    this.visible = new Set(passing);
  }
}

/**
 * Makes the test of a search, in which every word must occur.
 * A shape is one word: [1, 64, 55], [1,64,55], (1, 64, 55) or 1x64x55.
 */
function matcher(search: string): (row: Row) => boolean {
  const tight = (text: string) =>
    text
      .toLowerCase()
      .replace(/[[(]\s*/g, "[")
      .replace(/[\s,]*[\])]/g, "]")
      .replace(/([^\]\s])\s*,\s*/g, "$1,");
  const words = tight(search).split(/\s+/).filter(Boolean);
  const spellings = words.map((word) => [word, word.replace(/(\d)[x×]/g, "$1,")]);
  return (row) => {
    const text = words.length ? tight(`${row.name} ${row.shapes} ${row.layer ?? ""}`) : "";
    return spellings.every((ways) => ways.some((word) => text.includes(word)));
  };
}
