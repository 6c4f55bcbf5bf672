/** The official MCP client, against `/mcp` and its Tasks extension. */

import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { pb } from "tasklease";
import { Server } from "./support.ts";

const POLL = { pollIntervalMs: 10 };

async function connectHost(context: TestContext, server: Server, token: string, options = {}) {
  const host = new Client({ name: "test", version: "1" }, options);
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  await host.connect(
    new StreamableHTTPClientTransport(new URL("/mcp", server.url), { requestInit }),
  );
  context.after(() => host.close());
  return host;
}

async function connectWithTasks(context: TestContext, server: Server, token = server.token) {
  const tasks = new TasksClientExtension();
  const options = { extensions: [tasks], versionNegotiation: { mode: "auto" } };
  await connectHost(context, server, token, options);
  return tasks;
}

async function spawnTask(tasks: TasksClientExtension, input: string) {
  const outcome = await tasks.callTool({ name: "spawn_task", arguments: { input } });
  assert.equal(outcome.kind, "task");
  return outcome.task.taskId;
}

function parseReply(result) {
  return JSON.parse(result.content[0].text);
}

test("a handle gives its result after a server restart", async (context) => {
  const server = await Server.start(context);
  const taskId = await spawnTask(await connectWithTasks(context, server), "hello");

  await server.restart();
  const tasks = await connectWithTasks(context, server);
  assert.equal((await tasks.get(taskId)).status, "working");
  await server.startWorker((attempt) => attempt.input.toUpperCase());

  const ended = await tasks.waitFor(taskId, POLL);
  assert.equal(ended.status, "completed");
  assert.equal(parseReply(ended.result).result, "HELLO");
});

test("a handle's end is final, even if its task is retried", async (context) => {
  const server = await Server.start(context);
  const tasks = await connectWithTasks(context, server);
  const taskId = await spawnTask(tasks, "hello");
  await server.startWorker((attempt) => {
    if (attempt.task.attempt === 1) throw new Error("first failure");
  });
  const failure = (await tasks.waitFor(taskId, POLL)).result;
  assert.equal(failure.isError, true);
  assert.match(parseReply(failure).error, /first failure/);

  await server.client.retry(taskId);
  await server.client.result(taskId);
  const { result } = await tasks.get(taskId);
  assert.equal(result.isError, true);
  assert.equal(parseReply(result).status, "failed");
});

test("a goal has a handle, which the host can cancel", async (context) => {
  const server = await Server.start(context);
  const tasks = await connectWithTasks(context, server);
  const { task } = await tasks.callTool({ name: "start_goal", arguments: { objective: "win" } });
  assert.equal((await server.client.get(task.taskId)).kind, pb.TaskKind.GOAL);

  await tasks.cancel(task.taskId);
  assert.equal((await tasks.waitFor(task.taskId, POLL)).status, "cancelled");
});

test("every call counts as a model's", async (context) => {
  const server = await Server.start(context);
  const tasks = await connectWithTasks(context, server);
  const spawned = await server.client.get(await spawnTask(tasks, "hello"));
  assert.equal(spawned.requester.byModel, true);
  assert.equal(spawned.spec.ownerKey, "mcp");

  const other = await server.client.create("secret");
  await assert.rejects(tasks.get(other.id), { code: -32602 });
  await assert.rejects(tasks.cancel(other.id), { code: -32602 });
});

test("a host without the extension gets the task's id", async (context) => {
  const server = await Server.start(context);
  const host = await connectHost(context, server, server.token);
  const reply = parseReply(await host.callTool({ name: "spawn_task", arguments: { input: "hi" } }));
  assert.equal((await server.client.get(reply.task_id)).spec.input, "hi");
});

test("a lease token gets its attempt's tools, and no handle", async (context) => {
  const server = await Server.start(context);
  const { lease } = await server.client.call(pb.TaskService.method.createRunning, { task: {} });
  const tasks = await connectWithTasks(context, server, lease.token);
  await tasks.client.callTool({ name: "report_progress", arguments: { summary: "half" } });
  assert.equal((await server.client.get(lease.task)).progressSummary, "half");

  const result = await tasks.client.callTool({ name: "spawn_task", arguments: { input: "child" } });
  assert.equal((await server.client.get(parseReply(result).task_id)).spec.parentId, lease.task.id);
});

test("a request needs a valid token, and no browser's origin", async (context) => {
  const server = await Server.start(context);
  for (const [headers, expectedStatus] of [
    [{}, 401],
    [{ authorization: "Bearer invalid" }, 401],
    [{ authorization: `Bearer ${server.token}`, origin: "https://example.com" }, 403],
  ]) {
    const response = await fetch(`${server.url}/mcp`, { method: "POST", headers, body: "{}" });
    assert.equal(response.status, expectedStatus);
  }
});
