// Stands in for a Worker's `k2` binding under `wrangler dev`, and writes to a local K2.
// `k2tui serve --stand-in FOLDER` wrote this file, and writes it again on each start.
import { WorkerEntrypoint } from "cloudflare:workers";
import { Buffer } from "node:buffer";

const INVALID_REQUEST = 10204;
const TOO_LARGE = 10206;
const UNKNOWN_OUTCOME = 10212;
const MAX_BATCH_BYTES = 5_000_000;

function failure(code, message) {
  return { success: false, error: { code, message, retryable: false } };
}

function base64(content) {
  if (ArrayBuffer.isView(content)) {
    return Buffer.from(content.buffer, content.byteOffset, content.byteLength).toString("base64");
  }
  if (content instanceof ArrayBuffer) {
    return Buffer.from(content).toString("base64");
  }
  throw new TypeError("a record's content must be bytes, as from TextEncoder.encode");
}

function encode(records) {
  const buffers = records.filter((record) => record.content instanceof ArrayBuffer);
  const encoded = records.map((record) => ({ ...record, content: base64(record.content) }));
  if (buffers.length > 0 && buffers.length < records.length) {
    throw new TypeError("a batch must not mix ArrayBuffer and Uint8Array content");
  }
  return JSON.stringify({ records: encoded });
}

// A binding's limit counts the records' own bytes, and not their base64.
function batchBytes(records) {
  let total = 0;
  for (const { content, headers } of records) {
    const headerText = Object.entries(headers ?? {}).flat().join("");
    total += content.byteLength + Buffer.byteLength(headerText);
  }
  return total;
}

export default class K2Binding extends WorkerEntrypoint {
  // Like the real binding's, it resolves to {success, error} and does not throw.
  async send(records) {
    const stream = this.ctx.props?.stream;
    if (!stream) {
      return failure(INVALID_REQUEST, 'Name the stream in the service binding: "props": {"stream": "NAME"}');
    }
    let body;
    try {
      body = encode(records);
    } catch (error) {
      return failure(INVALID_REQUEST, `Invalid request: ${error.message}`);
    }
    if (batchBytes(records) > MAX_BATCH_BYTES) {
      return failure(TOO_LARGE, "The records are over 5,000,000 bytes");
    }
    try {
      const url = `${this.env.K2_URL}/bindings/${encodeURIComponent(stream)}/send`;
      const reply = await fetch(url, { method: "POST", headers: { "Content-Type": "application/json" }, body });
      return await reply.json();
    } catch (error) {
      return failure(UNKNOWN_OUTCOME, `No reply from k2tui serve at ${this.env.K2_URL}: ${error.message}`);
    }
  }

  fetch() {
    return new Response("This Worker stands in for K2 bindings. Reach it through a service binding.", { status: 404 });
  }
}
