// Specialization: the protocol, entry points, encodings and load errors.
"use strict";

const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { test } = require("node:test");
const { Instance, waitUntil } = require("./instance.cjs");

const HANDLER = '() => ({ status: 200, body: "héllo" })';
const COMMONJS = `module.exports = ${HANDLER};\n`;
const MODULE = `export default ${HANDLER};\n`;
const utf16 = (text) => Buffer.from(`\uFEFF${text}`, "utf16le");
const to = (uid) => ({ headers: { "X-Fission-Function-Uid": uid } });

test("only health answers before loading, and only the function after", async (t) => {
  const instance = await Instance.start(t);
  assert.equal((await instance.request("/healthz")).status, 200);
  assert.equal((await instance.request("/")).status, 503);
  for (const body of ["", "[]", "{}", '{"filepath":1}', '{"filepath":"x","env":{"A":1}}']) {
    assert.equal((await instance.request("/v2/specialize", { body })).status, 400, body);
  }
  const answers = await Promise.all([instance.specialize(MODULE), instance.specialize(MODULE)]);
  assert.deepEqual(answers.map(({ status }) => status).sort(), [200, 400]);
  assert.equal((await instance.request("/healthz")).text, "héllo");
});

for (const [body, expected] of [
  ["", "unset"],
  ['{"env":{"WORD":"set"}}', "set"],
]) {
  test(`version 1 loads the user file, given '${body}'`, async (t) => {
    const instance = await Instance.start(t);
    const code =
      'const body = process.env.WORD ?? "unset"; export default () => ({status: 200, body})';
    fs.writeFileSync(path.join(instance.folder, "user"), code);
    assert.equal((await instance.request("/specialize", { body })).status, 200);
    assert.equal((await instance.request()).text, expected);
  });
}

test("the key guards both paths, and nothing leaks to the function", async (t) => {
  const instance = await Instance.start(t, { FISSILE_SPECIALIZE_KEY: "k" });
  const code = `module.exports = () => ({ status: 200, body: [
    Object.keys(process.env).filter((name) => name.includes("FISSILE")),
    require("child_process").spawnSync("test", ["-S", "/proc/self/fd/3"]).status,
  ] })`;
  assert.equal((await instance.request("/specialize", { body: "" })).status, 401);
  assert.equal((await instance.specialize(code)).status, 401);
  await instance.load(code, { headers: { Authorization: "Bearer k" } });
  assert.equal((await instance.request()).text, "[[],1]");
});

test("packages that load", async (t) => {
  const instance = await Instance.start(t, { FISSILE_SHARED: "1" });
  const cases = {
    "a named export": [`exports.go = ${HANDLER}`, { entry: "ignored.go" }],
    "a bare word for a single file": [COMMONJS, { entry: "hello" }],
    "a bare word for its only export": [`export const go = ${HANDLER}`, { entry: "go" }],
    "import.meta": [`import { statSync } from "fs"; statSync(new URL(import.meta.url)); ${MODULE}`],
    "top-level await": [`await 1; ${MODULE}`],
    ".mjs": [MODULE, { fileName: "hello.mjs" }],
    "import() in CommonJS": [`module.exports = () => import("node:fs").then(${HANDLER})`],
    "compiler output": [`exports.__esModule = true; exports.default = ${HANDLER}`],
    "a BOM, a #! line and CRLF": [`\uFEFF#!/usr/bin/env node\r\n${COMMONJS}`],
    "UTF-16 CommonJS": [utf16(COMMONJS)],
    "a big-endian UTF-16 module": [utf16(MODULE).swap16()],
    "the only script": [{ "a.mjs": MODULE, "b.txt": "" }],
    "main of package.json": [
      { "package.json": '{"main":"z.js"}', "index.js": "", "z.js": COMMONJS },
    ],
    "index.js": [{ "a.js": "", "index.js": COMMONJS }],
    "a bare word is a file": [{ "a.js": "", "b.cjs": COMMONJS }, { entry: "b" }],
    "a path": [
      { "a.js": "", "b/c.js": `module.exports = { go: ${HANDLER} }` },
      { entry: "b/c.go" },
    ],
    "an enclosing folder": [{ "app/index.js": COMMONJS, "__MACOSX/x": "" }],
    node_modules: [{ "a.js": 'module.exports = require("b")', "node_modules/b.js": COMMONJS }],
  };
  for (const [uid, [code, options]] of Object.entries(cases)) {
    await t.test(uid, async () => {
      await instance.load(code, { uid, ...options });
      assert.equal((await instance.request("/", to(uid))).text, "héllo");
    });
  }
});

