// The workload that `benches/support/workload.rs` gives tasklease.
//
// A driver supplies `submit(tasks)`, which resolves on the acknowledgement, and `completed()`, the number
// of completions that its store confirms. Its worker calls `pickedUp(task)`. At each mark, `peer.py`
// reads what the processes have used.
import { setTimeout as sleep } from "node:timers/promises";

export const { MODE, SERVER } = process.env;
const SECONDS = Number(process.env.MEASURE_SECONDS);
const MAX_TASKS = 2_000_000;
const PAD = "x".repeat(180);
// `depth` is how many calls one submitter may have waiting for pickup.
const SHAPES = {
  single: { submitters: 64, batch: 1, depth: 16 },
  bulk: { submitters: 4, batch: 500, depth: 2 },
};

const waiting = new Map();
let sent = 0;

const mark = (name, figures) => console.log(JSON.stringify({ mark: name, ...figures }));

export const submitted = () => sent;

export function pickedUp({ id }) {
  waiting.get(id)?.(performance.now());
  waiting.delete(id);
  return { ok: id };
}

export async function measure({ submit, completed, ...overrides }) {
  const { submitters, batch, depth } = { ...SHAPES[MODE], ...overrides };

  async function send(count) {
    const tasks = Array.from({ length: count }, () => ({ id: sent++, pad: PAD }));
    const pickup = Promise.all(tasks.map(({ id }) => new Promise((resolve) => waiting.set(id, resolve))));
    await submit(tasks);
    return { pickup };
  }

  async function load(seconds) {
    const end = performance.now() + seconds * 1e3;
    async function submitter() {
      const pending = [];
      while (performance.now() < end && sent < MAX_TASKS) {
        pending.push((await send(batch)).pickup);
        if (pending.length >= depth) await pending.shift();
      }
      await Promise.all(pending);
    }
    await Promise.all(Array.from({ length: submitters }, submitter));
  }

  async function confirm() {
    for (const end = performance.now() + 30_000; performance.now() < end; await sleep(20)) {
      if ((await completed()) === sent) return;
    }
    throw new Error(`${await completed()} of ${sent} tasks completed`);
  }

  async function pickupTimes() {
    const times = [];
    const end = performance.now() + SECONDS * 600;
    while (times.length < 300 && performance.now() < end) {
      const began = performance.now();
      const [pickedUpAt] = await (await send(1)).pickup;
      times.push(pickedUpAt - began);
      await sleep(10);
    }
    return times.sort((a, b) => a - b);
  }

  await load(SECONDS / 5);
  await confirm();
  await sleep(SECONDS * 100);
  const times = await pickupTimes();
  const quantile = (share) => Number(times[Math.ceil(share * times.length) - 1].toFixed(2));
  await confirm();

  mark("began", { pickup_p50_ms: quantile(0.5), pickup_p99_ms: quantile(0.99) });
  const [before, began] = [sent, performance.now()];
  await load(SECONDS);
  mark("loaded");
  await confirm();
  mark("confirmed", { completed: sent - before, seconds: Math.round(performance.now() - began) / 1e3 });
}
