// Polling for 500 jobs at a time, which gives it more jobs a second than LISTEN/NOTIFY does.
import { PgBoss } from "pg-boss";
import { MODE, SERVER as connectionString, measure, pickedUp } from "./workload.mjs";

const boss = new PgBoss({ connectionString, max: 20, useListenNotify: false }).on("error", console.error);
await boss.start();
await boss.createQueue("bench", { notify: false });
const fetching = { batchSize: 500, localConcurrency: 2, burstWhenBatchFull: true, pollingIntervalSeconds: 0.5 };
await boss.work("bench", fetching, async (jobs) => jobs.map((job) => pickedUp(job.data))[0]);

const COUNT = "select count(*)::int n from pgboss.job where name = 'bench' and state = 'completed'";
await measure({
  submit: (tasks) =>
    tasks.length === 1 ? boss.send("bench", tasks[0]) : boss.insert("bench", tasks.map((data) => ({ data }))),
  completed: async () => (await boss.getDb().executeSql(COUNT)).rows[0].n,
  // Submitters would otherwise stand idle between polls.
  ...(MODE === "single" && { depth: 256 }),
});
