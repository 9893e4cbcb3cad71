// Build scripts and TypeScript.
"use strict";

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { test } = require("node:test");
const { build } = require("./build.cjs");
const { Instance, waitUntil } = require("./instance.cjs");

const SERVER = 'require("http").createServer((q, s) => s.end("built")).listen(3000);';
const TYPED = `enum Word { Built = "built" }
export default (context: unknown): object => ({ status: 200, body: Word.Built });`;
const MAKE = "mkdir -p out .next/cache && cp in out/s.js && echo >> runs";

test("the build script runs once, and its cache is not deployed", async (t) => {
  for (const scripts of [
    { build: MAKE, start: "npm run build && node out/s" },
    { "build:ts": MAKE, prestart: "npm run build:ts", start: "node out/s" },
  ]) {
    const built = await build(t, {
      "package.json": { scripts },
      in: SERVER,
      "app/page.js": "<p />",
    });
    assert.equal(await built.call(), "built");
    assert.equal(built.log.includes("Warning"), !scripts.build);
    assert.equal(fs.readFileSync(`${built.output}/runs`, "utf8"), "\n");
    assert.deepEqual(fs.readdirSync(`${built.output}/.next`), []);
  }
});

test("a start script that only watches is not run", async (t) => {
  const built = await build(t, {
    "package.json": { scripts: { start: "tsc -w" } },
    "a.js": SERVER,
  });
  assert.equal(await built.call(), "built");
});

test("a build script that fails says how to do without it", async (t) => {
  const source = { "package.json": { scripts: { build: "echo why; false" } }, "a.js": SERVER };
  const { status, log } = await build(t, source);
  assert.notEqual(status, 0);
  assert.match(log, /^why\n[^]*script "build" of package.json failed.*NODE_BUILD_SCRIPT=/m);
  assert.equal(await (await build(t, source, { NODE_BUILD_SCRIPT: "" })).call(), "built");
});

test("TypeScript without a build script", async (t) => {
  const parts = {
    "tsconfig.json":
      '\uFEFF{ // aliases\r\n"compilerOptions": { "paths": { "@/*": ["./src/*"] } } }',
    "src/a/index.ts": 'export { b as a } from "@/b"; export type Unused = 1;',
    "src/b.ts": 'import { c } from "./c.js"; import d from "./d.json"; export const b = c + d.end;',
    "src/c.ts": '\uFEFFexport const c: string = "bui";\r\n',
    "src/d.json": '{"end": "lt"}',
    "src/main.ts": `import http from "node:http"; import { a, Unused } from "./a";
      http.createServer((q, s) => s.end(a)).listen(3000);`,
  };
  for (const [name, source] of Object.entries({
    "one file": TYPED,
    "a folder with one file": { "hello.ts": TYPED },
    CommonJS: { ...parts, "package.json": { scripts: { start: "ts-node src/main.ts" } } },
    "ES modules": { ...parts, "package.json": { type: "module", main: "src/main.ts" } },
    "top-level await": { ...parts, "src/c.ts": 'export const c = await "bui";' },
  })) {
    await t.test(name, async (t) => assert.equal(await (await build(t, source)).call(), "built"));
  }
  const { status, log } = await build(t, { "a.ts": "\nlet a: = 1" });
  assert.notEqual(status, 0);
  assert.match(log, /^a\.ts:2\nlet a: = 1\n\nSyntaxError/m);
});

test("a single TypeScript file needs no build", async (t) => {
  const instance = await Instance.start(t, { FISSILE_SHARED: "1" });
  const call = async (code) => {
    await instance.load(code, { fileName: "hello.ts", uid: "a" });
    return (await instance.request("/", { headers: { "X-Fission-Function-Uid": "a" } })).text;
  };
  assert.equal(await call(Buffer.from(`\uFEFF${TYPED}`, "utf16le")), "built");
  await call("type A = {\n};\n\nexport default (): A => null!.x;");
  await waitUntil(() => /TypeError/.test(instance.log));
  assert.match(instance.log, /hello\.ts:4:/);
});

test("a source with a Procfile needs no entry point", async (t) => {
  const { status, log } = await build(t, { Procfile: "web: ./run", "index.js": "<p>" });
  assert.equal(status, 0, log);
});
