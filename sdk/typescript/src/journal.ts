/** What outlasts an attempt: its task's steps, messages and answers. */

import { AsyncLocalStorage } from "node:async_hooks";
import type { AttemptState } from "./attempt-state.ts";
import {
  buildDuration,
  buildTimestampAfter,
  type Fields,
  generateId,
  serializeValue,
  truncateUtf8,
} from "./messages.ts";
import * as pb from "./pb.ts";

/** The server truncates a longer question. */
const MAX_QUESTION_BYTES = 16 << 10;
const MAX_POLL_TIMEOUT_MS = 30_000;

const { listSteps, saveStep } = pb.StepService.method;
/** The innermost running step. Saving it acknowledges the messages that it received. */
const currentStep = new AsyncLocalStorage<string>();

export async function runStep<T>(
  state: AttemptState,
  name: string,
  work: () => T | Promise<T>,
): Promise<T> {
  if (!name) throw new RangeError("a step's name must not be empty");
  state.signal.throwIfAborted();
  const { token } = state.lease;
  const [saved] = (await state.sendRequest(listSteps, { name }, { token })).steps;
  if (saved) return JSON.parse(saved.result);
  const result = JSON.stringify(await currentStep.run(name, work)) ?? "null";
  const { step } = await state.sendRequest(saveStep, { leaseToken: token, name, result });
  state.markProgressSaved();
  return JSON.parse(step?.result ?? result);
}

/** Pauses the task if `question` has no stored answer. */
export async function getAnswer(
  state: AttemptState,
  reason: pb.PauseReason,
  question: string,
): Promise<pb.SavedStep> {
  const message = serializeValue(question).toWellFormed();
  const isApproval = reason === pb.PauseReason.APPROVAL;
  const name = isApproval ? message : truncateUtf8(message, MAX_QUESTION_BYTES);
  const options = { token: state.lease.token, signal: state.signal };
  for await (const { steps } of state.connection.listPages(listSteps, { answers: true }, options)) {
    const answer = steps.find(
      (step) => step.name === name && Boolean(step.decision) === isApproval,
    );
    if (answer) return answer;
  }
  return state.throwPaused({ reason, message });
}

export async function receiveMessages(
  state: AttemptState,
  topic: string | undefined,
  waitMs: number,
): Promise<pb.TaskMessage[]> {
  const deadline = performance.now() + waitMs;
  while (true) {
    const pollMs = Math.min(Math.max(deadline - performance.now(), 0), MAX_POLL_TIMEOUT_MS);
    const { messages } = await sendReceiveRequest(state, { topic, wait: buildDuration(pollMs) });
    if (messages.length > 0 || performance.now() >= deadline) return messages;
  }
}

export async function receiveOrPause(
  state: AttemptState,
  topic: string | undefined,
  timeoutMs: number | undefined,
): Promise<pb.TaskMessage | undefined> {
  const request = { topic, maxMessages: 1, willPause: true };
  const { messages, timedOut } = await sendReceiveRequest(state, request);
  if (messages.length > 0 || timedOut) return messages[0];
  const until = buildTimestampAfter(timeoutMs);
  return state.throwPaused({ reason: pb.PauseReason.MESSAGE, topic, until });
}

function sendReceiveRequest(
  state: AttemptState,
  fields: Fields<typeof pb.ReceiveMessagesRequestSchema>,
): Promise<pb.ReceiveMessagesResponse> {
  const leaseToken = state.lease.token;
  const request = { ...fields, leaseToken, requestId: generateId(), step: currentStep.getStore() };
  const { signal } = state;
  return state.sendRequest(pb.MessageService.method.receiveMessages, request, { signal });
}
