/** Resolves the server addresses, TLS settings and token from the same sources as the CLI. */

import { readFileSync } from "node:fs";
import { BlockList, isIP } from "node:net";
import { join } from "node:path";
import envPaths from "env-paths";

const DEFAULT_ADDRESS = "127.0.0.1:7420";
/** `tasklease worker` marks the descendants of a command with this hard resource limit. */
const COMMAND_MARKER_LIMIT = 2_000_007_420;

/** PEM-encoded certificates and keys. */
export interface TlsOptions {
  /** The certificate authority to trust instead of the default roots. */
  ca?: string | Uint8Array;
  cert?: string | Uint8Array;
  key?: string | Uint8Array;
}

export interface ConnectionOptions {
  /** `HOST:PORT`, `https://HOST:PORT` or `unix:PATH`, with commas between replicas. */
  address?: string;
  token?: string;
  tls?: TlsOptions;
}

export type TokenSource = { token: string } | { path: string };

/** Contains only plain data, so that it can be sent to another thread. */
export interface Settings {
  addresses: string[];
  tokenSource: TokenSource;
  tls: TlsOptions | undefined;
}

export function resolveSettings(options: ConnectionOptions): Settings {
  const entries = (options.address || process.env.TASKLEASE_ADDR || "").split(",");
  const listed = entries.map((entry) => entry.trim()).filter(Boolean);
  const addresses = listed.length > 0 ? listed : [DEFAULT_ADDRESS];
  const tls = options.tls ?? loadTlsFromEnvironment();
  for (const address of addresses) parseAddress(address, tls);
  return { addresses, tokenSource: resolveTokenSource(options.token, addresses), tls };
}

/** Returns the URL of `address`. That of a Unix socket only supplies the HTTP/2 authority. */
export function parseAddress(address: string, tls: TlsOptions | undefined): URL {
  if (address.startsWith("unix:")) return new URL("http://localhost");
  const scheme = tls ? "https" : "http";
  const url = URL.parse(address.includes("://") ? address : `${scheme}://${address}`);
  // Other errors quote the address.
  if (address.includes("@")) throw new TypeError("an address must not contain credentials");
  if (!url || !/^https?:\/\/|:\d+$/.test(address)) {
    throw new TypeError(
      `the address ${JSON.stringify(address)} must be HOST:PORT, https://HOST:PORT or unix:PATH`,
    );
  }
  if (tls && url.protocol !== "https:") {
    throw new TypeError(`TLS is configured, but the address ${address} is plaintext`);
  }
  return url;
}

export function loadToken(source: TokenSource): string {
  const lines = "path" in source ? readTokenFile(source.path) : source.token.split("\n");
  const token = lines.map((line) => line.trim()).find(Boolean) ?? "";
  if (!/^[ -~]+$/.test(token)) {
    const origin = "path" in source ? ` in ${source.path}` : "";
    throw new Error(`the token${origin} must be non-empty printable ASCII; copy it again`);
  }
  return token;
}

/** Returns the lines of `path` that are not comments. */
function readTokenFile(path: string): string[] {
  try {
    const lines = readFileSync(path, "utf8").split("\n");
    return lines.filter((line) => !line.trimStart().startsWith("#"));
  } catch (cause) {
    const remedy = "start `tasklease serve`, or set TASKLEASE_TOKEN";
    throw new Error(`cannot read a token from ${path}; ${remedy}`, { cause });
  }
}

function loadTlsFromEnvironment(): TlsOptions | undefined {
  const [ca, cert, key] = ["CA_CERT", "CLIENT_CERT", "CLIENT_KEY"].map((name) => {
    const path = process.env[`TASKLEASE_${name}`];
    return path ? readFileSync(path, "utf8") : undefined;
  });
  return ca || cert || key ? { ca, cert, key } : undefined;
}

function resolveTokenSource(explicitToken: string | undefined, addresses: string[]): TokenSource {
  const { env } = process;
  const token = explicitToken || env.TASKLEASE_TOKEN;
  if (token) return { token };
  if (env.TASKLEASE_TOKEN_FILE) return { path: env.TASKLEASE_TOKEN_FILE };
  // The local root token must not be used inside a task or sent to a remote host.
  if (isInsideTask() || !addresses.every(isLocalAddress)) {
    throw new Error("no token; pass `token`, or set TASKLEASE_TOKEN or TASKLEASE_TOKEN_FILE");
  }
  if (env.TASKLEASE_ROOT_TOKEN) return { token: env.TASKLEASE_ROOT_TOKEN };
  const dataDirectory = env.TASKLEASE_DATA_DIR || envPaths("tasklease", { suffix: "" }).data;
  return { path: join(dataDirectory, "root.token") };
}

function isLocalAddress(address: string): boolean {
  const host = parseAddress(address, undefined).hostname.replace(/^\[|\]$/g, "");
  const local = new BlockList();
  local.addSubnet("127.0.0.0", 8);
  local.addAddress("0.0.0.0");
  local.addRange("::", "::1", "ipv6");
  return host === "localhost" || local.check(host, isIP(host) === 6 ? "ipv6" : "ipv4");
}

function isInsideTask(): boolean {
  if (process.env.TASKLEASE_TASK_ID) return true;
  // Node.js has no getrlimit.
  const limits =
    process.platform === "linux"
      ? readFileSync("/proc/self/limits", "utf8")
      : JSON.stringify((process.report.getReport() as { userLimits?: object }).userLimits ?? {});
  return limits.includes(String(COMMAND_MARKER_LIMIT));
}
