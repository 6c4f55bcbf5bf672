/** Reserves and reports the usage of one model call. */

import type { AttemptState } from "./attempt-state.ts";
import { sleep } from "./backoff.ts";
import { RpcError } from "./errors.ts";
import type { Usage } from "./lease-thread/protocol.ts";
import { buildDuration, convertToMicroUsd, generateId } from "./messages.ts";
import { isProviderRejection, markIfOutage } from "./outage.ts";
import * as pb from "./pb.ts";

const RESERVATION_WAIT_MS = 30_000;
const RESERVATION_RETRY_DELAY_MS = 50;
const NO_USAGE: Usage = { costMicroUsd: 0n };

const { usageReserve, usageReport } = pb.UsageService.method;

export interface ModelCallOptions {
  /** Default: the agent's. */
  model?: string;
  provider?: string;
  maxTokens?: number;
  maxCostUsd?: number;
}

export interface TokenCounts {
  /** Includes the two cache counts. */
  inputTokens: number;
  outputTokens: number;
  cacheReadTokens?: number;
  cacheWriteTokens?: number;
  /** Default: computed from the model's price. */
  costUsd?: number;
}

export interface ModelCall {
  /** Records the call's usage. */
  used(counts: TokenCounts): void;
}

export async function runModelCall<T>(
  state: AttemptState,
  { model, provider, maxTokens = 0, maxCostUsd = 0 }: ModelCallOptions,
  callModel: (call: ModelCall) => T | Promise<T>,
): Promise<T> {
  state.signal.throwIfAborted();
  const identity = { callId: generateId(), model, provider };
  const amount = { tokens: BigInt(maxTokens), costMicroUsd: convertToMicroUsd(maxCostUsd) };
  const hasAmount = maxTokens > 0 || maxCostUsd > 0;
  if (state.lease.metered || (state.lease.budget && hasAmount))
    await reserveUsage(state, identity, amount);

  let counts: Usage | undefined;
  const call: ModelCall = {
    used(tokenCounts) {
      counts = convertCounts(tokenCounts);
    },
  };
  try {
    return await callModel(call);
  } catch (error) {
    markIfOutage(error);
    if (isProviderRejection(error)) counts ??= NO_USAGE;
    throw error;
  } finally {
    // The provider may have billed the call, so the reservation is the estimate of its usage.
    counts ??= {
      accuracy: hasAmount ? pb.UsageAccuracy.ESTIMATED : pb.UsageAccuracy.UNKNOWN,
      inputTokens: amount.tokens,
      costMicroUsd: amount.costMicroUsd || undefined,
    };
    await reportUsage(state, { ...identity, ...counts });
  }
}

async function reserveUsage(
  state: AttemptState,
  identity: { callId: string; model: string | undefined },
  amount: { tokens: bigint; costMicroUsd: bigint | undefined },
): Promise<void> {
  // If the reservation fails, zero usage is reported, or the attempt's usage would be unknown.
  const release = { ...identity, ...NO_USAGE };
  state.unreportedUsage.add(release);
  const { callId, model } = identity;
  const wait = buildDuration(RESERVATION_WAIT_MS);
  const request = { leaseToken: state.lease.token, callId, model, amount, wait };
  while (true) {
    try {
      await state.sendRequest(usageReserve, request, { signal: state.signal });
      break;
    } catch (error) {
      if (!(error instanceof RpcError && error.reason === "BUDGET_RESERVED")) throw error;
    }
    await sleep(RESERVATION_RETRY_DELAY_MS, state.signal);
  }
  state.unreportedUsage.delete(release);
}

async function reportUsage(state: AttemptState, usage: Usage): Promise<void> {
  state.unreportedUsage.add(usage);
  try {
    const request = { leaseToken: state.lease.token, usage: [usage] };
    const { stop } = await state.sendRequest(usageReport, request);
    state.unreportedUsage.delete(usage);
    // It does not throw: the handler may still return the completed call's result.
    if (stop) state.requestStop("requested");
  } catch (error) {
    // The server would reject an outcome that includes this usage for the same reason.
    if (error instanceof RpcError) state.unreportedUsage.delete(usage);
    throw error;
  }
}

function convertCounts(counts: TokenCounts): Usage {
  const { inputTokens, outputTokens, cacheReadTokens = 0, cacheWriteTokens = 0, costUsd } = counts;
  const tokenCounts = { inputTokens, outputTokens, cacheReadTokens, cacheWriteTokens };
  for (const [name, amount] of Object.entries({ ...tokenCounts, costUsd: costUsd ?? 0 })) {
    if (!(amount >= 0)) throw new RangeError(`${name} must be at least 0, got ${amount}`);
  }
  const cachedTokens = cacheReadTokens + cacheWriteTokens;
  if (cachedTokens > inputTokens) {
    throw new RangeError(
      `inputTokens (${inputTokens}) must include cacheReadTokens + cacheWriteTokens (${cachedTokens})`,
    );
  }
  return {
    inputTokens: BigInt(inputTokens),
    outputTokens: BigInt(outputTokens),
    cacheReadTokens: BigInt(cacheReadTokens),
    cacheWriteTokens: BigInt(cacheWriteTokens),
    costMicroUsd: convertToMicroUsd(costUsd),
  };
}
