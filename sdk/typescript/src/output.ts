/** Buffers the output that a handler writes. The buffers of many attempts share one RPC. */

import { timestampNow } from "@bufbuild/protobuf/wkt";
import { sleep } from "./backoff.ts";
import { Batcher } from "./batcher.ts";
import type { Connection } from "./connection.ts";
import { isRetryable, RpcError } from "./errors.ts";
import { type Fields, serializeValue } from "./messages.ts";
import * as pb from "./pb.ts";

const CHANNELS = {
  text: pb.OutputChannel.TEXT,
  stdout: pb.OutputChannel.STDOUT,
  stderr: pb.OutputChannel.STDERR,
  toolCall: pb.OutputChannel.TOOL_CALL,
  toolResult: pb.OutputChannel.TOOL_RESULT,
  session: pb.OutputChannel.SESSION,
} as const;
/** A code point has at most 4 bytes, so a match is within the server's limit of 64 KiB. */
const RECORD_TEXT_PATTERN = /.{1,16384}/gsu;
const MAX_NAME_CHARS = 128;
const MAX_BUFFERED_BYTES = 4 << 20;
const MAX_CHUNK_BYTES = 512 << 10;
/** Counted for each record beyond its text, to bound the number of tiny records. */
const RECORD_OVERHEAD_BYTES = 1024;
/** A shorter attempt needs no AppendOutput, because its outcome carries its output. */
const FIRST_APPEND_DELAY_MS = 50;
const REFUSAL_RETRY_DELAY_MS = 250;
/** A lease has one worker, so the id need not be unique. */
const WRITER_ID = "worker";

export interface OutputOptions {
  /** Default `text`. */
  channel?: keyof typeof CHANNELS;
  toolName?: string;
  toolCallId?: string;
  isError?: boolean;
}

type OutputRecord = Fields<typeof pb.OutputRecordSchema> & { text: string };
export type OutputChunk = { writerId: string; offset: bigint; records: OutputRecord[] };
type Refusal = Pick<pb.Refusal, "code" | "reason" | "message">;

/** Resolves to a refusal unless the item's chunk is stored. */
export type OutputSender = Batcher<{ leaseToken: string; chunk: OutputChunk }, Refusal | undefined>;

export function createOutputSender(connection: Connection): OutputSender {
  return new Batcher(async (items) => {
    try {
      const response = await connection.sendRequest(pb.OutputService.method.appendOutput, {
        items,
      });
      return response.items.map((item): Refusal | undefined => item.refusal);
    } catch (error) {
      const refusal =
        error instanceof RpcError ? error : { code: 0, reason: "", message: String(error) };
      return items.map(() => refusal);
    }
  });
}

/** The records of one attempt that the server has not acknowledged. */
export class OutputBuffer {
  readonly #leaseToken: string;
  readonly #sender: OutputSender;
  readonly #warnOfLoss: (cause: string) => void;
  #records: OutputRecord[] = [];
  /** The number of acknowledged records, which precede `#records`. */
  #offset = 0;
  #sizeBytes = 0;
  /** Set while records are buffered. It resolves when the next append has been answered. */
  #append: Promise<void> | undefined;
  #isClosed = false;

  constructor(leaseToken: string, sender: OutputSender, warnOfLoss: (cause: string) => void) {
    this.#leaseToken = leaseToken;
    this.#sender = sender;
    this.#warnOfLoss = warnOfLoss;
  }

  /** Resolves at once unless the buffer is full. A closed buffer discards `value`. */
  writeValue(value: unknown, options: OutputOptions): Promise<void> {
    const records = buildRecords(value, options);
    if (this.#isClosed) return Promise.resolve();
    for (const record of records) {
      this.#records.push(record);
      this.#sizeBytes += getSizeBytes(record);
    }
    this.#append ??= this.#appendChunk(this.#offset === 0 ? FIRST_APPEND_DELAY_MS : 0);
    return this.#waitUntilWithin(MAX_BUFFERED_BYTES);
  }

  /** Closes the buffer once every record is stored. */
  async flush(): Promise<void> {
    await this.#waitUntilWithin(0);
    this.#close();
  }

  /** Closes the buffer. The chunk may overlap an append in flight, which the server deduplicates. */
  async takeLastChunk(): Promise<OutputChunk> {
    await this.#waitUntilWithin(MAX_CHUNK_BYTES);
    const chunk = this.#peekChunk();
    this.#close();
    return chunk;
  }

  async #waitUntilWithin(maxBytes: number): Promise<void> {
    while (this.#sizeBytes > maxBytes) await this.#append;
  }

  async #appendChunk(delayMs: number): Promise<void> {
    await (delayMs ? sleep(delayMs) : undefined);
    if (this.#isClosed) return;
    const chunk = this.#peekChunk();
    const refusal = await this.#sender.submit({ leaseToken: this.#leaseToken, chunk });
    if (this.#isClosed) return;
    if (!refusal) {
      this.#records.splice(0, chunk.records.length);
      this.#offset += chunk.records.length;
      for (const record of chunk.records) this.#sizeBytes -= getSizeBytes(record);
    } else if (!isRetryable(refusal)) {
      this.#warnOfLoss(refusal.message);
      this.#close();
    }
    const nextDelayMs = refusal ? REFUSAL_RETRY_DELAY_MS : 0;
    this.#append = this.#records.length > 0 ? this.#appendChunk(nextDelayMs) : undefined;
  }

  #peekChunk(): OutputChunk {
    const records = [];
    let sizeBytes = 0;
    for (const record of this.#records) {
      sizeBytes += getSizeBytes(record);
      if (sizeBytes > MAX_CHUNK_BYTES) break;
      records.push(record);
    }
    return { writerId: WRITER_ID, offset: BigInt(this.#offset), records };
  }

  #close(): void {
    this.#isClosed = true;
    this.#records = [];
    this.#sizeBytes = 0;
  }
}

/** Returns one or more records that have the complete text of `value`. */
function buildRecords(value: unknown, options: OutputOptions): OutputRecord[] {
  const { channel = "text", toolName, toolCallId, isError } = options;
  if (!Object.hasOwn(CHANNELS, channel)) {
    const names = Object.keys(CHANNELS).join(", ");
    throw new RangeError(`channel must be one of ${names}, got ${JSON.stringify(channel)}`);
  }
  const texts = serializeValue(value).match(RECORD_TEXT_PATTERN) ?? [""];
  return texts.map((text) => ({
    channel: CHANNELS[channel],
    text,
    time: timestampNow(),
    toolName: toolName?.slice(0, MAX_NAME_CHARS),
    toolCallId: toolCallId?.slice(0, MAX_NAME_CHARS),
    isError,
  }));
}

function getSizeBytes(record: OutputRecord): number {
  return Buffer.byteLength(record.text) + RECORD_OVERHEAD_BYTES;
}
