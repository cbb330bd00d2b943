// What a Node application would write without a library: consume, decode every record, ack.
// node plain_loop.mjs HANDLER ENDPOINT TOKEN SUBSCRIPTION_ID COUNT prints the seconds and CPU seconds taken.
const [handler, endpoint, token, subscription, count] = process.argv.slice(2);
const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };

async function post(route, fields) {
  const body = JSON.stringify({ worker_id: "node", ...fields });
  const reply = await fetch(`${endpoint}/subscriptions/${subscription}/${route}`, { method: "POST", headers, body });
  if (!reply.ok) throw new Error(await reply.text());
  return (await reply.json()).result;
}

const handle = {
  async idle(records) {},
  async parse(records) {
    let sum = 0;
    for (const { headers, content } of records) {
      if (headers["event-type"] === "order.paid") sum += JSON.parse(content.toString()).order;
    }
    return sum;
  },
}[handler];

await fetch(`${endpoint}/subscriptions`, { headers }).then((reply) => reply.json()); // loads the HTTP client
const [started, cpuBefore] = [performance.now(), process.cpuUsage()];
for (let left = Number(count); left > 0; ) {
  const { batch_id, records } = await post("consume", { max_records: 10_000 });
  for (const record of records) record.content = Buffer.from(record.content, "base64");
  await handle(records);
  await post(`batches/${batch_id}/ack`);
  left -= records.length;
}
const cpu = process.cpuUsage(cpuBefore);
console.log((performance.now() - started) / 1e3, (cpu.user + cpu.system) / 1e6);
