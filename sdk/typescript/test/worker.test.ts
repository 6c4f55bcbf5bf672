import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { Cancelled, Fatal, ProviderUnavailable, pb, TaskFailed, Worker } from "tasklease";
import { Server, waitUntil } from "./support.ts";

const { PAUSED, QUEUED, RUNNING, CANCELLED, FAILED } = pb.TaskStatus;

async function listUsage(server: Server, task: pb.Task) {
  const { records } = await server.client.call(pb.UsageService.method.usageList, {
    taskId: task.id,
  });
  return records.map((record) => record.usage);
}

test("a return value is the result, as text or JSON", async (context) => {
  const server = await Server.start(context);
  await server.startWorker((attempt) => attempt.json());
  assert.equal(await server.client.run('"é\\u0000"'), "é\0");
  assert.equal(await server.client.run({ a: [1] }), '{"a":[1]}');
  assert.equal(await server.client.run("null"), "");
  assert.equal(await server.client.run('"\\ud800"'), "\ufffd");
});

test("an error is retried, and Fatal is not", async (context) => {
  const server = await Server.start(context);
  await server.startWorker(({ input }) => {
    if (input === "unserializable") return 1n;
    throw input === "fatal" ? new Fatal("fatal") : new Error("transient");
  });
  const retry = { maxAttempts: 2, initialBackoff: { nanos: 1_000_000 } };
  for (const [input, expectedAttempts, expectedError] of [
    ["transient", 2, /^Error: transient\n.*worker\.test\.ts/],
    ["fatal", 1, /^Fatal: fatal/],
    ["unserializable", 1, /must return a string or a JSON value/],
  ]) {
    await assert.rejects(server.client.run(input, { retry }), (error) => {
      assert.ok(error instanceof TaskFailed);
      assert.equal(error.task.attempt, expectedAttempts);
      assert.match(error.task.error, expectedError);
      return true;
    });
  }
});

test("a handler that blocks the event loop keeps its lease, and so do later claims", async (context) => {
  const server = await Server.start(context);
  const leaseTtlMs = 2000;
  const blocker = await server.client.create("block");
  const later = await server.client.create("later", { notBefore: new Date(Date.now() + 1500) });
  await server.startWorker(
    ({ input }) => {
      if (input !== "block") return;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2.5 * leaseTtlMs);
    },
    { leaseTtlMs, concurrency: 2 },
  );
  for (const task of [blocker, later]) {
    await server.client.result(task);
    const events = await Array.fromAsync(server.client.history(task));
    assert.ok(!events.some((event) => event.type === pb.EventType.LEASE_LAPSED));
  }
});

test("a cancel aborts the attempt's signal", async (context) => {
  const server = await Server.start(context);
  let reason: unknown;
  await server.startWorker(async ({ signal }) => {
    if (!signal.aborted) await once(signal, "abort");
    reason = signal.reason;
    throw new Error("aborted by a library");
  });
  const task = await server.client.create();
  await server.waitForTask(task, ({ status }) => status === RUNNING);
  await server.client.cancel(task);
  const ended = await server.client.wait(task);
  assert.equal(ended.status, CANCELLED);
  assert.equal(ended.unconfirmed, false);
  assert.ok(reason instanceof Cancelled);
});

test("a parent gathers its children with one slot, and spawns each once", async (context) => {
  const server = await Server.start(context);
  await server.startWorker(async (attempt) => {
    if (attempt.task.spec.parentId) return attempt.input.toUpperCase();
    const children = await Promise.all(["a", "a", "b"].map((input) => attempt.spawn(input)));
    return (await attempt.gather(children)).map((child) => child.result).join("");
  });
  const parent = await server.client.create();
  assert.equal(await server.client.result(parent), "AAB");
  assert.equal((await Array.fromAsync(server.client.tasks({ parentId: parent.id }))).length, 3);
});

test("a task pauses even if its handler catches the error", async (context) => {
  const server = await Server.start(context);
  await server.startWorker(async (attempt) => {
    if (attempt.task.checkpoint) return attempt.task.checkpoint;
    await attempt.checkpoint({ step: 1 });
    try {
      attempt.defer(1);
    } catch {}
    return "not deferred";
  });
  assert.equal(await server.client.run(), '{"step":1}');
});

test("a goal completes by its turn's verdict", async (context) => {
  const server = await Server.start(context);
  await server.startWorker(async (attempt) => {
    await attempt.modelCall({ model: "small" }, (call) =>
      call.used({ inputTokens: 1, outputTokens: 1 }),
    );
    attempt.verdict("complete");
    return "met";
  });
  const goal = await server.client.wait(await server.client.startGoal("win"));
  assert.equal(goal.blockers[0].reason, pb.PauseReason.COMPLETION_REVIEW);
});

