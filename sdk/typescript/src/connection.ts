/** Sends RPCs, with retries and failover between replicas. */

import type { SecureClientSessionOptions } from "node:http2";
import { connect } from "node:net";
import {
  type DescMessage,
  type DescMethodServerStreaming,
  type DescMethodUnary,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
} from "@bufbuild/protobuf";
import { StringValueSchema } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError, type Transport } from "@connectrpc/connect";
import { createAsyncIterable } from "@connectrpc/connect/protocol";
import { codeToString } from "@connectrpc/connect/protocol-connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { Backoff } from "./backoff.ts";
import { isConnectError, isIndeterminate, RpcError } from "./errors.ts";
import { loadToken, parseAddress, type Settings } from "./settings.ts";

const CALL_TIMEOUT_MS = 30_000;
/** Pings detect an unresponsive server within twice this interval, even in a long poll. */
const PING_INTERVAL_MS = 10_000;
const PAGE_SIZE = 500;

export interface CallOptions {
  /** Aborting it rejects the call with its reason. The call may still take effect. */
  signal?: AbortSignal;
}

export interface SendOptions extends CallOptions {
  /** Default true. If false, the call is retried only if it never reached the server. */
  idempotent?: boolean;
  /** Overrides the connection's token. */
  token?: string;
  retryTimeoutMs?: number;
  /** Unlike `signal`, it lets a call in flight complete, and only prevents a retry. */
  retrySignal?: AbortSignal;
}

interface Replica {
  address: string;
  sessionManager: Http2SessionManager;
  transport: Transport;
}

/** One try of a call. */
interface Route {
  replica: Replica;
  token: string;
}

export class Connection {
  readonly #settings: Settings;
  readonly #retryTimeoutMs: number;
  readonly #replicas: Replica[];
  readonly #logOutage: (error: RpcError) => void;
  #replicaIndex = 0;
  /** Cached until the server rejects it: a rotated file may reach this process before the server. */
  #token: string | undefined;
  #isOutageLogged = false;
  #isClosed = false;

  constructor(settings: Settings, retryTimeoutMs: number, logOutage = (_: RpcError) => {}) {
    this.#settings = settings;
    this.#retryTimeoutMs = retryTimeoutMs;
    this.#replicas = settings.addresses.map((address) => createReplica(address, settings));
    this.#logOutage = logOutage;
  }

