// Functions called as `f(ws, clients)`.
"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const { test } = require("node:test");
const { library } = require("../runtime/libraries.cjs");
const { Instance, waitUntil } = require("./instance.cjs");

const { WebSocket } = library("ws");
const COUNT = 'module.exports = (ws, clients) => ws.on("message", () => ws.send(clients.size))';

function dial(t, instance, options) {
  const ws = new WebSocket(`ws://127.0.0.1:${instance.port}/any/path`, options);
  t.after(() => ws.terminate());
  return ws;
}

async function connect(t, instance, options) {
  const ws = dial(t, instance, options);
  await once(ws, "open");
  return ws;
}

async function ask(ws, message = "") {
  ws.send(message);
  return String((await once(ws, "message"))[0]);
}

test("the chat example passes a message to every client", async (t) => {
  const instance = await Instance.start(t);
  await instance.load(null, { filepath: require.resolve("../../../examples/nodejs/chat.js") });
  const [first, second] = [await connect(t, instance), await connect(t, instance)];
  const heard = once(second, "message");
  assert.equal(await ask(first, "héllo"), "héllo");
  assert.deepEqual(await heard, [Buffer.from("héllo"), false]);
  assert.equal((await instance.request()).status, 426);
});

test("functions of a shared runtime have their own clients", async (t) => {
  const instance = await Instance.start(t, { FISSILE_SHARED: "1" });
  const to = (uid) => ({ headers: { "X-Fission-Function-Uid": uid } });
  for (const uid of ["a", "b"]) await instance.load(COUNT, { uid });
  const sockets = [];
  for (const uid of ["a", "a", "b"]) sockets.push(await connect(t, instance, to(uid)));
  assert.deepEqual(await Promise.all(sockets.map((ws) => ask(ws))), ["2", "2", "1"]);
  await assert.rejects(connect(t, instance, to("c")), /503/);
});

test("a failure closes the socket with 1011, and is logged", async (t) => {
  const instance = await Instance.start(t);
  await instance.load("module.exports = async (ws, clients) => null.x");
  assert.equal((await once(dial(t, instance), "close"))[0], 1011);
  await waitUntil(() => /TypeError[^]*hello\.js:1/.test(instance.log));
});

test("a client is pinged, and dropped only when it stops answering", async (t) => {
  const instance = await Instance.start(t);
  await instance.load(COUNT, { env: { TIMEOUT: "500" } });
  const clients = await waitUntil(async () => {
    const lively = await connect(t, instance);
    // If this process is held up for a whole interval, that one is rightly dropped too.
    const dropped = once(lively, "close").then(() => false);
    const silent = await connect(t, instance, { autoPong: false });
    assert.equal((await once(silent, "close"))[0], 1006);
    return Promise.race([dropped, once(lively, "ping").then(() => ask(lively))]);
  });
  assert.equal(clients, "1");
});

test("SIGTERM closes sockets with 1001, and does not wait for a deaf client", async (t) => {
  const instance = await Instance.start(t);
  await instance.load(COUNT);
  const closed = once(await connect(t, instance), "close");
  (await connect(t, instance)).pause();
  const exited = once(instance.process, "exit");
  instance.process.kill("SIGTERM");
  assert.equal((await closed)[0], 1001);
  assert.deepEqual(await exited, [0, null]);
});

test("another upgrade is an ordinary request, and a bad handshake gets 400", async (t) => {
  const instance = await Instance.start(t);
  await instance.load("module.exports = ({ request }) => ({ status: 200, body: request.body })");
  const offer = (Upgrade) => ({ Connection: "Upgrade", Upgrade, "Content-Type": "text/plain" });
  for (const body of ["short", "x".repeat(500_000)]) {
    assert.ok((await instance.request("/", { body, headers: offer("h2c") })).text === body);
  }
  assert.equal((await instance.request("/", { headers: offer("websocket") })).status, 400);
});
