// Apps: how they are found, what they are given, and how they stop.
"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const fs = require("node:fs");
const net = require("node:net");
const { text: readText } = require("node:stream/consumers");
const { test } = require("node:test");
const { FOLDER, library } = require("../runtime/libraries.cjs");
const { signatureOf } = require("../runtime/signature.cjs");
const { Instance, LinkedInstance, testBoth, waitUntil } = require("./instance.cjs");

/** Packages here find the runtime's libraries, and the frameworks of the root package.json. */
const LIBRARIES = { NODE_PATH: `${FOLDER}:${__dirname}/../../../node_modules` };
const FUNCTION = 'module.exports = () => ({ status: 200, body: "function" });';
const SERVER = 'require("http").createServer';
const serving = (body, port = 3000) => `${SERVER}((q, s) => s.end(${body})).listen(${port});`;
const manifest = (members) => ({ "package.json": JSON.stringify(members) });
const starting = (start, more) => manifest({ scripts: { start, ...more } });
const to = (uid) => ({ "X-Fission-Function-Uid": uid });

const FORWARDED = {
  Host: "shop.test:8443",
  "X-Forwarded-For": "203.0.113.9",
  "X-Forwarded-Host": "shop.test:8443",
  "X-Forwarded-Proto": "https",
  "X-Forwarded-Prefix": "/shop",
};
const EXPRESS = `const app = require("express")().use(require("express").text());
  app.post("/a", (q, s) => s.json([q.protocol, q.host, q.ip, q.body]));`;
const FASTIFY = `const app = require("fastify")();
  app.post("/a", async (q) => [q.protocol, q.host, q.ip, q.body]);`;
const KOA = `const app = new (require("koa"))().use(async (c) => {
  c.body = [c.protocol, c.host, c.ip, await require("stream/consumers").text(c.req)] });`;
const HONO = `const app = new (require("hono").Hono)().post("/a", async (c) => {
  const { protocol, host } = new URL(c.req.url);
  return c.json([protocol.slice(0, -1), host, c.env.incoming.socket.remoteAddress, await c.req.text()]);
});`;
const LISTENER = `const listener = async (req, res) => res.end(JSON.stringify([
  req.socket.encrypted && "https", req.headers.host, req.socket.remoteAddress,
  "body" in req || "send" in res || await require("stream/consumers").text(req) ]));`;

testBoth("each kind of app sees the client's request", async (t, Instance) => {
  const instance = await Instance.start(t, { ...LIBRARIES, FISSILE_SHARED: "1" });
  const large = "é".repeat(40_000);
  for (const [uid, code, entry] of [
    ["Express", `${EXPRESS} module.exports = app`],
    ["Express by name", `${EXPRESS} exports.shop = app`, "index.shop"],
    ["Express as `app`", `${EXPRESS} exports.app = app`],
    ["Express that listens", `${EXPRESS} app.listen(process.env.PORT)`, "index.js"],
    ["a promise of an app", `${EXPRESS} module.exports = Promise.resolve(app)`],
    ["Fastify", `${FASTIFY} module.exports = app`],
    ["Fastify that listens", `${FASTIFY} app.listen({ port: 3000 })`],
    ["Koa", `${KOA} module.exports = app`],
    ["Koa that listens", `${KOA} app.listen(0)`],
    ["Hono", `${HONO} module.exports = app`],
    ["fetch", `${HONO} exports.default = { fetch: app.fetch }`],
    ["Hono that listens", `${HONO} require("@hono/node-server").serve(app)`],
    ["a listener", `${LISTENER} module.exports = listener`],
    ["a server", `${LISTENER} module.exports = ${SERVER}(listener)`],
    ["a late server", `${LISTENER} setTimeout(() => ${SERVER}(listener).listen(80), 50)`],
    [
      "an Express handler",
      "module.exports = (req, res) => res.json([req.protocol, req.host, req.ip, req.body])",
    ],
  ]) {
    const loaded = await instance.specialize(
      { "index.js": code },
      { uid, entry, slotsDefault: true },
    );
    assert.deepEqual([loaded.text, loaded.headers["x-fissile-slots"]], ["Loaded.\n", "100"], uid);
    for (const body of ["é", large]) {
      const headers = { ...FORWARDED, ...to(uid), "Content-Type": "text/plain" };
      const { text } = await instance.request("/a", { body, headers });
      assert.ok(
        text === JSON.stringify(["https", "shop.test:8443", "203.0.113.9", body]),
        `${uid}: ${text}`,
      );
    }
  }
  for (const [code, slotsDefault] of [
    [FUNCTION, true],
    [serving("''"), false],
  ]) {
    const { headers } = await instance.specialize(code, { uid: "one slot", slotsDefault });
    assert.equal(headers["x-fissile-slots"], undefined);
  }
});

