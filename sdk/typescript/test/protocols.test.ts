/** Stock clients of each protocol, against the API port. */

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { promisify } from "node:util";
import { gzipSync } from "node:zlib";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { Code, createClient } from "@connectrpc/connect";
import * as node from "@connectrpc/connect-node";
import * as web from "@connectrpc/connect-web";
import grpc from "@grpc/grpc-js";
import { pb } from "tasklease";
import { Server } from "./support.ts";

const SERVICE_PATH = "/tasklease.v1.TaskService";
/** Clients compress only a message of at least 1 KiB. */
const INPUT = "é\0\n".repeat(1000);
const OVERSIZED_INPUT = "x".repeat(17 << 20);
const BUF_PATH = join(import.meta.dirname, "../node_modules/.bin/buf");
const gzip = { sendCompression: node.compressionGzip, compressMinBytes: 0 };

const TRANSPORTS = {
  "connect-node": (baseUrl) => node.createConnectTransport({ baseUrl, httpVersion: "2" }),
  "connect-node on HTTP/1.1 with gzip": (baseUrl) =>
    node.createConnectTransport({ baseUrl, httpVersion: "1.1", ...gzip }),
  "connect-node with JSON and gzip": (baseUrl) =>
    node.createConnectTransport({ baseUrl, httpVersion: "2", useBinaryFormat: false, ...gzip }),
  "connect-node on gRPC with gzip": (baseUrl) => node.createGrpcTransport({ baseUrl, ...gzip }),
  "connect-node on gRPC-Web with gzip": (baseUrl) =>
    node.createGrpcWebTransport({ baseUrl, httpVersion: "2", ...gzip }),
  "connect-web": (baseUrl) => web.createConnectTransport({ baseUrl }),
  "connect-web on gRPC-Web": (baseUrl) => web.createGrpcWebTransport({ baseUrl }),
};

function buildHeaders(server: Server) {
  return { authorization: `Bearer ${server.token}` };
}

function postRequest(server: Server, method: string, headers: object, body: Uint8Array | string) {
  return fetch(`${server.url}${SERVICE_PATH}/${method}`, {
    method: "POST",
    headers: { ...buildHeaders(server), ...headers },
    body,
  });
}

function encodeEnvelope(message: Uint8Array) {
  const header = Buffer.alloc(5);
  header.writeUint32BE(message.length, 1);
  return Buffer.concat([header, message]);
}

for (const [name, createTransport] of Object.entries(TRANSPORTS)) {
  test(`${name} creates a task, reads a stream and gets errors`, async (context) => {
    const server = await Server.start(context);
    const client = createClient(pb.TaskService, createTransport(server.url));
    const headers = buildHeaders(server);
    const cursor = await server.client.cursor();

    const { task } = await client.createQueued({ task: { input: INPUT } }, { headers });
    assert.equal(task.spec.input, INPUT);

    const abort = new AbortController();
    const stream = client.watch({ cursor }, { headers, signal: abort.signal });
    for await (const { events } of stream) {
      if (events.length === 0) continue;
      assert.equal(events[0].taskId, task.id);
      break;
    }
    abort.abort();

    await assert.rejects(client.get({ task: { id: task.id } }), { code: Code.Unauthenticated });
    await assert.rejects(client.get({ task: { runId: "absent" } }, { headers }), (error) => {
      assert.equal(error.code, Code.NotFound);
      assert.equal(error.details[0].type, "google.rpc.ErrorInfo");
      return true;
    });
    await assert.rejects(Array.fromAsync(client.watch({ cursor: "invalid" }, { headers })), {
      code: Code.InvalidArgument,
    });
  });

  if (!name.includes("gzip")) continue;
  test(`${name} is limited by the decompressed size`, async (context) => {
    const server = await Server.start(context);
    const client = createClient(pb.TaskService, createTransport(server.url));
    const request = { task: { input: OVERSIZED_INPUT } };
    await assert.rejects(client.createQueued(request, { headers: buildHeaders(server) }), {
      code: Code.InvalidArgument,
      message: /is over (\d+ MiB|the limit of \d+ bytes)/,
    });
  });
}

