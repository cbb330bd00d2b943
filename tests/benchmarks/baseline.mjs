// A replay by k2kit's method, though not its code: one worker takes 1,000 records, prints each, and acks.
// node baseline.mjs ENDPOINT TOKEN SINCE_MS GREP
import { isUtf8 } from "node:buffer";

const [endpoint, token, sinceMs, grep] = process.argv.slice(2);
const options = { headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" } };

async function post(url, body) {
  const response = await fetch(url, { ...options, method: "POST", body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return (await response.json()).result;
}

async function print(record) {
  if (record.timestamp_ms < Number(sinceMs)) return;
  const bytes = Buffer.from(record.content, "base64");
  const encoding = isUtf8(bytes) ? "utf8" : "base64";
  const content = bytes.toString(encoding);
  if (grep && !(encoding === "utf8" && content.includes(grep))) return;
  const line = JSON.stringify({ timestamp_ms: record.timestamp_ms, headers: record.headers ?? {}, content, encoding });
  if (!process.stdout.write(`${line}\n`)) await new Promise((resume) => process.stdout.once("drain", resume));
}

const created = await post(`${endpoint}/subscriptions`, { name: "baseline", start_at: { type: "earliest" } });
const subscription = `${endpoint}/subscriptions/${created.id}`;
const worker = { worker_id: "baseline" };
let batch;
while ((batch = await post(`${subscription}/consume`, { ...worker, max_records: 1000 })).batch_id) {
  for (const record of batch.records) await print(record);
  await post(`${subscription}/batches/${batch.batch_id}/ack`, worker);
}
await fetch(subscription, { ...options, method: "DELETE" });
