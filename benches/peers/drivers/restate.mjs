// Each request returns on acceptance, which gives it more tasks a second than waiting for the result.
import { once } from "node:events";
import http2 from "node:http2";
import * as restate from "@restatedev/restate-sdk";
import { SERVER, measure, pickedUp } from "./workload.mjs";

const [ADMIN, INGRESS] = SERVER.split(" ");
const headers = { "content-type": "application/json", accept: "application/json" };

async function admin(path, body) {
  const response = await fetch(ADMIN + path, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const service = restate.service({ name: "Task", handlers: { run: async (_context, task) => pickedUp(task) } });
const worker = http2.createServer(restate.createEndpointHandler({ services: [service] })).listen(0, "127.0.0.1");
await once(worker, "listening");
await admin("/deployments", { uri: `http://127.0.0.1:${worker.address().port}` });

const session = http2.connect(INGRESS);
const send = (task) =>
  new Promise((resolve, reject) => {
    let text = "";
    session
      .request({ ":method": "POST", ":path": "/Task/run/send", ...headers })
      .setEncoding("utf8")
      .on("error", reject)
      .on("data", (chunk) => (text += chunk))
      .on("end", () => (JSON.parse(text).status === "Accepted" ? resolve() : reject(new Error(text))))
      .end(JSON.stringify(task));
  });

const query =
  "select count(*) n from sys_invocation_status where status = 'completed' and completion_result = 'success'";
await measure({
  submit: ([task]) => send(task),
  completed: async () => (await admin("/query", { query })).rows[0].n,
});
