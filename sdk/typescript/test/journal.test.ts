/** Output, steps, messages, answers and dependencies. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { pb } from "tasklease";
import { Server } from "./support.ts";

const QUICK_RETRY = { maxAttempts: 2, initialBackoff: { nanos: 1_000_000 } };

test("a follower sees each record once, across a server restart", async (context) => {
  const server = await Server.start(context);
  const restarted = Promise.withResolvers();
  // Longer than the buffer, with surrogate pairs at the boundaries of records.
  const longText = `a${"😀".repeat(1_200_000)}`;
  await server.startWorker(async (attempt) => {
    await attempt.writeOutput({ city: "Oslo" }, { channel: "toolCall", toolName: "weather" });
    await restarted.promise;
    await attempt.writeOutput(longText);
    await attempt.writeOutput("end");
  });
  const task = await server.client.create();
  const records = server.client.followOutput(task);
  const { value: first } = await records.next();
  assert.partialDeepStrictEqual(first, {
    channel: pb.OutputChannel.TOOL_CALL,
    text: '{"city":"Oslo"}',
    toolName: "weather",
    attempt: 1,
  });
  await server.kill();
  restarted.resolve();
  await server.restart();

  const readText = async (iterator) => (await Array.fromAsync(iterator, (r) => r.text)).join("");
  assert.ok((await readText(records)) === `${longText}end`);
  const stored = server.client.readOutput(task, { cursor: first.cursor });
  assert.ok((await readText(stored)) === `${longText}end`);
});

test("a step runs once, and acknowledges the message that it received", async (context) => {
  const server = await Server.start(context);
  let runCount = 0;
  const task = await server.client.create("", { retry: QUICK_RETRY });
  await server.client.send(task, "hello", { messageId: "once" });
  await server.client.send(task, "hello", { messageId: "once" });
  await server.startWorker(async (attempt) => {
    const texts = await attempt.step("read", async () => {
      runCount += 1;
      return (await attempt.receive()).map((message) => message.text);
    });
    if (attempt.task.attempt === 1) throw new Error("crash");
    return { texts, unreadCount: (await attempt.receive()).length };
  });
  assert.equal(await server.client.result(task), '{"texts":["hello"],"unreadCount":0}');
  assert.equal(runCount, 1);
  assert.deepEqual(await Array.fromAsync(server.client.steps(task), (step) => step.name), ["read"]);
});

test("a task pauses until a message of its topic, or a timeout", async (context) => {
  const server = await Server.start(context);
  await server.startWorker(async (attempt) => {
    const message = await attempt.waitForMessage({ topic: "go", ...attempt.json() });
    return message?.text ?? "timed out";
  });
  assert.equal(await server.client.run({ timeoutMs: 50 }), "timed out");

  const task = await server.client.wait(await server.client.create({}));
  assert.equal(task.blockers[0].reason, pb.PauseReason.MESSAGE);
  await server.client.send(task, "ignored", { topic: "other" });
  await server.client.send(task, { ready: true }, { topic: "go" });
  assert.equal(await server.client.result(task), '{"ready":true}');
});

test("each question gets its own answer, and an approval its decision", async (context) => {
  const server = await Server.start(context);
  const { client } = server;
  await server.startWorker(async (attempt) => [
    await attempt.ask("Name?"),
    await attempt.ask("Region?"),
    await attempt.askApproval("Deploy?"),
  ]);
  const task = await client.create();
  for (const question of ["Name?", "Region?"]) {
    assert.equal((await client.wait(task)).blockers[0].message, question);
    await client.resume(task, question.toLowerCase());
  }
  await client.wait(task);
  const { gates } = await client.call(pb.SopService.method.sopPending, {});
  const denial = { gateId: gates[0].id, decision: pb.Decision.DENY };
  await client.call(pb.SopService.method.sopDecide, denial);
  assert.equal(await client.result(task), '["name?","region?",false]');
});

test("a shutdown requeues a task with a step, even if its handler never returns", async (context) => {
  const server = await Server.start(context);
  const saved = Promise.withResolvers();
  const { worker, serving } = await server.startWorker(async (attempt) => {
    saved.resolve(await attempt.step("first", () => {}));
    await new Promise(() => {});
  });
  const task = await server.client.create();
  await saved.promise;
  worker.stop();
  await serving;
  assert.equal((await server.client.get(task)).status, pb.TaskStatus.QUEUED);
});

test("a dependent gets complete results, also after retryMany", async (context) => {
  const server = await Server.start(context);
  const { client } = server;
  await server.startWorker(async (attempt) => {
    if (attempt.input === "b" && attempt.task.attempt === 1) throw new Error("flaky");
    if (attempt.input) return attempt.input.repeat(700_000);
    return (await attempt.dependencyResults()).map((result) => `${result[0]}${result.length}`);
  });
  const dependsOn = await client.createMany(["a", "b"]);
  await client.wait(dependsOn[1]);
  assert.equal((await client.retryMany({ error: "flaky" })).retried, 1n);
  assert.equal(await client.run("", { dependsOn }), '["a700000","b700000"]');
});

test("usage is summarized by owner", async (context) => {
  const server = await Server.start(context);
  await server.startWorker((attempt) =>
    attempt.modelCall({ model: "small" }, (call) => call.used({ inputTokens: 3, outputTokens: 1 })),
  );
  for (const ownerKey of ["ann", "bob"]) await server.client.run("", { ownerKey });
  const { total, groups } = await server.client.summarizeUsage({ groupBy: pb.UsageGrouping.OWNER });
  assert.equal(total.costMicroUsd, 10n);
  assert.deepEqual(groups.map((group) => group.key).sort(), ["ann", "bob"]);
});
