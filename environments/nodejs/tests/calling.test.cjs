// What a function is given, what it may return, and stopping.
"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const net = require("node:net");
const { text: readText } = require("node:stream/consumers");
const { gzipSync } = require("node:zlib");
const { evaluator, testBoth, waitUntil } = require("./instance.cjs");

testBoth("results", async (t, Instance) => {
  const { evaluate } = await evaluator(t, Instance);
  const html = "text/html; charset=utf-8";
  const json = "application/json; charset=utf-8";
  const plain = "text/plain; charset=utf-8";
  for (const [code, ...expected] of [
    ['({ status: 200, body: "é" })', 200, html, "é"],
    ["Promise.resolve({ status: 201, body: [1] })", 201, json, "[1]"],
    ['({ status: 200, body: Buffer.from("b") })', 200, "application/octet-stream", "b"],
    ['({ status: 200, body: "t", headers: { "content-type": "text/plain" } })', 200, plain, "t"],
    ['({ status: 200, body: Readable.from(["a", "b"]) })', 200, undefined, "ab"],
    ['({ status: 200, body: new Response("web").body })', 200, undefined, "web"],
    ['({ status: 204, body: "dropped" })', 204, undefined, ""],
    ["void response.status(202).json({ a: 1 })", 202, json, '{"a":1}'],
    ['void Readable.from(["piped"]).pipe(response)', 200, undefined, "piped"],
    ['setTimeout(() => response.send("late"), 1), {}', 200, html, "late"],
    ["response.sendStatus(404)", 404, plain, "Not Found"],
    ['response.redirect("/é x")', 302, plain, "Found. Redirecting to /%C3%A9%20x"],
    ["Promise.reject(null)", 500, plain, "Internal server error"],
    ['({ status: "ok" })', 500, plain, "Internal server error"],
    ["({ status: 200, body: 1n })", 500, plain, "Internal server error"],
  ]) {
    const { status, headers, text } = await evaluate(code);
    assert.deepEqual([status, headers["content-type"], text], expected, code);
  }
  for (const code of ["undefined", '"text"', '({ body: "text" })']) {
    assert.match((await evaluate(code)).text, /gave no status/);
  }
  const cookie = await evaluate('response.cookie("a", "b c", { httpOnly: true }).end()');
  assert.deepEqual(cookie.headers["set-cookie"], ["a=b%20c; Path=/; HttpOnly"]);

  const cached = '({ status: 200, body: "same" })';
  const { headers } = await evaluate(cached, { method: "HEAD" });
  assert.equal(headers["content-length"], "4");
  assert.equal(
    (await evaluate(cached, { headers: { "If-None-Match": headers.etag } })).status,
    304,
  );
});

testBoth("no status is an error, unless the function takes the response", async (t, Instance) => {
  const instance = await Instance.start(t, { FISSILE_SHARED: "1" });
  const later = `const later = (context, wait) => setTimeout(() => context.response.end("late"), wait);
    const hold = ({ response }) => later({ response }, 3500);`;
  const cases = [
    ["() => ({})", /gave no status/],
    ["(context) => ({})", /gave no status/],
    ["(context) => new Map()", /gave no status/],
    ['(context, callback) => callback(undefined, "body")', /gave no status/],
    ["(context) => later(context, 1)", /^late$/],
    ['(context) => ({ ...context }).response.end("copied")', /^copied$/],
    ['(context) => new Proxy(context, {}).response.end("proxied")', /^proxied$/],
    ["(context) => hold(context)", /^late$/],
    ['(context) => setTimeout(() => context.response.end("late"), 3500)', /^late$/],
  ];
  await Promise.all(
    cases.map(async ([uid, expected]) => {
      await instance.load(`${later} module.exports = ${uid}`, { uid });
      const { text } = await instance.request("/", { headers: { "X-Fission-Function-Uid": uid } });
      assert.match(text, expected, uid);
    }),
  );
});