test("grpc-js with gzip creates a task and reads a stream", async (context) => {
  const server = await Server.start(context);
  const client = new grpc.Client(server.address, grpc.credentials.createInsecure(), {
    "grpc.default_compression_algorithm": grpc.compressionAlgorithms.gzip,
    "grpc.enable_http_proxy": 0,
  });
  context.after(() => client.close());
  const buildArguments = (method, request) => [
    `${SERVICE_PATH}/${method.name}`,
    (message) => Buffer.from(toBinary(method.input, create(method.input, message))),
    (bytes) => fromBinary(method.output, bytes),
    request,
    grpc.Metadata.fromHttp2Headers(buildHeaders(server)),
  ];
  const { createQueued, watch } = pb.TaskService.method;
  const cursor = await server.client.cursor();

  const callUnary = promisify(client.makeUnaryRequest.bind(client));
  const { task } = await callUnary(...buildArguments(createQueued, { task: { input: INPUT } }));
  assert.equal(task.spec.input, INPUT);

  const stream = client.makeServerStreamRequest(...buildArguments(watch, { cursor }));
  const message = await stream.find(({ events }) => events.length > 0);
  assert.equal(message.events[0].taskId, task.id);
  stream.cancel();
});

test("buf curl creates a task and reads a stream, by reflection", async (context) => {
  const server = await Server.start(context);
  const buildArguments = (method, request) => [
    ...["curl", "--http2-prior-knowledge", "--header", `authorization: Bearer ${server.token}`],
    ...["--data", JSON.stringify(request), `${server.url}${SERVICE_PATH}/${method}`],
  ];
  const cursor = await server.client.cursor();

  const request = { task: { input: "hello" } };
  const { stdout } = await promisify(execFile)(BUF_PATH, buildArguments("CreateQueued", request));
  const { id } = JSON.parse(stdout).task;

  const watcher = spawn(BUF_PATH, buildArguments("Watch", { cursor }));
  const exit = once(watcher, "exit");
  let hasEvent = false;
  for await (const line of createInterface(watcher.stdout)) {
    hasEvent = line.includes(`"taskId": "${id}"`);
    if (hasEvent) break;
  }
  assert.ok(hasEvent);
  // The stream ends with the server, and buf with it.
  await server.kill();
  await exit;
});

test("the server ends a call and a stream at the caller's timeout", async (context) => {
  const server = await Server.start(context);
  const claim = create(pb.ClaimRequestSchema, { wait: { seconds: 60n } });
  const headers = { "content-type": "application/grpc-web", "grpc-timeout": "50m" };
  const body = encodeEnvelope(toBinary(pb.ClaimRequestSchema, claim));
  const call = await postRequest(server, "Claim", headers, body);
  assert.equal(call.headers.get("grpc-status"), String(Code.DeadlineExceeded));

  const streamHeaders = { "content-type": "application/connect+json", "connect-timeout-ms": "200" };
  const stream = await postRequest(
    server,
    "Watch",
    streamHeaders,
    encodeEnvelope(Buffer.from("{}")),
  );
  assert.match(await stream.text(), /\{"error":\{"code":"deadline_exceeded"/);
});

test("a request that cannot be read creates no task", async (context) => {
  const server = await Server.start(context);
  const json = JSON.stringify({ task: { input: "hello" } });
  const gzipJson = { "content-type": "application/json", "content-encoding": "gzip" };
  for (const [headers, body, expectedStatus] of [
    [{ "content-type": "application/grpc-web+json" }, encodeEnvelope(Buffer.from(json)), 415],
    [{ "content-type": "application/connect+json" }, encodeEnvelope(Buffer.from(json)), 415],
    [{ ...gzipJson, "content-encoding": "br" }, json, 501],
    [gzipJson, json, 400],
    [gzipJson, gzipSync(json).subarray(0, -4), 400],
  ]) {
    const response = await postRequest(server, "CreateQueued", headers, body);
    assert.equal(response.status, expectedStatus, await response.text());
  }
  assert.deepEqual(await Array.fromAsync(server.client.tasks()), []);
});
