/**
 * The entry point of the thread that claims tasks, renews their leases and reports their outcomes.
 * A handler that blocks the main thread's event loop therefore loses no lease.
 */

import { parentPort, workerData } from "node:worker_threads";
import { catchRpcError } from "../errors.ts";
import type { MainMessage, ThreadMessage } from "./protocol.ts";
import { WorkerLoop } from "./worker-loop.ts";

function postMessage(message: ThreadMessage): void {
  parentPort?.postMessage(message);
}

const loop = new WorkerLoop(workerData, postMessage);
parentPort?.on("message", (message: MainMessage) => {
  if (message.type === "shutdown") loop.requestShutdown();
  else if (message.type === "progressSaved") loop.markProgressSaved(message.leaseToken);
  else void loop.reportOutcome(message.leaseToken, message.outcome);
});
const error = await catchRpcError(loop.runUntilShutdown());
if (error) {
  postMessage({ type: "rejected", code: error.code, reason: error.reason, message: error.message });
}
// In a thread, this ends only the thread, with its streams and timers.
process.exit();
