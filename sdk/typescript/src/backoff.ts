/** Delays between retries. */

import { setTimeout } from "node:timers/promises";

const INITIAL_DELAY_MS = 35;
const MAX_DELAY_MS = 750;

/** Rejects with the reason of `signal`, where Node's own timer rejects with an AbortError. */
export async function sleep(delayMs: number, signal?: AbortSignal): Promise<void> {
  try {
    await setTimeout(delayMs, undefined, { signal });
  } finally {
    signal?.throwIfAborted();
  }
}

/** Exponential, with jitter. */
export class Backoff {
  readonly #timeoutMs: number;
  #deadline: number | undefined;
  #delayMs = INITIAL_DELAY_MS;

  /** `timeoutMs` counts from the first failure. */
  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
  }

  /** Resolves to false, without waiting, once the timeout has expired. */
  async waitForRetry(signal?: AbortSignal): Promise<boolean> {
    this.#deadline ??= performance.now() + this.#timeoutMs;
    if (performance.now() >= this.#deadline) return false;
    await sleep(this.#delayMs * (1 - Math.random() / 2), signal);
    this.#delayMs = Math.min(2 * this.#delayMs, MAX_DELAY_MS);
    return true;
  }
}
