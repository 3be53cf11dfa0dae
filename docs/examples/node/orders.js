// Creates a topic, produces keyed and delayed records, and consumes them in a group.
//
// Usage: node orders.js ADDRESS[,ADDRESS..] TOPIC. It needs only grpc-js, and proto-loader to make the stubs.

/** @import { ProtoGrpcType as Groups } from "./stubs/groups.js" */
/** @import { ProtoGrpcType as Records } from "./stubs/records.js" */
/** @import { ProtoGrpcType as Topics } from "./stubs/topics.js" */
/** @import { AckRequest } from "./stubs/stratalog/v1/AckRequest.js" */
/** @import { Record } from "./stubs/stratalog/v1/Record.js" */

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const TIMEOUT_MS = 30_000;
const TRIES = 100;

const files = ["groups", "records", "topics"].map((name) => `stratalog/v1/${name}.proto`);
// A receipt's tag has 64 bits, which a number cannot hold.
const protos = loadSync(files, { includeDirs: [`${import.meta.dirname}/../../../proto`], longs: String, defaults: true });
const { v1 } = /** @type {Groups & Records & Topics} */ (/** @type {unknown} */ (grpc.loadPackageDefinition(protos))).stratalog;

const [addresses, topic] = process.argv.slice(2);
const nodes = addresses.split(",").map((address) => ({
  groups: new v1.GroupService(address, grpc.credentials.createInsecure()),
  records: new v1.RecordService(address, grpc.credentials.createInsecure()),
  topics: new v1.TopicService(address, grpc.credentials.createInsecure()),
}));
/** @typedef {(typeof nodes)[number]} Node */

const group = `${topic}-kitchen`;
const me = randomUUID();
let failures = 0;
let sequence = 0;
let left = 3;

/**
 * Makes a call that is safe to repeat, at one node after another.
 * @param {(node: Node) => Promise<unknown>} call
 */
async function retry(call) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await call(nodes[failures % nodes.length]);
    } catch (error) {
      // A failure without this trailer is gRPC's own, such as a broken connection.
      const { metadata } = /** @type {grpc.ServiceError} */ (error);
      if (attempt === TRIES || !metadata || metadata.get("stratalog-retry-safe").includes("false")) throw error;
      failures++;
      await sleep(200);
    }
  }
}

/**
 * Retries a call with one answer, and gives each try a deadline.
 * @param {(node: Node, options: grpc.CallOptions, done: grpc.requestCallback<unknown>) => void} call
 */
function unary(call) {
  const deadline = () => ({ deadline: Date.now() + TIMEOUT_MS });
  return retry((node) => new Promise((resolve, reject) => call(node, deadline(), (error, it) => (error ? reject(error) : resolve(it)))));
}

/**
 * @param {Record[]} records
 * @param {number} [delayMs]
 */
function produce(records, delayMs) {
  // Every try has the same producer id and sequence, so the records are stored once.
  const request = { topic, batch: { records }, producerId: me, sequence: ++sequence, delayMs };
  return unary((node, ...rest) => node.records.produce(request, ...rest));
}

/** @param {AckRequest} request */
function ack(request) {
  return unary((node, ...rest) => node.groups.ack(request, ...rest));
}

/** @param {Node} node */
async function consume(node) {
  for await (const reply of node.groups.subscribe({ group, topics: [topic], consumer: me })) {
    for (const delivery of reply.deliveries) {
      for (const record of delivery.batch.records) {
        console.log(`${record.key} ${record.value}`);
        left--;
      }
      await ack({ group, done: [delivery.receipt] });
    }
    if (left <= 0) return await ack({ group, consumer: me, leave: true });
  }
}

/** @type {(key: string, value: string) => Record} */
const order = (key, value) => ({ key: Buffer.from(key), value: Buffer.from(value) });

await unary((node, ...rest) => node.topics.createTopic({ name: topic, partitions: 2, ifNotExists: true }, ...rest));
await produce([order("alice", "two pizzas"), order("bob", "a salad")]);
await produce([order("alice", "coffee, a second later")], 1000);
await retry(consume);