test("model calls stop at the limit", async (context) => {
  const server = await Server.start(context);
  let callCount = 0;
  await server.startWorker(async (attempt) => {
    while (true) {
      await attempt.modelCall({ model: "small", maxTokens: 300 }, (call) => {
        callCount += 1;
        call.used({ inputTokens: 200, outputTokens: 100 });
      });
    }
  });
  const task = await server.client.wait(
    await server.client.create("", { limits: { tokens: 1000 } }),
  );
  assert.equal(task.blockers[0].reason, pb.PauseReason.BUDGET_EXHAUSTED);
  assert.equal(callCount, 3);
});

test("a rejected call is free, and one that timed out costs its reservation", async (context) => {
  const server = await Server.start(context);
  await server.startWorker(async (attempt) => {
    const error = Object.assign(new Error(), { status: attempt.json() });
    const call = attempt.modelCall({ model: "small", maxTokens: 300 }, () => Promise.reject(error));
    await assert.rejects(call, error);
  });
  for (const [status, expectedTokens] of [
    [429, 0n],
    [504, 300n],
  ]) {
    const task = await server.client.create(status, { limits: { tokens: 1000 } });
    await server.client.result(task);
    const [usage] = await listUsage(server, task);
    assert.equal(usage.inputTokens, expectedTokens);
  }
});

test("a provider's outage pauses the task and stops claims", async (context) => {
  const server = await Server.start(context);
  const headers = new Headers({ "retry-after": "3600" });
  const [first, second] = await server.client.createMany(["first", "second"]);
  const warnings = [];
  const { worker, serving } = await server.startWorker(
    (attempt) =>
      attempt.modelCall({}, () => {
        throw Object.assign(new Error("rate limited"), { status: 429, headers });
      }),
    { logger: { warn: (message) => warnings.push(message), error() {} } },
  );
  await waitUntil(() => warnings.some((message) => message.includes("claiming nothing")));
  worker.stop();
  await serving;
  const [blocker] = (await server.client.get(first)).blockers;
  assert.equal(blocker.reason, pb.PauseReason.PROVIDER_UNAVAILABLE);
  assert.ok(blocker.until.seconds > Date.now() / 1000 + 3000);
  assert.equal((await server.client.get(second)).attempt, 0);
});

test("a refused connection and ProviderUnavailable are outages", async (context) => {
  const closed = createServer().listen(0, "127.0.0.1");
  await once(closed, "listening");
  const url = `http://127.0.0.1:${closed.address().port}`;
  await closed[Symbol.asyncDispose]();
  for (const handler of [
    (attempt) => attempt.modelCall({}, () => fetch(url)),
    () => Promise.reject(new Error("wrapped", { cause: new ProviderUnavailable("down") })),
  ]) {
    const server = await Server.start(context);
    await server.startWorker(handler);
    const task = await server.client.create();
    const paused = await server.waitForTask(task, ({ status }) => status === PAUSED);
    assert.equal(paused.blockers[0].reason, pb.PauseReason.PROVIDER_UNAVAILABLE);
  }
});

test("a shutdown requeues a task with a checkpoint, and fails one without", async (context) => {
  const server = await Server.start(context);
  const { worker, serving } = await server.startWorker(
    async (attempt) => {
      if (attempt.input) await attempt.checkpoint("saved");
      await attempt.progress("started");
      await attempt.sleep(3_600_000);
    },
    { concurrency: 2 },
  );
  const tasks = [await server.client.create("save"), await server.client.create()];
  for (const task of tasks) await server.waitForTask(task, (current) => current.progressSummary);
  worker.stop();
  await serving;
  assert.equal((await server.client.get(tasks[0])).status, QUEUED);
  assert.equal((await server.client.get(tasks[1])).status, FAILED);
});

test("a result outlasts a server restart", async (context) => {
  const server = await Server.start(context);
  const release = Promise.withResolvers();
  await server.startWorker(() => release.promise);
  const task = await server.client.create();
  await server.waitForTask(task, ({ status }) => status === RUNNING);
  await server.kill();
  release.resolve("done");
  await server.restart();
  assert.equal(await server.client.result(task), "done");
});

test("a worker whose claim is rejected throws the server's error", async (context) => {
  const server = await Server.start(context);
  const worker = new Worker({ address: server.address, token: "invalid" });
  await assert.rejects(worker.handle("default", () => {}).serve(), {
    name: "RpcError",
    reason: "UNAUTHENTICATED",
  });
});

test("a quota pauses a task until it is deleted", async (context) => {
  const server = await Server.start(context);
  const { client } = server;
  await client.setQuota("daily", { period: pb.QuotaPeriod.DAY, calls: 0 });
  await server.startWorker((attempt) =>
    attempt.modelCall({ model: "small" }, (call) => call.used({ inputTokens: 1, outputTokens: 1 })),
  );
  const task = await client.create();
  await server.waitForTask(task, ({ status }) => status === PAUSED);
  assert.deepEqual(await Array.fromAsync(client.quotas(), (quota) => quota.name), ["daily"]);
  await client.deleteQuota("daily");
  await client.result(task);
});
