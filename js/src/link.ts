// A view's link to Python, for "Try the fix". view/trials.py is the other side.
import type { Row, Trial } from "./payload";
import type { Store } from "./store";

interface Message {
  /** The rows that can be tried. */
  names?: string[];
  trials: Record<string, Trial>;
}

export interface Channel {
  send(message: unknown): void;
  on(event: string, run: (message: Message) => void): void;
  off(event: string, run: (message: Message) => void): void;
}

const FIRST_ANSWER_MS = 3_000;
const NEXT_MESSAGE_MS = 20_000;

export const isPending = (trial?: Trial) =>
  trial?.stage === "waiting" || trial?.stage === "running";

/**
 * Connects the store to Python, and returns a function that disconnects it.
 * No row can be tried until Python answers, which in a reopened notebook it never does.
 */
export function link(channel: Channel, store: Store): () => void {
  const byKey = new Map(store.payload.rows.map((row) => [row.key, row]));
  let timer = 0;

  const change = (row: Row, trial: Trial) => {
    store.set("trials", new Map(store.state.trials).set(row, trial));
    if (trial.mark) store.set("fixed", new Map(store.state.fixed).set(row, trial.mark));
  };
  const changePending = (part: Partial<Trial>) => {
    for (const [row, trial] of store.state.trials) {
      if (isPending(trial)) change(row, { ...trial, ...part });
    }
  };
  // A kernel that is busy and one that has died are equally silent.
  const expectMessage = (ms: number) => {
    clearTimeout(timer);
    timer = setTimeout(() => changePending({ silent: true }), ms);
  };
  const onMessage = ({ names, trials }: Message) => {
    if (names) store.set("tryable", new Set(names.flatMap((name) => byKey.get(name) ?? [])));
    for (const [name, trial] of Object.entries(trials)) {
      const row = byKey.get(name);
      if (row) change(row, trial);
    }
    expectMessage(NEXT_MESSAGE_MS);
  };
  const onKernelLost = () => {
    store.set("tryable", new Set());
    changePending({ stage: "failed", text: "The Python kernel has stopped." });
  };
  const send = (message: unknown) => {
    try {
      channel.send(message);
    } catch {
      onKernelLost();
    }
  };

  store.tryFix = (row) => {
    if (isPending(store.state.trials.get(row))) return;
    change(row, { stage: "waiting", text: "Waiting for Python…" });
    expectMessage(FIRST_ANSWER_MS);
    send({ ask: "try", name: row.key });
  };
  channel.on("msg:custom", onMessage);
  // ipywidgets says this when the kernel restarts.
  channel.on("comm_live_update", onKernelLost);
  send({ ask: "state" });
  return () => {
    clearTimeout(timer);
    channel.off("msg:custom", onMessage);
    channel.off("comm_live_update", onKernelLost);
  };
}
