// With its local queue and batched completions. Completing a job deletes its row and stores no result.
import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { SERVER as connectionString, measure, pickedUp, submitted } from "./workload.mjs";

const logger = new Logger(() => (level, message) => level === "error" && console.error(message));
const utils = await makeWorkerUtils({ connectionString, logger, maxPoolSize: 10 });
await utils.migrate();

const batching = { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
await run({
  logger,
  taskList: { task: (task) => void pickedUp(task) },
  parsedCronItems: [],
  noHandleSignals: true,
  preset: { worker: { connectionString, concurrentJobs: 24, maxPoolSize: 25, ...batching } },
});

const countLive = (client) => client.query("select count(*)::int n from graphile_worker._private_jobs");
await measure({
  submit: (tasks) =>
    tasks.length === 1
      ? utils.addJob("task", tasks[0])
      : utils.addJobs(tasks.map((payload) => ({ identifier: "task", payload }))),
  completed: async () => submitted() - (await utils.withPgClient(countLive)).rows[0].n,
});