testBoth("callbacks, and errors that escape them", async (t, Instance) => {
  const { instance, evaluate } = await evaluator(t, Instance, ", callback");
  const answer = await evaluate(`
    setTimeout(() => {
      callback(201, "called", { "X-A": "b" });
      setImmediate(() => { throw new Error("stray") });
      Promise.reject(new Error("lost"));
    }, 1)`);
  assert.deepEqual([answer.status, answer.text, answer.headers["x-a"]], [201, "called", "b"]);
  await waitUntil(() => /stray/.test(instance.log) && /lost/.test(instance.log));
  assert.equal((await evaluate("null.x")).status, 500);
  assert.equal((await evaluate("Promise.reject(1)")).status, 500);
});

testBoth("the request's members", async (t, Instance) => {
  const { evaluate } = await evaluator(t, Instance);
  const headers = { Host: "a.test:1", Accept: "text/*;q=0.5, */*", "X-Big": "x".repeat(65536) };
  const code = `response.json([
    request.method, request.path, request.hostname, request.get("X-BIG").length,
    request.accepts("html", "json"), request.is("json"), (request.query = 1, request.query),
  ])`;
  const { text } = await evaluate(code, { method: "OPTIONS", headers });
  assert.deepEqual(JSON.parse(text), ["OPTIONS", "/a", "a.test", 65536, "json", null, 1]);
});

testBoth("request bodies", async (t, Instance) => {
  const { evaluate } = await evaluator(t, Instance);
  const large = "x".repeat(4 << 20);
  const gzip = { "Content-Encoding": "gzip" };
  for (const [type, body, status, expected, more] of [
    ["application/json", '\uFEFF{"a":1}', 200, /^\[{"a":1}\]$/],
    ["application/json", "[1]", 200, /^\[\[1\]\]$/, { "Transfer-Encoding": "chunked" }],
    ["application/json", gzipSync("[2]"), 200, /^\[\[2\]\]$/, gzip],
    ["application/x-www-form-urlencoded", "a=1&a=b+c", 200, /{"a":\["1","b c"\]}/],
    ["text/csv; charset=latin1", Buffer.from([0xe9]), 200, /"é"/],
    ["application/octet-stream", "a", 200, /"Buffer"/],
    ["image/png", large, 200, /^\[null\]$/],
    ["application/json", "{", 400, /not valid JSON/],
    ["text/plain; charset=x", "a", 415, /charset/],
    ["text/plain", large, 413, /BODY_PARSER_LIMIT \(1mb\)/],
    ["text/plain", gzipSync(large), 413, /BODY_PARSER_LIMIT/, gzip],
  ]) {
    const headers = { "Content-Type": type, ...more };
    const answer = await evaluate("response.json([request.body])", { body, headers });
    assert.equal(answer.status, status, type);
    assert.match(answer.text, expected);
  }
  assert.ok((await evaluate("request.pipe(response)", { body: large })).text === large);
});

testBoth("a stream is sent as it is made, and looks cut short if it fails", async (t, Instance) => {
  const { instance, target, evaluate } = await evaluator(t, Instance);
  const code = 'globalThis.body = new PassThrough(); body.write("a"); ({ status: 200, body })';
  const response = await instance.open(target(code));
  assert.equal(String(await once(response, "data")), "a");
  const cut = assert.rejects(readText(response));
  await evaluate('body.destroy(new Error("broken")); response.end()');
  await cut;
});

testBoth("SIGTERM finishes the call in flight and ignores idle sockets", async (t, Instance) => {
  const { instance, target } = await evaluator(t, Instance);
  const connect = () => net.connect(instance.port, "127.0.0.1").on("error", () => {});
  const idle = connect();
  t.after(() => idle.destroy());
  const code = 'process.on("SIGUSR2", () => response.end("b")); response.write("a")';
  const response = await instance.open(target(code));
  const exited = once(instance.process, "exit");
  instance.process.kill("SIGTERM");
  await waitUntil(() => {
    const probe = connect();
    return once(probe, "connect").then(
      () => void probe.destroy(),
      () => true,
    );
  });
  instance.process.kill("SIGUSR2");
  assert.equal(await readText(response), "ab");
  assert.deepEqual(await exited, [0, null]);
});
