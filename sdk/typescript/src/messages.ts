/** Converts JavaScript values and options to protobuf messages. */

import { randomUUIDv7 } from "node:crypto";
import { create, type DescMessage, type MessageInitShape } from "@bufbuild/protobuf";
import {
  type Duration,
  durationFromMs,
  type Timestamp,
  timestampFromDate,
} from "@bufbuild/protobuf/wkt";
import * as pb from "./pb.ts";

/** The fields of a message, all optional. */
export type Fields<Schema extends DescMessage> = Omit<
  Exclude<MessageInitShape<Schema>, { $typeName: string }>,
  "$typeName" | "$unknown"
>;

/** A task, or its id. */
export type TaskOrId = { id: string } | string;

/** An unset field means no limit. */
export interface Limits {
  tokens?: number;
  costUsd?: number;
  /** Only for a goal. */
  turns?: number;
}

/** The fields of `pb.TaskSpec`. */
export interface TaskOptions
  extends Omit<
    Fields<typeof pb.TaskSpecSchema>,
    "input" | "timeout" | "notBefore" | "limits" | "dependsOn"
  > {
  timeoutMs?: number;
  notBefore?: Date;
  /** Short for a `retry` with only this field. */
  maxAttempts?: number;
  limits?: Limits;
  dependsOn?: TaskOrId[];
}

/** The options that an attempt may set on its child. */
export type ChildOptions = Pick<
  TaskOptions,
  "label" | "runId" | "labels" | "timeoutMs" | "tools" | "agentId" | "limits" | "dependsOn"
>;

/** The fields of `pb.TaskFilter`. */
export interface Filter extends Omit<Fields<typeof pb.TaskFilterSchema>, "since" | "until"> {
  since?: Date;
  until?: Date;
}

const LIVE_STATUSES: ReadonlySet<pb.TaskStatus> = new Set([
  pb.TaskStatus.QUEUED,
  pb.TaskStatus.RUNNING,
  pb.TaskStatus.PAUSED,
]);

/** Returns a time-prefixed id, so that the ids of one commit share a page of the server's index. */
export function generateId(): string {
  return randomUUIDv7();
}

/** Returns a string unchanged, undefined and null as an empty string, and other values as JSON. */
export function serializeValue(value: unknown): string {
  if (value === undefined || value === null) return "";
  const text = typeof value === "string" ? value : JSON.stringify(value);
  if (text === undefined) throw new TypeError(`a ${typeof value} has no JSON form`);
  return text;
}

function getTaskId(task: TaskOrId): string {
  return typeof task === "string" ? task : task.id;
}

export function buildTaskRef(task: TaskOrId): { id: string } {
  return { id: getTaskId(task) };
}

export function buildDuration(ms: number | undefined): Duration | undefined {
  return ms === undefined ? undefined : durationFromMs(Math.ceil(ms));
}

export function buildTimestamp(date: Date | undefined): Timestamp | undefined {
  return date && timestampFromDate(date);
}

export function buildTimestampAfter(delayMs: number | undefined): Timestamp | undefined {
  return delayMs === undefined ? undefined : timestampFromDate(new Date(Date.now() + delayMs));
}

/** Returns the longest prefix of `text` that has at most `maxBytes` in UTF-8. */
export function truncateUtf8(text: string, maxBytes: number): string {
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(maxBytes)).read);
}

export function convertToMicroUsd(usd: number | undefined): bigint | undefined {
  return usd === undefined ? undefined : BigInt(Math.round(usd * 1_000_000));
}

export function convertToBigInt(count: number | undefined): bigint | undefined {
  return count === undefined ? undefined : BigInt(count);
}

/** Rejects an unknown field, which protobuf would ignore: a misspelled limit must not be dropped. */
export function buildMessage<Schema extends DescMessage>(schema: Schema, fields: object) {
  for (const name in fields) {
    if (!Object.hasOwn(schema.field, name) && !schema.oneofs.some((o) => o.localName === name)) {
      throw new TypeError(`unknown option ${JSON.stringify(name)} for a ${schema.name}`);
    }
  }
  return create(schema, fields as MessageInitShape<Schema>);
}

export function buildLimits(limits: Limits | undefined): pb.Limits | undefined {
  if (!limits) return undefined;
  const { tokens, costUsd, ...fields } = limits;
  return buildMessage(pb.LimitsSchema, {
    tokens: convertToBigInt(tokens),
    costMicroUsd: convertToMicroUsd(costUsd),
    ...fields,
  });
}

export function buildTaskSpec(input: unknown, options: TaskOptions): pb.TaskSpec {
  const { timeoutMs, notBefore, maxAttempts, limits, dependsOn, ...fields } = options;
  const spec = buildMessage(pb.TaskSpecSchema, fields);
  spec.input = serializeValue(input);
  if (timeoutMs !== undefined) spec.timeout = buildDuration(timeoutMs);
  if (notBefore) spec.notBefore = buildTimestamp(notBefore);
  if (limits) spec.limits = buildLimits(limits);
  if (dependsOn) spec.dependsOn = dependsOn.map(getTaskId);
  if (maxAttempts !== undefined) {
    spec.retry = { ...(spec.retry ?? create(pb.RetryPolicySchema)), maxAttempts };
  }
  return spec;
}

export function buildTaskFilter({ since, until, ...fields }: Filter): pb.TaskFilter {
  if (typeof fields.queues === "string") {
    throw new TypeError(`queues must be an array of names, such as ["default"]`);
  }
  const times = { since: buildTimestamp(since), until: buildTimestamp(until) };
  return buildMessage(pb.TaskFilterSchema, { ...fields, ...times });
}

export function isTerminal(task: pb.Task): boolean {
  return !LIVE_STATUSES.has(task.status);
}

/** Returns the task of `response`. The server always sets it. */
export function getTask(response: { task?: pb.Task } | undefined): pb.Task {
  return response?.task ?? create(pb.TaskSchema);
}
