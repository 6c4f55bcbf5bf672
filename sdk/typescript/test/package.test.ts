/** Installs the packed SDK into an empty project, and runs the examples of its docs. */

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { BINARY_PATH, REPOSITORY_ROOT, Server } from "./support.ts";

const SDK_DIRECTORY = join(import.meta.dirname, "..");

function readExample(heading: string) {
  const docs = readFileSync(join(REPOSITORY_ROOT, "docs/typescript.md"), "utf8");
  return docs.split(`## ${heading}\n`)[1].match(/```ts\n(.*?)```/s)[1];
}

test("the packed SDK type-checks and runs the examples", async (context) => {
  const server = await Server.start(context);
  const options = { cwd: join(server.directory, "project"), env: server.environment };
  const runProgram = async (program, ...args) =>
    (await promisify(execFile)(program, args, options)).stdout;
  mkdirSync(options.cwd);
  writeFileSync(join(options.cwd, "package.json"), "{}");
  writeFileSync(join(options.cwd, "worker.mts"), readExample("A worker"));
  writeFileSync(join(options.cwd, "client.mts"), readExample("A client"));

  // `npm test` has built it, and a second build would replace files that other tests are reading.
  const [{ filename }] = JSON.parse(
    await runProgram("npm", "pack", "--json", "--ignore-scripts", SDK_DIRECTORY),
  );
  await runProgram("npm", "install", "--prefer-offline", "--no-audit", `./${filename}`);
  await runProgram(
    join(SDK_DIRECTORY, "node_modules/.bin/tsc"),
    ...["--noEmit", "--strict", "--module", "nodenext", "--target", "esnext", "--skipLibCheck"],
    ...["worker.mts", "client.mts"],
  );

  const worker = spawn("node", ["worker.mts"], { ...options, stdio: "inherit" });
  context.after(() => worker.kill("SIGKILL"));
  assert.equal((await runProgram(BINARY_PATH, "run", "hello")).trim(), "HELLO");
  assert.match(await runProgram("node", "client.mts"), /^HELLO\n/);
  worker.kill("SIGTERM");
  assert.deepEqual(await once(worker, "exit"), [0, null]);
});
