/** The public Worker class, and the dispatch of attempts to handlers. */

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { hostname } from "node:os";
import { Worker as Thread } from "node:worker_threads";
import { Attempt } from "./attempt.ts";
import { AttemptState, type Logger, type WorkerContext } from "./attempt-state.ts";
import { Connection } from "./connection.ts";
import { RpcError } from "./errors.ts";
import type { MainMessage, ThreadMessage, ThreadOptions } from "./lease-thread/protocol.ts";
import { createOutputSender, type OutputSender } from "./output.ts";
import type * as pb from "./pb.ts";
import { type ConnectionOptions, resolveSettings } from "./settings.ts";

const STOP_SIGNALS = ["SIGINT", "SIGTERM"] as const;
const THREAD_URL = new URL("./lease-thread/main.js", import.meta.url);

/** Its return value is the task's result: a string unchanged, and any other value as JSON. */
export type Handler = (attempt: Attempt) => unknown;

export interface WorkerOptions extends ConnectionOptions {
  /** Handlers that run concurrently, over all queues. Default 1. */
  concurrency?: number;
  /** Default 30 s. */
  leaseTtlMs?: number;
  /** How long running handlers get after `stop`. Default 30 s. */
  drainMs?: number;
  workerId?: string;
  /** Default `console`. */
  logger?: Logger;
}

/** Runs a handler for each task of its queues. */
export class Worker {
  readonly #options: Omit<ThreadOptions, "queues">;
  readonly #logger: Logger;
  readonly #handlers = new Map<string, Handler>();
  #session: WorkerSession | undefined;

  constructor(options: WorkerOptions = {}) {
    const { concurrency = 1, leaseTtlMs = 30_000, drainMs = 30_000, logger = console } = options;
    if (!(Number.isInteger(concurrency) && concurrency >= 1)) {
      throw new RangeError(`concurrency must be an integer of at least 1, got ${concurrency}`);
    }
    if (!(leaseTtlMs > 0)) {
      throw new RangeError(`leaseTtlMs must be greater than 0, got ${leaseTtlMs}`);
    }
    const workerId =
      options.workerId || `${hostname()}-${process.pid}-${randomBytes(4).toString("hex")}`;
    const settings = resolveSettings(options);
    this.#options = { settings, workerId, concurrency, leaseTtlMs, drainMs };
    this.#logger = logger;
  }

  /** Registers the handler of `queue`. */
  handle(queue: string, handler: Handler): this {
    if (typeof handler !== "function") {
      throw new TypeError(`handle takes a queue and a function, as in handle("default", handler)`);
    }
    if (this.#handlers.has(queue)) {
      throw new Error(`queue ${JSON.stringify(queue)} already has a handler`);
    }
    this.#handlers.set(queue, handler);
    return this;
  }

  /** Processes tasks until `stop`, SIGINT or SIGTERM. */
  async run(): Promise<void> {
    const stop = () => this.stop();
    for (const name of STOP_SIGNALS) process.on(name, stop);
    try {
      await this.serve();
    } finally {
      for (const name of STOP_SIGNALS) process.off(name, stop);
    }
  }

  /** Processes tasks until `stop`, or until `signal` is aborted. It handles no process signal. */
  async serve({ signal }: { signal?: AbortSignal } = {}): Promise<void> {
    if (this.#handlers.size === 0) throw new Error("the worker has no handlers; call `handle`");
    if (this.#session) throw new Error("the worker is already running");
    if (signal?.aborted) return;
    const stop = () => this.stop();
    signal?.addEventListener("abort", stop);
    this.#session = new WorkerSession(this.#options, new Map(this.#handlers), this.#logger);
    try {
      await this.#session.waitForExit();
    } finally {
      this.#session = undefined;
      signal?.removeEventListener("abort", stop);
    }
  }

  /** Stops claiming and drains running handlers. A second call cancels them. */
  stop(): void {
    this.#session?.postMessage({ type: "shutdown" });
  }
}

/** The main thread's side of one call to `Worker.serve`. */
class WorkerSession implements WorkerContext {
  readonly connection: Connection;
  readonly outputSender: OutputSender;
  readonly logger: Logger;
  readonly #handlers: Map<string, Handler>;
  readonly #thread: Thread;
  /** By lease token. */
  readonly #runningAttempts = new Map<string, AttemptState>();
  #rejection: RpcError | undefined;

  constructor(
    options: Omit<ThreadOptions, "queues">,
    handlers: Map<string, Handler>,
    logger: Logger,
  ) {
    this.#handlers = handlers;
    this.logger = logger;
    this.connection = new Connection(options.settings, Infinity);
    this.outputSender = createOutputSender(this.connection);
    const workerData: ThreadOptions = { ...options, queues: [...handlers.keys()] };
    // Flags such as `--input-type` are invalid for a thread.
    this.#thread = new Thread(THREAD_URL, { workerData, execArgv: [] });
    this.#thread.on("message", (message: ThreadMessage) => this.#handleMessage(message));
  }

  postMessage(message: MainMessage): void {
    this.#thread.postMessage(message);
  }

  async waitForExit(): Promise<void> {
    try {
      await once(this.#thread, "exit");
    } finally {
      for (const state of this.#runningAttempts.values()) state.requestStop("leaseLost");
      this.connection.close();
    }
    if (this.#rejection) throw this.#rejection;
  }

  #handleMessage(message: ThreadMessage): void {
    switch (message.type) {
      case "leases":
        for (const lease of message.leases) void this.#runAttempt(lease);
        return;
      case "stop":
        for (const token of message.leaseTokens) {
          this.#runningAttempts.get(token)?.requestStop(message.reason);
        }
        return;
      case "warning":
        this.logger.warn(`tasklease: ${message.message}`);
        return;
      case "rejected":
        this.#rejection = new RpcError(message.code, message.reason, message.message);
    }
  }

  async #runAttempt(lease: pb.Lease): Promise<void> {
    const state = new AttemptState(lease, this);
    const attempt = new Attempt(state);
    const queue = attempt.task.spec?.queue ?? "";
    this.#runningAttempts.set(lease.token, state);
    const outcome = await state.runHandler(() => {
      const handler = this.#handlers.get(queue);
      if (!handler) throw new Error(`the worker has no handler for queue ${JSON.stringify(queue)}`);
      return handler(attempt);
    });
    this.#runningAttempts.delete(lease.token);
    this.postMessage({ type: "outcome", leaseToken: lease.token, outcome });
  }
}
