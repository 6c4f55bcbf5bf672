// Completed jobs and their results are kept, as they are by default.
import { Queue, Worker } from "bullmq";
import { MODE, SERVER, measure, pickedUp } from "./workload.mjs";

const connection = { host: "127.0.0.1", port: Number(SERVER) };
const queue = new Queue("bench", { connection });
const concurrency = MODE === "bulk" ? 256 : 64;
await new Worker("bench", async (job) => pickedUp(job.data), { connection, concurrency }).waitUntilReady();

await measure({
  submit: (tasks) =>
    tasks.length === 1 ? queue.add("task", tasks[0]) : queue.addBulk(tasks.map((data) => ({ name: "task", data }))),
  completed: () => queue.getCompletedCount(),
});
