// What this runtime does on a link beyond the conformance suite, which test_mux.py runs.
"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const { text: readText } = require("node:stream/consumers");
const { test } = require("node:test");
const frames = require("../runtime/link/frames.cjs");
const { library } = require("../runtime/libraries.cjs");
const { LinkedInstance, waitUntil } = require("./instance.cjs");
const { OK, start, waitForWatchdog } = require("./link-evaluator.cjs");
const { KEY } = require("./link.cjs");

const { ANSWER, CANCEL, IN_TURN, RESET, RETURN } = frames;

test("an answer that breaks the link's rules is reset, and the link lives", async (t) => {
  const { instance, call } = await start(t);
  for (const code of [
    'response.setHeader("Content-Length", 5).end("a")',
    'response.setHeader("Content-Length", "five").end("a")',
    'response.setHeader("Content-Length", ["1", "2"]).end("a")',
    "response.writeHead(101).end()",
    '({ status: 200, headers: { "X-A": "x".repeat(65536) } })',
    '({ status: 200, headers: { "X-A": Array(129).fill("x") } })',
    "response.destroy()",
  ]) {
    assert.equal(await call(code).ending, RESET, code);
  }
  assert.equal(await readText(call('response.setHeader("Content-Length", 1).end("ab")')), "a");
  await waitUntil(() => /shorter than its Content-Length/.test(instance.log));
});

test("no line gets into a head by a way that Node does not check", async (t) => {
  const { call } = await start(t);
  for (const code of [
    'const list = ["a"]; response.setHeader("X-A", list); list.push("\\r\\nX-B: b"); response.end()',
    'response.writeEarlyHints({ link: "</a>; rel=preload", "X-A": "\\r\\nX-B: b" })',
  ]) {
    const { statusCode, headers, interim } = await call(code).opened;
    assert.deepEqual([statusCode, headers["x-b"], interim], [500, undefined, []], code);
  }
});

test("interim answers", async (t) => {
  const { call } = await start(t);
  const hints = 'response.writeEarlyHints({ link: "</a>; rel=preload" })';
  const { interim } = await call(`response.writeContinue(), ${hints}, response.end()`).opened;
  assert.deepEqual(interim, [[103, { link: "</a>; rel=preload" }]]);
});

test("a cancelled call keeps its slot until the function returns", async (t) => {
  const { instance, call } = await start(t);
  const cancelled = call(`new Promise((resolve) => {
    globalThis.finish = resolve;
    request.on("aborted", () => console.log("aborted"));
  })`);
  instance.link.send(CANCEL, cancelled.number);
  await waitUntil(() => /aborted/.test(instance.log));
  assert.equal(await Promise.race([cancelled.ending, call(OK).ending]), ANSWER);
  call(`finish(${OK}), ${OK}`);
  assert.equal(await cancelled.ending, RESET);
});

test("frames behind a call that waits for its turn are not held up", async (t) => {
  const { instance, call } = await start(t);
  await waitForWatchdog(call);
  const first = call("new Promise((resolve) => (globalThis.finish = resolve))", IN_TURN);
  const second = call(OK, IN_TURN);
  instance.link.send(CANCEL, second.number);
  call(`finish(${OK}), ${OK}`);
  assert.deepEqual([await first.ending, await second.ending], [ANSWER, RETURN]);
});

test("the watchdog serves the link while a call blocks outside JavaScript", async (t) => {
  const { call, gate, open } = await start(t);
  await waitForWatchdog(call);
  const wait = `until [ -e ${gate} ] || [ ! -d ${gate.slice(0, -5)} ]; do sleep 0.01; done`;
  const blocking = `require("node:child_process").execSync("${wait}"), ${OK}`;
  const slow = await waitUntil(async () => {
    const [quick, slow, last] = [OK, blocking, OK].map((code) => call(code, IN_TURN));
    assert.deepEqual([await quick.ending, await last.ending], [ANSWER, RETURN]);
    // On a busy machine the first call may have counted as slow.
    return slow.destroyed ? undefined : slow;
  });
  const atOnce = call(OK);
  assert.equal(await call(OK, IN_TURN).ending, RETURN);
  open();
  assert.deepEqual([await slow.ending, await atOnce.ending], [ANSWER, ANSWER]);
});

test("answers keep their order and content when the socket is full", async (t) => {
  const { call } = await start(t);
  await waitForWatchdog(call);
  const letters = [..."abcdefghijklmnopqrstuvwxyz"];
  await Promise.all(
    letters.map(async (letter, index) => {
      const code = `({ status: 200, body: Buffer.alloc(700000, "${letter}") })`;
      const text = await waitUntil(() => readText(call(code, index % 2)).catch(() => undefined));
      assert.ok(text === letter.repeat(700000), letter);
    }),
  );
});

test("`process.exit` loses no answer that is ready", async (t) => {
  const { instance, call } = await start(t);
  await call(OK).ending;
  const exited = once(instance.process, "exit");
  const [before] = [call(OK), call("process.exit(3)")];
  assert.equal(await before.ending, ANSWER);
  assert.deepEqual(await exited, [3, null]);
});

test("a WebSocket needs the key too", async (t) => {
  const instance = await LinkedInstance.start(t);
  await instance.load('module.exports = (ws) => ws.send("hello")');
  const connect = (headers) => new (library("ws"))(`ws://127.0.0.1:${instance.port}`, { headers });
  assert.match(String(await once(connect({}), "error")), /403/);
  assert.equal(String((await once(connect({ "X-Fissile-Key": KEY }), "message"))[0]), "hello");
});

test("a large buffer may be filled anew once its write is done", async (t) => {
  const { call } = await start(t);
  const code = `(async () => {
    const bytes = Buffer.alloc(100_000);
    for (const letter of "abcdef") await new Promise((done) => response.write(bytes.fill(letter), done));
    response.end();
  })()`;
  const expected = [..."abcdef"].map((letter) => letter.repeat(100_000)).join("");
  const texts = await Promise.all(Array.from({ length: 8 }, () => readText(call(code))));
  assert.ok(texts.every((text) => text === expected));
});
