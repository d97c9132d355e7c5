// Uses the server at the given port as an application on ioredis does.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const Redis = require("ioredis");

async function dataTypes(client) {
  const binary = Buffer.from([0, 255, 13, 10]);
  await client.set("binary", binary, "EX", 100);
  assert.deepEqual(await client.getBuffer("binary"), binary);
  await client.hset("user", { name: "Ada" });
  assert.deepEqual(await client.hgetall("user"), { name: "Ada" });
  const keys = await client.scanStream({ count: 1 }).toArray();
  assert.deepEqual([...new Set(keys.flat())].sort(), ["binary", "user"]);
}

async function transactionAndScript(client) {
  const [counted, refused] = await client.multi().incr("n").lpop("n").exec();
  assert.deepEqual(counted, [null, 1]);
  assert.match(refused[0].message, /^WRONGTYPE/);
  client.defineCommand("double", {
    numberOfKeys: 1,
    lua: "return redis.call('INCRBY', KEYS[1], redis.call('GET', KEYS[1]))",
  });
  assert.equal(await client.double("n"), 2);
  assert.equal(await client.double("n"), 4);
}

async function queue(client, worker) {
  const job = worker.blpop("jobs", 60);
  await client.rpush("jobs", "resize");
  assert.deepEqual(await job, ["jobs", "resize"]);
}

async function subscriptionSurvivesReconnecting(client, subscriber) {
  const id = await subscriber.client("ID");
  await subscriber.subscribe("news");
  const reconnected = once(subscriber, "ready");
  assert.equal(await client.client("KILL", "ID", id), 1);
  await reconnected;
  await subscriber.ping();
  const message = once(subscriber, "message");
  assert.equal(await client.publish("news", "hello"), 1);
  assert.deepEqual(await message, ["news", "hello"]);
}

async function main(port) {
  for (const protocol of [2, 3]) {
    const client = new Redis({ host: "127.0.0.1", port, db: 1, protocol });
    const other = client.duplicate();
    await client.flushdb();
    await dataTypes(client);
    await transactionAndScript(client);
    await queue(client, other);
    await subscriptionSurvivesReconnecting(client, other);
    await Promise.all([client.quit(), other.quit()]);
  }
}

main(Number(process.argv[2]));
