/** The TypeScript SDK's driver, as ../README.md specifies. */

import { existsSync } from "node:fs";
import { Worker } from "../../../sdk/typescript/dist/index.js";

const POLL_INTERVAL_MS = 10;

const worker = new Worker({ leaseTtlMs: 1000 * Number(process.env.LEASE_TTL_SECONDS) });
worker.handle("default", async (attempt) => {
  const script = JSON.parse(attempt.input);
  await attempt.modelCall({}, (call) => call.used({ inputTokens: 1, outputTokens: 0 }));
  console.log("started", attempt.task.id);
  try {
    while (!existsSync(script.release_path)) await attempt.sleep(POLL_INTERVAL_MS);
  } catch (error) {
    console.log("stopped", attempt.task.id);
    if (!script.ignore_stop) throw error;
  }
  if (script.question_bytes) await attempt.ask("x".repeat(script.question_bytes));
  return "x".repeat(script.result_bytes);
});
await worker.run();
