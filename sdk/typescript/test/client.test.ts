import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { Client, Code, pb } from "tasklease";
import { Server } from "./support.ts";

test("concurrent creates succeed or are rejected independently", async (context) => {
  const { client } = await Server.start(context);
  const inputs = Array.from({ length: 1200 }, (_, index) => String(index));
  const rejected = assert.rejects(client.create("", { timeoutMs: -1000 }), {
    code: Code.InvalidArgument,
    reason: "INVALID_FIELD",
  });
  const tasks = await Promise.all(inputs.map((input) => client.create(input)));
  await rejected;
  assert.deepEqual(
    tasks.map((task) => task.spec.input),
    inputs,
  );
  assert.equal((await Array.fromAsync(client.tasks())).length, inputs.length);
});

test("createMany splits large inputs, and is idempotent with a run id", async (context) => {
  const { client } = await Server.start(context);
  const inputs = Array(20).fill("x".repeat(1_000_000));
  const ids = await client.createMany(inputs, { runId: "large" });
  assert.equal(new Set(ids).size, inputs.length);
  assert.deepEqual(await client.createMany(inputs, { runId: "large" }), ids);
});

test("an unknown option or a value of the wrong type is rejected at once", async (context) => {
  const { client } = await Server.start(context);
  await assert.rejects(client.create("", { limits: { cost: 2 } }), /unknown option "cost"/);
  await assert.rejects(client.create("", { max_attempts: 2 }), /unknown option "max_attempts"/);
  await assert.rejects(client.create("", { priority: "high" }), TypeError);
});

test("a watch has no gap across a restart", async (context) => {
  const server = await Server.start(context);
  const { client } = server;
  const events = client.watch({ cursor: await client.cursor(), types: [pb.EventType.CREATED] });
  const first = await client.create();
  assert.equal((await events.next()).value.taskId, first.id);
  await server.restart();
  const second = await client.create();
  assert.equal((await events.next()).value.taskId, second.id);
  await events.return();
});

test("a signal aborts a wait and a stream, with its reason", async (context) => {
  const { client } = await Server.start(context);
  const task = await client.create();
  const timeout = { name: "TimeoutError" };
  await assert.rejects(client.result(task, { signal: AbortSignal.timeout(20) }), timeout);
  await assert.rejects(client.watch({ signal: AbortSignal.timeout(20) }).next(), timeout);
  assert.equal((await client.wait(task, { timeoutMs: 20 })).status, pb.TaskStatus.QUEUED);
});

test("a delivery is acknowledged", async (context) => {
  const server = await Server.start(context);
  const { client } = server;
  await server.startWorker(() => "done");
  const task = await client.create("", { ownerKey: "ann" });
  for await (const delivery of client.deliveries("ann")) {
    assert.equal(delivery.task.result, "done");
    await client.acknowledge(delivery);
    break;
  }
  assert.equal((await client.get(task)).deliveryStatus, pb.DeliveryStatus.DELIVERED);
});

test("a task is paused, resumed, cancelled and retried", async (context) => {
  const { client } = await Server.start(context);
  const task = await client.create();
  assert.equal((await client.pause(task)).status, pb.TaskStatus.PAUSED);
  assert.equal((await client.resume(task)).status, pb.TaskStatus.QUEUED);
  assert.equal((await client.cancel(task, { reason: "obsolete" })).cancelReason, "obsolete");
  await assert.rejects(client.result(task), /is CANCELLED: obsolete/);
  assert.equal((await client.retry(task)).status, pb.TaskStatus.QUEUED);
});

test("a call fails over to a Unix socket, even if it is not idempotent", async (context) => {
  const server = await Server.start(context, (server) => {
    server.address = `unix:${join(server.directory, "api.sock")}`;
  });
  const address = `unix:${join(server.directory, "absent.sock")},${server.address}`;
  using client = new Client({ address, token: server.token });
  const { task } = await client.call(pb.TaskService.method.createQueued, { task: { input: "a" } });
  assert.equal(task.spec.input, "a");
});

test("an unreachable server is named in the error", async (context) => {
  const server = await Server.start(context);
  await server.kill();
  using client = new Client({ address: server.address, token: server.token, retryForMs: 0 });
  await assert.rejects(client.create(), {
    code: Code.Unavailable,
    message: new RegExp(`no answer from tasklease at ${server.address}`),
  });
});

test("a client connects over TLS", async (context) => {
  const directory = (await Server.start(context)).directory;
  const [cert, key] = [join(directory, "cert.pem"), join(directory, "key.pem")];
  await promisify(execFile)("openssl", [
    ...["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"],
    ...[
      "-subj",
      "/CN=test",
      "-addext",
      "subjectAltName=IP:127.0.0.1",
      "-out",
      cert,
      "-keyout",
      key,
    ],
  ]);
  const server = await Server.start(context, (server) => {
    server.flags = ["--tls-cert", cert, "--tls-key", key];
  });
  const tls = { ca: readFileSync(cert) };
  using client = new Client({ address: server.address, token: server.token, tls });
  assert.equal((await client.create("secure")).spec.input, "secure");
});

test("a token file is reloaded when its token is rejected", async (context) => {
  const server = await Server.start(context);
  const path = join(server.directory, "rotated.token");
  context.after(() => delete process.env.TASKLEASE_TOKEN_FILE);
  process.env.TASKLEASE_TOKEN_FILE = path;
  using client = new Client({ address: server.address });
  writeFileSync(path, "invalid");
  await assert.rejects(client.create(), { reason: "UNAUTHENTICATED" });
  writeFileSync(path, `\ufeff# rotated\r\n\r\n${server.token}\r\n`);
  assert.equal((await client.create()).status, pb.TaskStatus.QUEUED);
});

test("the local root token is not used for a remote host or inside a task", (context) => {
  assert.throws(() => new Client({ address: "example.com:7420" }), /no token/);
  context.after(() => delete process.env.TASKLEASE_TASK_ID);
  process.env.TASKLEASE_TASK_ID = "task";
  assert.throws(() => new Client(), /no token/);
});

test("a queue's backlog limit rejects a create", async (context) => {
  const { client } = await Server.start(context);
  await client.setQueue("default", { maxQueuedPerOwner: 1, rate: { count: 1, periodMs: 1000 } });
  await client.create();
  await assert.rejects(client.create(), { reason: "QUEUE_FULL" });
});
