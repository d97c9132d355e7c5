// Writes numbered keys through ioredis for ever, and prints each number once it reads back.
// Usage: failover.cjs sentinel|cluster PORT...

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const Redis = require("ioredis");

async function store(client, number) {
  try {
    await client.set(`ioredis:${number}`, number);
    assert.equal(await client.get(`ioredis:${number}`), String(number));
    return true;
  } catch (error) {
    console.log("error:", error.message);
    return false;
  }
}

async function main(mode, ...ports) {
  const nodes = ports.map((port) => ({ host: "127.0.0.1", port: Number(port) }));
  const client =
    mode === "cluster" ? new Redis.Cluster(nodes) : new Redis({ sentinels: nodes, name: "main" });
  client.on("error", (error) => console.log("error:", error.message));
  for (let number = 1; ; number++) {
    while (!(await store(client, number))) await sleep(100);
    console.log(String(number));
    await sleep(2);
  }
}

main(...process.argv.slice(2));