  close(): void {
    this.#isClosed = true;
    for (const replica of this.#replicas) replica.sessionManager.abort();
  }

  async sendRequest<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    options: SendOptions = {},
  ): Promise<MessageShape<O>> {
    const backoff = new Backoff(options.retryTimeoutMs ?? this.#retryTimeoutMs);
    const { wait } = request as { wait?: { seconds?: bigint } };
    const timeoutMs = CALL_TIMEOUT_MS + 1000 * Number(wait?.seconds ?? 0);
    while (true) {
      const route = this.#selectRoute(options);
      try {
        const headers = buildHeaders(route);
        const { transport } = route.replica;
        const response = await transport.unary(method, options.signal, timeoutMs, headers, request);
        this.#isOutageLogged = false;
        return response.message;
      } catch (error) {
        await this.#prepareRetry(route, error, backoff, options);
      }
    }
  }

  /** Yields the stream's messages. After a failure it reconnects from the last cursor. */
  async *openStream<I extends DescMessage, O extends DescMessage>(
    method: DescMethodServerStreaming<I, O>,
    request: MessageInitShape<I>,
    options: SendOptions = {},
  ): AsyncGenerator<MessageShape<O>> {
    let backoff = new Backoff(this.#retryTimeoutMs);
    const position: { cursor?: unknown } = {};
    while (true) {
      const route = this.#selectRoute(options);
      const closer = new AbortController();
      const signal = AbortSignal.any([closer.signal, ...(options.signal ? [options.signal] : [])]);
      try {
        const input = createAsyncIterable([{ ...request, ...position }]);
        const { transport } = route.replica;
        const response = await transport.stream(method, signal, 0, buildHeaders(route), input);
        for await (const message of response.message) {
          backoff = new Backoff(this.#retryTimeoutMs);
          if ("cursor" in message) position.cursor = message.cursor;
          yield message;
        }
        return;
      } catch (error) {
        await this.#prepareRetry(route, error, backoff, options);
      } finally {
        closer.abort();
      }
    }
  }

  /** Yields every page of a list RPC. */
  async *listPages<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    options: SendOptions = {},
  ): AsyncGenerator<MessageShape<O>> {
    let pageToken: unknown = "pageToken" in request ? request.pageToken : "";
    do {
      const pageRequest = { pageSize: PAGE_SIZE, ...request, pageToken };
      const page = await this.sendRequest(method, pageRequest, options);
      yield page;
      pageToken = "nextPageToken" in page && page.nextPageToken;
    } while (pageToken);
  }

  #selectRoute({ token, signal }: SendOptions): Route {
    signal?.throwIfAborted();
    const replica = this.#replicas[this.#replicaIndex];
    if (this.#isClosed || !replica) throw new Error("the connection is closed");
    this.#token ??= loadToken(this.#settings.tokenSource);
    return { replica, token: token ?? this.#token };
  }

  /** Returns when the call should be sent again, and otherwise throws its final error. */
  async #prepareRetry(
    route: Route,
    cause: unknown,
    backoff: Backoff,
    options: SendOptions,
  ): Promise<void> {
    options.signal?.throwIfAborted();
    const failure = ConnectError.from(cause);
    // Connect reports a request that it cannot encode as INTERNAL, which would be retried.
    if (failure.rawMessage.startsWith("serialize binary")) throw new TypeError(failure.rawMessage);
    if (failure.code === Code.Unauthenticated && options.token === undefined) {
      this.#token = loadToken(this.#settings.tokenSource);
      if (this.#token !== route.token) return;
    }
    const error = toRpcError(failure, route.replica.address);
    const mayHaveTakenEffect = isIndeterminate(error.code);
    if (mayHaveTakenEffect) {
      this.#replicaIndex = (this.#replicas.indexOf(route.replica) + 1) % this.#replicas.length;
    }
    const hadNoEffect = error.reason === "OVERLOADED" || isConnectError(failure);
    if (!hadNoEffect && !(mayHaveTakenEffect && options.idempotent !== false)) throw error;
    if (!this.#isOutageLogged && !this.#isClosed) this.#logOutage(error);
    this.#isOutageLogged = true;
    if (!(await backoff.waitForRetry(options.retrySignal ?? options.signal))) throw error;
  }
}

function createReplica(address: string, { tls }: Settings): Replica {
  const baseUrl = parseAddress(address, tls).origin;
  const sessionOptions = address.startsWith("unix:")
    ? { createConnection: () => connect(address.replace(/^unix:(\/\/)?/, "")) }
    : (tls as SecureClientSessionOptions | undefined);
  const pingOptions = { pingIntervalMs: PING_INTERVAL_MS, pingTimeoutMs: PING_INTERVAL_MS };
  const sessionManager = new Http2SessionManager(baseUrl, pingOptions, sessionOptions);
  const transport = createGrpcTransport({ baseUrl, sessionManager, acceptCompression: [] });
  return { address, sessionManager, transport };
}

function buildHeaders({ token }: Route): Record<string, string> {
  return { authorization: `Bearer ${token}` };
}

function toRpcError(failure: ConnectError, address: string): RpcError {
  for (const detail of failure.details) {
    if ("type" in detail && detail.type === "google.rpc.ErrorInfo") {
      // The reason is ErrorInfo's first field, as the value is StringValue's.
      const reason = fromBinary(StringValueSchema, detail.value).value;
      return new RpcError(failure.code, reason, failure.rawMessage);
    }
  }
  // Connect reports a reset connection as ABORTED, which the server sends only with a reason.
  const code = failure.code === Code.Aborted ? Code.Unavailable : failure.code;
  const message = isIndeterminate(code)
    ? `no answer from tasklease at ${address}; check that the server is running (${failure.rawMessage})`
    : failure.rawMessage;
  return new RpcError(code, codeToString(code).toUpperCase(), message);
}