test("a listener is told from Fission's signatures", () => {
  for (const [source, expected] of [
    ["(context, callback) => callback(200)", "function"],
    ["(ws, clients) => clients.size", "function"],
    ["(e, t) => { t(e.x); [].map((t) => t.end) }", "function"],
    ["(req, res) => res(200, 'a')", "function"],
    ["(req, res) => req.response.end(res)", "function"],
    ["({ request, response }, res) => go(res)", "function"],
    ["(a, b) => go(a, b) // b.end()", "function"],
    ["(context, cb) => fetch(u).then((cb) => cb.json())", "function"],
    ["(req, res) => res.end()", "listener"],
    ["function (request, response) { go(request, response) }", "listener"],
    ["async (e, $) => { $.statusCode = 1 }", "listener"],
    ["({ url, method }, res) => new Promise((res) => res()).then(() => res.end())", "listener"],
    ["(_, /* the (answer), */ res, next) => file.pipe(res)", "listener"],
    ["(req, res) => res.status(200).send('a')", "express"],
    ["async function (fastify, opts) {}", "fastify"],
  ]) {
    assert.equal(signatureOf(eval(`(${source}\n)`)), expected, source);
  }
});

test("what the user has declared beats the defaults", { concurrency: 2 }, async (t) => {
  const [right, wrong] = [serving('"right"'), serving('"wrong"')];
  const config = { "jest.config.js": "module.exports = async () => ({})" };
  const cases = {
    main: [{ ...manifest({ main: "lib/app.js" }), ...config, "lib/app.js": right }],
    "main as a folder": [{ ...manifest({ main: "lib" }), "a.js": wrong, "lib/index.js": right }],
    exports: [
      {
        ...manifest({ exports: { ".": { types: "./a.js", import: "./b/c.js" } } }),
        "a.js": wrong,
        "b/c.js": right,
      },
    ],
    "no tool's file": [{ ...config, "src/server.js": right }],
    "no middleware": [{ "auth.js": "module.exports = (ctx, next) => next()", "server.js": right }],
    "start, before a guess": [{ ...starting("node b"), "a.js": FUNCTION, "b.js": right }],
    "start, as the main module": [
      {
        ...starting("node ./bin/www 2>&1 | cat"),
        "index.js": wrong,
        "bin/www": `#!/usr/bin/env node\nif (require.main === module && !module.parent) ${right}`,
      },
    ],
    "start with all that it may say": [
      {
        ...starting("npm run build && npm run serve -- 'b c'", {
          prestart: "echo made > made.txt",
          build: "false",
          serve: 'cross-env A=1 B="${C:-2}" node -r ./first --env-file=vars s $PORT',
        }),
        vars: "\uFEFFD=3\r\nE=lost",
        "first.js": "globalThis.first = 5",
        "s.js": serving(`[process.env.A, process.env.B, process.env.D, process.env.E, first,
          process.argv.slice(2), require("fs").readFileSync("made.txt")].join()`),
      },
      "1,2,3,4,5,18888,b c,made\n",
    ],
    "a library's command": [
      {
        ...manifest({ scripts: { start: "tea brew" }, dependencies: { tea: "1" } }),
        "node_modules/tea/package.json": '{"bin": "cli.js"}',
        "node_modules/tea/cli.js": serving("process.argv[2]"),
      },
      "brew",
    ],
    "the server on PORT": [
      { "a.js": serving('"wrong"', 9464) + serving('"right"', "process.env.PORT") },
    ],
    "a function beside a start script": [
      { ...starting("node try"), "index.js": FUNCTION, "try.js": wrong },
      "function",
    ],
    "NODE_ENV by default": [serving("process.env.NODE_ENV"), "production"],
    "the user's NODE_ENV": [serving("process.env.NODE_ENV"), "test", { NODE_ENV: "test" }],
  };
  const run = ([name, [code, expected = "right", env = { E: "4" }]]) =>
    t.test(name, async (t) => {
      const instance = await LinkedInstance.start(t, { FISSILE_AWAITED: "1" });
      await instance.load(code, { env });
      assert.equal((await instance.request()).text, expected);
    });
  await Promise.all(Object.entries(cases).map(run));
});

