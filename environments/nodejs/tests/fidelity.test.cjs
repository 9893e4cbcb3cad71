// What the client sent reaches the function as it was meant, and an error stays with its request.
"use strict";

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { gzipSync } = require("node:zlib");
const { evaluator, LinkedInstance, testBoth, waitUntil } = require("./instance.cjs");

const FORM = "application/x-www-form-urlencoded";

testBoth("the bytes and the text of a body", async (t, Instance) => {
  const { evaluate } = await evaluator(t, Instance);
  const code = 'response.json([request.rawBody.toString("hex"), request.body])';
  for (const [type, body, parsed, more] of [
    ["application/json", '{ "é" : 1.0 }', { é: 1 }],
    ["application/json", gzipSync("[2]"), [2], { "Content-Encoding": "gzip" }],
    ["application/json", "[1]", [1], { "Transfer-Encoding": "chunked" }],
    ["application/json; charset=utf-16le", Buffer.from('"日"', "utf16le"), "日"],
    ["application/xml", "<é/>", null],
    ["text/plain; charset=windows-1252", Buffer.from([0x80]), "€"],
    [FORM, "a=%E6%97%A5+é", { a: "日 é" }],
    [`${FORM}; charset=ISO-8859-1`, "%E9=a+%FC%2B", { é: "a ü+" }],
    [`${FORM}; charset=Shift_JIS`, "a=%93%FA", { a: "日" }],
    ["text/plain", undefined, null],
  ]) {
    const { text } = await evaluate(code, { body, headers: { "Content-Type": type, ...more } });
    assert.deepEqual(JSON.parse(text), [Buffer.from(body ?? "").toString("hex"), parsed], type);
  }
});

testBoth("the client's scheme, host, address and prefix, also in Express", async (t, Instance) => {
  const instance = await Instance.start(t);
  await instance.load(`const express = require("express");
    const told = (q) => [q.protocol, q.secure, q.hostname, q.ip, q.baseUrl, q.get("X-Fission-Params-Name")];
    const verify = (q, _, bytes) => (q.signed = String(bytes));
    const app = express()
      .use("/raw", express.raw({ type: "*/*" }))
      .use(express.json({ verify }), express.urlencoded({ extended: true }))
      .use((q, s) => s.json(q.method === "GET" ? told(q) : [q.signed, q.body]));
    module.exports = (context) => {
      if (context.request.path === "/own") return { status: 200, body: told(context.request) };
      return app(context.request, context.response), {};
    };`);
  const ask = async (target, options) => JSON.parse((await instance.request(target, options)).text);
  const headers = {
    Host: "shop.test",
    "X-Forwarded-For": "10.6.6.6, 203.0.113.9, 10.0.0.1",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Prefix": "/caf%C3%A9",
    "X-Fission-Params-Name": Buffer.from("日é").toString("latin1"),
  };
  for (const target of ["/own", "/express"]) {
    const client = ["https", true, "shop.test", "203.0.113.9", "/caf%C3%A9", "日é"];
    assert.deepEqual(await ask(target, { headers }), client, target);
    const bare = { headers: { Host: "a" } };
    assert.deepEqual(await ask(target, bare), ["http", false, "a", "127.0.0.1", "", null], target);
  }
  const sending = (type, body) => ({ body, headers: { "Content-Type": type } });
  assert.deepEqual(await ask("/", sending("application/json", "[ 1 ]")), ["[ 1 ]", [1]]);
  assert.deepEqual(await ask("/", sending(FORM, "a[b]=é")), [null, { a: { b: "é" } }]);
  assert.deepEqual((await ask("/raw", sending("application/json", "1")))[1].data, [0x31]);
});

const STRAYS = [
  "setTimeout(() => null.x, 1)",
  "(async () => { await null; setTimeout(() => setImmediate(() => null.x), 1) })()",
  'require("fs").stat("/", () => null.x)',
  'require("timers/promises").setTimeout(1).then(() => null.x)',
  'request.on("data", () => null.x)',
  'request.resume().on("end", () => null.x)',
];

testBoth("a stray error fails its own request, and no other", async (t, Instance) => {
  for (const exported of ["({ request, response }, callback)", "(request, response)"]) {
    const instance = await Instance.start(t);
    await instance.load(`module.exports = ${exported} => {
      response.statusCode = 200;
      eval(request.headers.code);
    }`);
    const call = (code) => instance.request("/", { body: "a", headers: { code } });
    const bystander = call('globalThis.other = response; console.log("waiting")');
    await waitUntil(() => instance.log.includes("waiting"));
    for (const code of STRAYS) assert.equal((await call(code)).status, 500, code);
    await call("response.end(); setTimeout(() => null.late, 1)");
    await waitUntil(() => instance.log.includes("late"));
    await call('other.end("spared"); response.end()');
    assert.equal((await bystander).text, "spared");
  }
});

test("a busy instance stops following requests, and begins again at an error", async (t) => {
  for (const first of STRAYS.slice(0, 2)) {
    const { evaluate } = await evaluator(t, LinkedInstance, ", callback");
    // Promises have an id only while requests are followed.
    const probe =
      'Promise.resolve().then(() => callback(200, [require("async_hooks").executionAsyncResource() instanceof Promise]))';
    await waitUntil(async () => {
      const answers = await Promise.all(Array.from({ length: 600 }, () => evaluate(probe)));
      return answers.at(-1).text === "[false]";
    });
    for (const code of [first, STRAYS[3]]) assert.equal((await evaluate(code)).status, 500, code);
  }
});
