/** Joins concurrent requests into batches. */

export const MAX_BATCH_ITEMS = 1000;
/** A character takes at most three bytes, so this is well below the server's request size limit. */
const MAX_BATCH_CHARS = 2 << 20;
/** A second batch lets the server run it while the first one commits. */
const MAX_BATCHES_IN_FLIGHT = 2;

/** Counts the characters of every string in `value`. */
function countChars(value: unknown): number {
  if (typeof value === "string") return value.length;
  if (typeof value !== "object" || value === null) return 0;
  let charCount = 0;
  for (const key in value) charCount += countChars(value[key as keyof typeof value]);
  return charCount;
}

/** Removes and returns the first items of `queue` that fit in one request. */
export function takeBatch<T>(queue: T[]): T[] {
  let charCount = 0;
  const end = queue.findIndex((item, index) => {
    charCount += countChars(item);
    return index === MAX_BATCH_ITEMS || (index > 0 && charCount > MAX_BATCH_CHARS);
  });
  return queue.splice(0, end === -1 ? queue.length : end);
}

/** Sends what was submitted in one turn of the event loop, or during earlier batches, together. */
export class Batcher<Request, Reply> {
  readonly #sendBatch: (requests: Request[]) => Promise<Reply[]>;
  readonly #requests: Request[] = [];
  readonly #replies: PromiseWithResolvers<Reply | undefined>[] = [];
  #senderCount = 0;
  #isSenderStarting = false;

  /** `sendBatch` resolves to the replies in the order of `requests`. */
  constructor(sendBatch: (requests: Request[]) => Promise<Reply[]>) {
    this.#sendBatch = sendBatch;
  }

  /** Resolves to undefined if the batch had no reply for `request`. */
  submit(request: Request): Promise<Reply | undefined> {
    const reply = Promise.withResolvers<Reply | undefined>();
    this.#requests.push(request);
    this.#replies.push(reply);
    if (!this.#isSenderStarting && this.#senderCount < MAX_BATCHES_IN_FLIGHT) {
      this.#isSenderStarting = true;
      setImmediate(() => this.#sendQueuedRequests());
    }
    return reply.promise;
  }

  async #sendQueuedRequests(): Promise<void> {
    this.#isSenderStarting = false;
    this.#senderCount += 1;
    while (this.#requests.length > 0) {
      const requests = takeBatch(this.#requests);
      const pendingReplies = this.#replies.splice(0, requests.length);
      try {
        const replies = await this.#sendBatch(requests);
        for (const [index, pending] of pendingReplies.entries()) pending.resolve(replies[index]);
      } catch (error) {
        for (const pending of pendingReplies) pending.reject(error);
      }
    }
    this.#senderCount -= 1;
  }
}
