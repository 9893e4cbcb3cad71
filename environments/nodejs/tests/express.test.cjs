// Express's members, Express itself as a framework, and the libraries that are given.
"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const http = require("node:http");
const { text: readText } = require("node:stream/consumers");
const { test } = require("node:test");
const { library, NAMES } = require("../runtime/libraries.cjs");
const { Instance, testBoth } = require("./instance.cjs");

const express = library("express");
const COMPARED = /^(content-|accept-ranges|etag|last-modified|link|location|set-cookie|vary)/;

testBoth("every member of Express's request and response is there", async (t, Instance) => {
  const instance = await Instance.start(t);
  await instance.load(`
    const express = require("express");
    module.exports = (context) => ({ status: 200, body: ["request", "response"].flatMap(
      (side) => Object.getOwnPropertyNames(express[side]).filter((name) => !(name in context[side])),
    ) })`);
  assert.equal((await instance.request()).text, "[]");
});

testBoth("members answer as they do in Express", async (t, Instance) => {
  const instance = await Instance.start(t);
  const folder = instance.write({ "a.txt": "0123456789" });
  const run = `(request, response, folder = ${JSON.stringify(folder)}) => {
    eval(request.query.code);
  }`;
  await instance.load(`module.exports = (context) => (${run})(context.request, context.response)`);
  const handler = eval(run);
  const app = express().set("env", "test");
  const server = app.use((request, response) => handler(request, response)).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");

  async function openExpress(path, options) {
    const address = { host: "127.0.0.1", port: server.address().port };
    return (await once(http.get({ ...address, path, ...options }), "response"))[0];
  }

  async function outcome(open, code, more) {
    const path = `/?callback=f&code=${encodeURIComponent(code)}`;
    const response = await open(path, { headers: { Host: "a.b.c.test", ...more } });
    const { statusCode: status, headers } = response;
    const text = await readText(response);
    // Express's error pages are HTML, with a stack.
    if (status >= 400) return { status };
    return {
      status,
      text,
      headers: Object.entries(headers)
        .filter(([n]) => COMPARED.test(n))
        .sort(),
    };
  }

  const formats =
    'response.format({ text: () => response.send("t"), json: () => response.json(1) })';
  for (const [code, status, headers] of [
    ['response.send("é")', 200],
    ["response.json({ a: [1] })", 200],
    ['response.sendFile(folder + "/a.txt")', 200],
    ['response.sendFile("a.txt", { root: folder })', 206, { Range: "bytes=2-4" }],
    ['response.sendFile("../a.txt", { root: folder })', 403],
    ['response.sendFile(folder + "/absent")', 404],
    ["response.sendFile(folder)", 404],
    ['response.sendFile(folder + "/absent", (error) => response.send(error.code))', 200],
    ['response.sendFile("relative")', 500],
    ['response.download(folder + "/a.txt", "b c.csv")', 200],
    [formats, 200, { Accept: "application/json" }],
    [formats, 406, { Accept: "image/png" }],
    ["response.jsonp({ a: 1 })", 200],
    ['response.links({ next: "/2" }).end()', 200],
    ['response.type("xlsx").send(Buffer.from("x"))', 200],
    ['response.cookie("a", { b: 1 }, { priority: "high", sameSite: "lax" }).end()', 200],
    ['request.secret = "s"; response.cookie("a", "b", { signed: true }).end()', 200],
    [
      `request.app.engine("txt", (file, { word }, done) => done(null, word)).set("views", folder);
       response.render("a.txt", { word: "rendered" })`,
      200,
    ],
    [
      `response.json([request.acceptsLanguages("en", "fr"), request.acceptsEncodings(), request.ips,
         request.acceptsCharsets("utf-8"), request.range(9), request.subdomains, request.is("+json")])`,
      200,
      {
        "Accept-Language": "fr",
        "Content-Length": "0",
        "Content-Type": "application/ld+json",
        Range: "bytes=-2",
      },
    ],
  ]) {
    const ours = await outcome(instance.open.bind(instance), code, headers);
    assert.equal(ours.status, status, code);
    assert.deepEqual(ours, await outcome(openExpress, code, headers), code);
  }
});

testBoth("an Express application can be handed both objects", async (t, Instance) => {
  const instance = await Instance.start(t);
  await instance.load(`
    const express = require("express");
    const app = express().use(express.json());
    app.post("/items/:id", async (request, response) => {
      await new Promise((resolve) => setTimeout(resolve, 5));
      response.status(201).json([request.params.id, request.query.q, request.body]);
    });
    app.use("/inner", express.Router().put("/echo", (request, response) => request.pipe(response)));
    module.exports = async ({ request, response }) => app(request, response);`);
  const json = { body: '{"a":1}', headers: { "Content-Type": "application/json" } };
  const { status, text } = await instance.request("/items/7?q=x", json);
  assert.deepEqual([status, text], [201, '["7","x",{"a":1}]']);
  assert.equal((await instance.request("/inner/echo", { method: "PUT", body: "b" })).text, "b");
  assert.equal((await instance.request("/absent")).status, 404);
  assert.equal(instance.log, "");
});

test("a single file may import the given libraries, in either syntax", async (t) => {
  const answer = "() => ({ status: 200, body: typeof WebSocketServer })";
  const imports = NAMES.map((name) => `import "${name}";`).join("");
  const requires = NAMES.map((name) => `require("${name}");`).join("");
  for (const code of [
    `${imports} import { WebSocketServer } from "ws"; export default ${answer}`,
    `${requires} const { WebSocketServer } = require("ws"); module.exports = ${answer}`,
    `module.exports = () => import("ws").then(({ WebSocketServer }) => (${answer})())`,
  ]) {
    const instance = await Instance.start(t);
    await instance.load(code);
    assert.equal((await instance.request()).text, "function", code);
    assert.equal(instance.log, "");
  }
});

test("a package's own copy wins, and no library is loaded unasked", async (t) => {
  const instance = await Instance.start(t);
  await instance.load({
    "node_modules/ws.js": 'module.exports = "own"',
    "index.js": `module.exports = () => ({ status: 200, body: [
      Object.keys(require.cache).filter((file) => file.includes("runtime/node_modules")),
      require("ws"),
    ] })`,
  });
  assert.equal((await instance.request()).text, '[[],"own"]');
});
