/** Wakes one waiting loop. A notification that precedes the wait is kept. */
export class Notification {
  #isPending = false;
  #wake: (() => void) | undefined;

  notify(): void {
    this.#isPending = true;
    this.#wake?.();
  }

  async wait(timeoutMs = Number.POSITIVE_INFINITY): Promise<void> {
    if (!this.#isPending) {
      const { promise, resolve } = Promise.withResolvers<void>();
      this.#wake = resolve;
      // A longer delay overflows Node's timers, and fires at once.
      const timer = timeoutMs < 2 ** 31 ? setTimeout(resolve, timeoutMs) : undefined;
      await promise;
      clearTimeout(timer);
    }
    this.#isPending = false;
  }
}
