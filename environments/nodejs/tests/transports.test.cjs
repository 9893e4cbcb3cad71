// What Node's own request and response do, which must not depend on how a call came.
"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const querystring = require("node:querystring");
const { text: readText } = require("node:stream/consumers");
const { test } = require("node:test");
const { parseQuery } = require("../runtime/query.cjs");
const { evaluator, testBoth, waitUntil } = require("./instance.cjs");

const returning = (expression) => `(async () => ({ status: 200, body: [${expression}] }))()`;

testBoth("the request and the response are Node's", async (t, Instance) => {
  const { evaluate } = await evaluator(t, Instance);
  const headers = { "X-Twice": ["a", "b"], "Set-Cookie": "c=1", Constructor: "d" };
  for (const [expression, expected] of [
    ['request instanceof require("node:http").IncomingMessage', true],
    ['response instanceof require("node:http").ServerResponse', true],
    ["request.res === context.response && request.res.req === request", true],
    ["request.connection === request.res.socket", true],
    ["request.ip + request.socket.address().address", "127.0.0.1127.0.0.1"],
    ["request.httpVersion", "1.1"],
    ['request.get("X-Twice")', "a, b"],
    ['request.get("Twice")', null],
    ['request.get("Set-Cookie")', ["c=1"]],
    ["request.headers.constructor", "d"],
    ['request.headersDistinct["x-twice"]', ["a", "b"]],
    ['request.rawHeaders.filter((name) => name === "X-Twice").length', 2],
    ['(request.headers.added = "1", request.socket, request.get("Added"))', "1"],
    ["new Proxy(request, {}).headers.constructor", "d"],
    ['await require("node:stream/consumers").text(request)', ""],
  ]) {
    const { text } = await evaluate(returning(expression), { headers });
    assert.equal(text, JSON.stringify([expected]), expression);
  }
  const again = 'request.readableEnded, await require("node:stream/consumers").text(request)';
  const parsed = { body: "a", headers: { "Content-Type": "text/plain" } };
  assert.equal((await evaluate(returning(again), parsed)).text, '[false,"a"]');
});

testBoth("a method that Node does not know is refused", async (t, Instance) => {
  const { evaluate } = await evaluator(t, Instance);
  assert.equal((await evaluate("({ status: 200 })", { method: "BREW" })).status, 400);
});

testBoth("the ways to write an answer", async (t, Instance) => {
  const { instance, target, evaluate } = await evaluator(t, Instance);
  const utf8 = Buffer.from("é").toString("latin1");
  for (const [code, body, header] of [
    ['response.writeHead(200, ["X-A", "1"]).end("6869", "hex")', "hi", "1"],
    ['response.setHeader("Transfer-Encoding", "chunked").end("hi")', "hi"],
    ["response.flushHeaders(), response.end(new Uint8Array([104]))", "h"],
    ['response.setHeader("X-A", "é").end("hi")', "hi", utf8],
    ['response.setHeader("X-A", "é").write("hi"), response.end()', "hi", "é"],
    ['({ status: 200, body: "hi", headers: { "X-A": "é" } })', "hi", utf8],
    ['({ status: 200, body: Buffer.from("hi"), headers: { "X-A": "é" } })', "hi", "é"],
    ['({ status: 200, body: "hi", headers: new Headers({ "X-A": "1" }) })', "hi", "1"],
    ['({ status: 200, body: "é".repeat(300000) })', "é".repeat(300000)],
    ['response.setTimeout(1, () => response.end("late"))', "late"],
    ['({ status: 200, headers: { "X-A": "a\\r\\nX-B: b" } })', "Internal server error"],
    ['({ status: 200, headers: { "X-A": ["a", "\\n"] } })', "Internal server error"],
    ['({ status: 200, headers: { "X-B: b\\r\\nX-A": "a" } })', "Internal server error"],
  ]) {
    const { text, headers } = await evaluate(code);
    assert.ok(text === body, code);
    assert.equal(headers["x-a"], header, code);
  }
  const named = await instance.open(target('response.writeHead(200, "Fine").end()'));
  assert.equal(named.resume().statusMessage, "Fine");
});

testBoth("a large body's ETag follows its content", async (t, Instance) => {
  const { evaluate } = await evaluator(t, Instance);
  const tag = async (change = "") => {
    const code = `globalThis.kept ??= Buffer.alloc(4096); ${change}; ({ status: 200, body: kept })`;
    return (await evaluate(code)).headers.etag;
  };
  const tags = [await tag(), await tag(), await tag(), await tag("kept[9] = 1")];
  assert.equal(new Set(tags.slice(0, 3)).size, 1);
  assert.notEqual(tags[3], tags[0]);
});

testBoth("the events at the end of an answer", async (t, Instance) => {
  const { instance, evaluate } = await evaluator(t, Instance);
  await evaluate(`for (const name of ["finish", "close"]) response.on(name, () => console.log(name));
    response.end("a")`);
  await waitUntil(() => instance.log === "finish\nclose\n");
  await evaluate(`request.on("close", () => console.log("ended", request.res.writableEnded));
    ({ status: 200 })`);
  await waitUntil(() => instance.log.endsWith("ended true\n"));
});

testBoth("a writer is held back, and goes on at `drain`", async (t, Instance) => {
  const { instance, target } = await evaluator(t, Instance);
  const code = `(async () => {
    let waits = 0;
    for (let count = 0; count < 4; count++) {
      if (response.write(Buffer.alloc(1 << 20, "x"))) continue;
      await require("node:events").once(response, "drain");
      waits += !response.writableNeedDrain;
    }
    response.end(String(waits > 0));
  })()`;
  const text = await readText(await instance.open(target(code)));
  assert.deepEqual([text.length, text.slice(-4)], [(4 << 20) + 4, "true"]);
});

testBoth("one call's async context does not reach the next", async (t, Instance) => {
  const { evaluate } = await evaluator(t, Instance);
  await evaluate(`globalThis.storage = new (require("node:async_hooks").AsyncLocalStorage)();
    storage.run("first", () => setTimeout(() => response.end(), 1))`);
  assert.equal((await evaluate(returning("storage.getStore()"))).text, "[null]");
});

testBoth("a function sees its client leave", async (t, Instance) => {
  const { instance, target } = await evaluator(t, Instance);
  const response = await instance.open(
    target(`response.on("close", () => console.log("closed", response.writableFinished));
      request.on("error", (error) => console.log(error.code, request.aborted));
      response.write("a")`),
  );
  await once(response, "data");
  (instance.link?.socket ?? response).destroy();
  await waitUntil(() => /closed false/.test(instance.log) && /ECONNRESET true/.test(instance.log));
});

test("a query is parsed as Node parses it", () => {
  const plain = ["", "a=1", "a=1&b=", "a=1&", "a=b=c", "__proto__=1", "0=a&é=ü"];
  for (const text of [...plain, "a", "=a", "a&b=1", "&a=1", "a=1&a=2", "a=b+c", "a=%C3%A9"]) {
    assert.deepEqual(parseQuery(text), querystring.parse(text), text);
  }
});
