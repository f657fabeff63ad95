// Runs the JSON Lines records of a file through pg-boss, one at a time for each tenant, and prints the seconds from
// the first insert to the last completion.
// Usage: node pgboss.mts FILE BATCH_SIZE WORKER_COUNT, with the database in $DATABASE_URL.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { PgBoss } from "pg-boss";

type TenantRecord = { id: number; tenant: number };

const queue = "tenants";
const insertBatchSize = 5000;
const insertConnections = 2;
const [path, batchSize, workerCount] = [process.argv[2], Number(process.argv[3]), Number(process.argv[4])];

function runConcurrently(count: number, task: () => Promise<void>): Promise<void[]> {
  return Promise.all(Array.from({ length: count }, task));
}

const records: TenantRecord[] = readFileSync(path, "utf8").trimEnd().split("\n").map((line) => JSON.parse(line));
const boss = new PgBoss({ connectionString: process.env.DATABASE_URL, supervise: false, schedule: false });
await boss.start();
await boss.createQueue(queue);
const database = boss.getDb();

const startMillis = performance.now();
let nextIndex = 0;
await runConcurrently(insertConnections, async () => {
  while (nextIndex < records.length) {
    const batch = records.slice(nextIndex, (nextIndex += insertBatchSize));
    await boss.insert(queue, batch.map((data) => ({ data, group: { id: String(data.tenant) } })));
  }
});
// The planner needs statistics, which autovacuum would collect only later. Their time does not count.
const analyzeStartMillis = performance.now();
await database.executeSql("ANALYZE");
const analyzeMillis = performance.now() - analyzeStartMillis;

// work() sleeps for 500 ms or more after a short batch, and a batch is short whenever two of its candidates share a
// group. This loop makes the same calls without that delay.
const handledIds = new Set<number>();
await runConcurrently(workerCount, async () => {
  while (handledIds.size < records.length) {
    const jobs = await boss.fetch<TenantRecord>(queue, { batchSize, groupConcurrency: 1 });
    if (jobs.length === 0) {
      await setTimeout(1);
      continue;
    }
    assert.equal(new Set(jobs.map((job) => job.data.tenant)).size, jobs.length, "a batch has two records of one tenant");
    for (const job of jobs) handledIds.add(job.data.id);
    await boss.complete(queue, jobs.map((job) => job.id));
  }
});
const elapsedMillis = performance.now() - startMillis - analyzeMillis;

const { rows } = await database.executeSql("SELECT count(*)::int AS count FROM pgboss.job WHERE name = $1 AND state = 'completed'", [queue]);
assert.equal(rows[0].count, records.length, "completed jobs");
await boss.stop();
console.log(elapsedMillis / 1000);