test("what fits nothing says what was found and what is accepted", async (t) => {
  const instance = await Instance.start(t);
  const late = 'setTimeout(() => Promise.reject(new Error("no database")), 20); // .listen(';
  for (const [code, expected] of [
    [{ "a.js": "exports.port = 1" }, /a\.js exports: port \(number\)\nAccepted are:[^]*Procfile/],
    [starting("python3 app.py"), /start script, "python3 app.py", runs no[^]*Accepted are/],
    [{ ...starting("echo why >&2 && false && node a"), "a.js": "" }, /script failed \(1\)\.\nwhy/],
    [{ "a.js": late }, /no database/],
    [{ "a.ts": "" }, /a\.ts is TypeScript that has not been built/],
  ]) {
    const { status, text } = await instance.specialize(code);
    assert.equal(status, 500);
    assert.match(text, expected);
  }
});

test("an app opens no port, and still reaches itself", async (t) => {
  const stranger = net.createServer(() => assert.fail("The app has called a stranger."));
  await once(stranger.listen(0, "127.0.0.1"), "listening");
  t.after(() => stranger.close());
  const instance = await LinkedInstance.start(t);
  const { port } = stranger.address();
  await instance.load(`${SERVER}(async (q, s) => s.end(
    q.url === "/inner" ? "inner" : await (await fetch("http://localhost:${port}/inner")).text()
  )).listen(${port})`);
  assert.equal((await instance.request()).text, "inner");
});

test("a function keeps its own server, and its working directory", async (t) => {
  const instance = await Instance.start(t);
  await instance.load({
    "index.js": `const own = ${SERVER}((q, s) => s.end(process.cwd())).listen(0, "127.0.0.1");
      module.exports = async (context) => ({ status: 200, body: [own.address().port] });`,
  });
  const [port] = JSON.parse((await instance.request()).text);
  assert.equal(await (await fetch(`http://127.0.0.1:${port}`)).text(), process.cwd());
});

test("an app takes its WebSockets, and ends in its own way", async (t) => {
  const instance = await LinkedInstance.start(t, LIBRARIES);
  const location = instance.write({
    "index.js": `const server = ${SERVER}((q, s) => { s.write("a"); process.on("SIGUSR2", () => s.end("b")) });
      new (require("ws").WebSocketServer)({ server }).on("connection", (ws, q) => {
        ws.send([q.socket.remoteAddress, q.headers["x-fissile-key"]].join());
      });
      server.listen(3000);
      process.on("SIGTERM", () => {
        console.log("stopping");
        server.close(() => setTimeout(() => require("fs").writeFileSync("saved", "yes"), 50));
      });`,
  });
  await instance.load(null, { filepath: location });
  const headers = { ...FORWARDED, "X-Fissile-Key": require("./link.cjs").KEY };
  const ws = new (library("ws"))(`ws://127.0.0.1:${instance.port}/`, { headers });
  assert.equal(String((await once(ws, "message"))[0]), "203.0.113.9,");
  const response = await instance.open();
  const [closed, exited] = [once(ws, "close"), once(instance.process, "exit")];
  instance.process.kill("SIGTERM");
  await waitUntil(() => instance.log.includes("stopping"));
  instance.process.kill("SIGUSR2");
  assert.equal(await readText(response), "ab");
  assert.equal((await closed)[0], 1001);
  assert.deepEqual(await exited, [0, null]);
  assert.equal(fs.readFileSync(`${location}/saved`, "utf8"), "yes");
});
