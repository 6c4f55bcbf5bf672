/** Runs the tasklease binary as a server process that a test can kill and restart. */

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Client, type Handler, pb, Worker, type WorkerOptions } from "tasklease";

export const REPOSITORY_ROOT = resolve(import.meta.dirname, "../../..");
export const BINARY_PATH = resolve(
  process.env.TASKLEASE_BIN ?? join(REPOSITORY_ROOT, "target/debug/tasklease"),
);
for (const name of Object.keys(process.env)) {
  if (name.startsWith("TASKLEASE_")) delete process.env[name];
}

const CONFIG = `
[tasks]
sweep_interval = "50ms"

[agents.default]
model_goals = true

[prices.small]
input = 1.0
output = 2.0
`;

export class Server {
  readonly #directory = mkdtempDisposableSync(join(tmpdir(), "tasklease-"));
  readonly directory = this.#directory.path;
  readonly #workers: [Worker, Promise<void>][] = [];
  #process!: ChildProcess;
  flags: string[] = [];
  address = "127.0.0.1:0";
  token = "";
  client!: Client;

  /** Starts a server that is stopped, with its workers, when the test ends. */
  static async start(context: TestContext, configure = (_: Server) => {}) {
    const server = new Server();
    context.after(() => server.#dispose());
    writeFileSync(join(server.directory, "tasklease.toml"), CONFIG);
    configure(server);
    await server.restart();
    server.token = readFileSync(join(server.directory, "root.token"), "utf8").trim();
    server.client = new Client({ address: server.address, token: server.token });
    return server;
  }

  get url() {
    return `http://${this.address}`;
  }

  get environment() {
    return { ...process.env, TASKLEASE_ADDR: this.address, TASKLEASE_DATA_DIR: this.directory };
  }

  async restart() {
    await this.kill();
    const args = ["serve", "--data-dir", this.directory, "--listen", this.address, ...this.flags];
    const child = spawn(
      BINARY_PATH,
      [...args, "--config", join(this.directory, "tasklease.toml")],
      {
        stdio: ["ignore", "pipe", "inherit"],
        env: { ...process.env, RUST_LOG: "warn" },
      },
    );
    this.#process = child;
    for await (const line of createInterface(child.stdout)) {
      assert.match(line, /^tasklease is listening on /);
      this.address = line.split(" ").at(-1) ?? "";
      return;
    }
    assert.fail("the server exited before it listened");
  }

  async kill() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async createToken(role: pb.Role, ownerKeys: string[] = []) {
    const credential = { name: crypto.randomUUID(), roles: [role], ownerKeys };
    return (await this.client.call(pb.AdminService.method.tokenCreate, { credential })).token;
  }

  /** Runs `handler` on the queue `default`, under the worker role. */
  async startWorker(handler: Handler, options: WorkerOptions = {}) {
    const token = await this.createToken(pb.Role.WORKER);
    const logger = { warn() {}, error() {} };
    const worker = new Worker({ address: this.address, token, drainMs: 0, logger, ...options });
    const serving = worker.handle("default", handler).serve();
    this.#workers.push([worker, serving]);
    return { worker, serving };
  }

  waitForTask(task: pb.Task, condition: (task: pb.Task) => unknown) {
    return waitUntil(async () => {
      const current = await this.client.get(task);
      return condition(current) ? current : undefined;
    });
  }

  async #dispose() {
    for (const [worker] of this.#workers) worker.stop();
    try {
      await Promise.all(this.#workers.map(([, serving]) => serving));
    } finally {
      this.client?.close();
      await this.kill();
      this.#directory.remove();
    }
  }
}

export async function waitUntil<T>(condition: () => T | Promise<T>) {
  const timeout = AbortSignal.timeout(60_000);
  while (true) {
    const value = await condition();
    if (value) return value;
    await setTimeout(10, undefined, { signal: timeout });
  }
}
