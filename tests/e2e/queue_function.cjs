// The container function behind the tests' message queue triggers: node queue_function.cjs FOLDER
//
// It notes each call and its answer in FOLDER/<topic>.calls, and answers "re:" and the message.
// It crashes while FOLDER/down exists. A query steers it, in X-Orders or else as the message:
//
//     gate=NAME    waits until FOLDER/NAME exists, or the same up to its first hyphen
//     status=N     answers with that status
//     failures=N   answers the first N attempts with 500
//     size=N       answers with that many bytes
const { randomUUID } = require("node:crypto");
const { appendFileSync, existsSync } = require("node:fs");
const { createServer } = require("node:http");
const { join } = require("node:path");
const { setTimeout } = require("node:timers/promises");

const folder = process.argv[2];

function crashIfDown() {
  if (existsSync(join(folder, "down"))) process.exit(1);
}

function isOpen(gate) {
  return [gate, gate.split("-")[0]].some((name) => existsSync(join(folder, name)));
}

async function answer(request, message, response) {
  const { method, url: target, headers } = request;
  const ledger = join(folder, `${headers["x-fission-mqtrigger-topic"] ?? "other"}.calls`);
  const call = randomUUID();
  const note = (entry) => appendFileSync(ledger, `${JSON.stringify({ call, ...entry })}\n`);
  note({ method, target, headers, content: message.toString("base64"), time: Date.now() / 1000 });

  const orders = new URLSearchParams(headers["x-orders"] ?? message.toString());
  while (orders.has("gate") && !isOpen(orders.get("gate"))) await setTimeout(20);
  const fails = Number(headers["x-fission-invocation-attempt"]) <= Number(orders.get("failures"));
  const status = fails ? 500 : Number(orders.get("status") ?? 200);
  note({ status });
  response.writeHead(status, { "Content-Type": "text/plain", "X-Answer": "yes" });
  const echo = Buffer.concat([Buffer.from("re:"), message]);
  response.end(orders.has("size") ? Buffer.alloc(Number(orders.get("size")), "x") : echo);
}

crashIfDown();
process.on("SIGTERM", () => process.exit(0));
createServer({ keepAliveTimeout: 0 }, (request, response) => {
  crashIfDown();
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", () => answer(request, Buffer.concat(chunks), response));
}).listen(Number(process.env.PORT), "127.0.0.1");
