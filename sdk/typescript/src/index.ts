/** A client and a worker for tasklease. */

export { Code } from "@connectrpc/connect";
export { Attempt } from "./attempt.ts";
export type { Logger } from "./attempt-state.ts";
export {
  Client,
  type ClientOptions,
  type GoalOptions,
  type QueueSettings,
  type QuotaOptions,
  type UsageQuery,
} from "./client.ts";
export type { CallOptions } from "./connection.ts";
export { Cancelled, Fatal, Paused, ProviderUnavailable, RpcError, TaskFailed } from "./errors.ts";
export type { ChildOptions, Filter, Limits, TaskOptions, TaskOrId } from "./messages.ts";
export type { ModelCall, ModelCallOptions, TokenCounts } from "./model-call.ts";
export type { OutputOptions } from "./output.ts";
export * as pb from "./pb.ts";
export type { ConnectionOptions, TlsOptions } from "./settings.ts";
export { type Handler, Worker, type WorkerOptions } from "./worker.ts";