test("a single module loads below a package.json that says commonjs", async (t) => {
  const instance = await Instance.start(t);
  fs.writeFileSync(path.join(instance.folder, "package.json"), '{"type":"commonjs"}');
  await instance.load(MODULE);
  assert.equal((await instance.request()).text, "héllo");
});

test("a load error is told in the user's terms", async (t) => {
  const instance = await Instance.start(t);
  const cases = {
    "CommonJS syntax": ["\nlet x = ;", /^hello\.js:2\nlet x = ;[^]*SyntaxError/],
    "module syntax": [`${MODULE}let x = ;`, /^hello\.js:2\nlet x = ;[^]*SyntaxError/],
    "module syntax in .cjs": [MODULE, /hello\.cjs:1/, { fileName: "hello.cjs" }],
    "an imported module": [
      { "a.mjs": 'import "./b/c.mjs"', "b/c.mjs": "\nif" },
      /^b\/c\.mjs:2\nif/,
    ],
    "a required file": [{ "a.js": 'require("./b/c")', "b/c.js": "\nlet x = ;" }, /^b\/c\.js:2/],
    "a throw": ["\nnull.x", /TypeError[^]*hello\.js:2/],
    "a throw in a module": [`${MODULE}JSON.parse("{")`, /SyntaxError[^]*hello\.js:2/],
    "a missing library": ['require("absent")', /Cannot find module 'absent'/],
    "a missing import": ['import "absent"', /'absent' imported from hello\.js/],
    "process.exit": ["\nprocess.exit(3)", /process\.exit\(3\)[^]*hello\.js:2/],
    "a wrong export": [`exports.go = ${HANDLER}`, /hello\.js exports: go/, { entry: "a.b" }],
    "a wrong file": [{ "a.js": "", "b/c.js": "" }, /holds: a\.js, b\/c\.js/, { entry: "x" }],
    "UTF-16 in a folder": [
      { "a.js": 'require("./b/c")', "b/c.js": utf16("1") },
      /b\/c\.js is UTF-16/,
    ],
    "a bad limit": [COMMONJS, /BODY_PARSER_LIMIT/, { env: { BODY_PARSER_LIMIT: "lots" } }],
  };
  for (const [name, [code, expected, options]] of Object.entries(cases)) {
    await t.test(name, async () => {
      const { status, text } = await instance.specialize(code, options);
      assert.equal(status, 500);
      assert.match(text, expected);
      assert.doesNotMatch(text, /node:|\.cjs:\d+:|deployarchive/);
      await waitUntil(() => instance.log.includes(text));
    });
  }
  await instance.load(COMMONJS);
});

test("a shared runtime keeps packages apart, and replaces only what loads", async (t) => {
  const instance = await Instance.start(t, { FISSILE_SHARED: "1" });
  const saying = (word) => ({
    "index.js": 'module.exports = () => ({ status: 200, body: require("./word") })',
    "word.js": `module.exports = "${word}"`,
  });
  const call = async (uid) => (await instance.request("/", to(uid))).text;
  await instance.load(saying("one"), { uid: "a" });
  await instance.load(saying("two"), { uid: "b" });
  assert.equal((await instance.specialize("if", { uid: "a" })).status, 500);
  assert.deepEqual([await call("a"), await call("b")], ["one", "two"]);
  await instance.load(saying("three"), { uid: "a" });
  assert.deepEqual([await call("a"), await call("b")], ["three", "two"]);
  assert.equal((await instance.request("/", to("c"))).status, 503);
});

test("a process that a load awaits does not rehearse, and serves the same", async (t) => {
  const instance = await Instance.start(t, { FISSILE_AWAITED: "1" });
  await instance.load(`
    const rehearsed = Object.keys(require.cache).some((file) => file.includes("warm-up-function"));
    module.exports = async () => ({ status: 200, body: [rehearsed, process.env.FISSILE_AWAITED] });`);
  assert.equal((await instance.request()).text, "[false,null]");
});

test("its own port has both families, and only loopback may specialize", async (t) => {
  const instance = await Instance.start(t, { FISSILE_LISTEN_FD: "" });
  await waitUntil(() => instance.request("/healthz").catch(() => false));
  // A caller who may specialize gets as far as being told that the method is wrong.
  for (const [host, localAddress, status] of [
    ["::1", "::1", 405],
    ["127.0.0.1", "127.0.0.1", 405],
    ["127.0.0.1", "127.0.0.2", 403],
  ]) {
    assert.equal((await instance.request("/specialize", { host, localAddress })).status, status);
  }
  await instance.load("module.exports = ({ request }) => ({ status: 200, body: request.ip });");
  assert.equal((await instance.request()).text, "127.0.0.1");
  assert.equal((await instance.request("/", { host: "::1" })).text, "::1");
});
