// A scripted model that streams Messages and Chat Completions replies.
//
// Usage: model.mjs PORT [HELD_STREAM_COUNT]. With a count, no reply is completed until that many
// streams are open, and each then sends its remaining events 100 ms apart.
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";

const [port, heldStreamCount = 0] = process.argv.slice(2).map(Number);
const INPUT_TOKENS = 1000;
const HELD_EVENT_INTERVAL_MS = 100;
const words = [...Array(19).fill("word "), "finished"];

const messagesEvents = [
  {
    type: "message_start",
    message: {
      id: "msg_1",
      type: "message",
      role: "assistant",
      model: "claude-sonnet-4-5",
      content: [],
      usage: { input_tokens: INPUT_TOKENS, output_tokens: 1 },
    },
  },
  { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
  ...words.map((text) => ({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text } })),
  { type: "content_block_stop", index: 0 },
  { type: "message_delta", delta: { stop_reason: "end_turn" }, usage: { output_tokens: words.length } },
  { type: "message_stop" },
].map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);

const chunkFields = { id: "chatcmpl-1", object: "chat.completion.chunk", created: 1, model: "gpt-4.1" };
const chatUsage = {
  prompt_tokens: INPUT_TOKENS,
  completion_tokens: words.length,
  total_tokens: INPUT_TOKENS + words.length,
};
const chatEvents = [
  ...words.map((content) => ({ choices: [{ index: 0, delta: { content }, finish_reason: null }] })),
  { choices: [{ index: 0, delta: {}, finish_reason: "stop" }] },
  { choices: [], usage: chatUsage },
]
  .map((chunk) => JSON.stringify({ ...chunkFields, ...chunk }))
  .concat("[DONE]")
  .map((data) => `data: ${data}\n\n`);

const allStreamsOpen = Promise.withResolvers();
let streamCount = 0;

async function streamReply(request, response) {
  const [firstEvent, ...laterEvents] = request.url.includes("/messages") ? messagesEvents : chatEvents;
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.write(firstEvent);
  streamCount += 1;
  if (streamCount === heldStreamCount) allStreamsOpen.resolve();
  for (const event of laterEvents) {
    if (heldStreamCount > 0) await Promise.all([allStreamsOpen.promise, setTimeout(HELD_EVENT_INTERVAL_MS)]);
    response.write(event);
  }
  response.end();
}

const server = createServer({ keepAliveTimeout: 600_000 }, (request, response) => {
  request.resume().on("end", () => streamReply(request, response));
});
server.listen({ host: "127.0.0.1", port, backlog: 4096 });
