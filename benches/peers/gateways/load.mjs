// Sends streamed model calls, and prints their metrics as JSON. It fails on any incomplete reply.
//
// Stdin has {url, body, callerHeaders, seconds}. Each item of callerHeaders is one caller, which
// makes calls in sequence for that many seconds, and at least one call.
import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { finished } from "node:stream/promises";

const { url, body, callerHeaders, seconds } = await json(process.stdin);
const bodyBytes = Buffer.from(JSON.stringify(body));
const firstByteLatencies = [];

async function makeCall(headers) {
  const sendTime = performance.now();
  const call = request(url, { method: "POST", headers: { "content-type": "application/json", ...headers } });
  const [response] = await once(call.end(bodyBytes), "response");
  let text = "";
  response.setEncoding("utf8").on("data", (chunk) => {
    if (text === "") firstByteLatencies.push(performance.now() - sendTime);
    text += chunk;
  });
  await finished(response);
  if (response.statusCode !== 200 || !text.includes("finished")) {
    throw new Error(`incomplete reply from ${url}, with status ${response.statusCode}: ${text}`);
  }
}

const startTime = performance.now();
const getElapsedSeconds = () => (performance.now() - startTime) / 1000;
await Promise.all(
  callerHeaders.map(async (headers) => {
    do await makeCall(headers);
    while (getElapsedSeconds() < seconds);
  }),
);
const elapsedSeconds = getElapsedSeconds();
firstByteLatencies.sort((left, right) => left - right);
console.log(
  JSON.stringify({
    call_count: firstByteLatencies.length,
    seconds: elapsedSeconds,
    first_byte_ms: firstByteLatencies[Math.floor(firstByteLatencies.length / 2)],
  }),
);
