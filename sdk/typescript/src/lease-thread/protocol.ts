/** The messages between a worker's main thread and its lease thread. */

import type { Fields } from "../messages.ts";
import * as pb from "../pb.ts";
import type { Settings } from "../settings.ts";

export interface ThreadOptions {
  settings: Settings;
  queues: string[];
  workerId: string;
  concurrency: number;
  leaseTtlMs: number;
  drainMs: number;
}

export const STOP_MESSAGES = {
  requested: "the task was cancelled, timed out or exhausted its budget",
  leaseLost: "the lease was lost",
  shutdown: "the worker shut down",
} as const;

/** The Finalize of an attempt that the worker stopped in order to shut down. */
export const INTERRUPTION = {
  status: pb.TaskStatus.FAILED,
  error: STOP_MESSAGES.shutdown,
  interrupted: true,
};

export type StopReason = keyof typeof STOP_MESSAGES;

export type Usage = Fields<typeof pb.UsageSchema>;

/** How an attempt ended. Without `finalize` and `pause`, only its usage is reported. */
export interface Outcome {
  finalize?: Fields<typeof pb.FinalizeRequestSchema>;
  pause?: Fields<typeof pb.PauseRequestSchema>;
  /** The usage that the server has not acknowledged. */
  usage: Usage[];
}

export type MainMessage =
  | { type: "progressSaved"; leaseToken: string }
  | { type: "outcome"; leaseToken: string; outcome: Outcome }
  | { type: "shutdown" };

export type ThreadMessage =
  | { type: "leases"; leases: pb.Lease[] }
  | { type: "stop"; leaseTokens: string[]; reason: StopReason }
  | { type: "warning"; message: string }
  | { type: "rejected"; code: number; reason: string; message: string };
