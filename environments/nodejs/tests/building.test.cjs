// What the builder installs is what the function loads.
"use strict";

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { test } = require("node:test");
const { build, startRegistry } = require("./build.cjs");
const { EXAMPLES } = require("./instance.cjs");

const TOKEN = "made-up-for-this-test";
const answering = (name) => `module.exports = () => ({ status: 200, body: require("${name}") });`;
const library = (name, version, more) => ({
  "package.json": { name, version, ...more },
  "index.js": `#!/usr/bin/env node\nmodule.exports = "${name} ${version}";`,
});
const TEAS = [library("tea", "1.0.0"), library("tea", "1.1.0", { bin: { brew: "index.js" } })];
const needingTea = (range, more) => ({
  "index.js": answering("tea"),
  "package.json": { dependencies: { tea: range }, ...more },
});

test("an enclosed project gets its dependencies, the same each time", async (t) => {
  const variables = { NPM_REGISTRY: await startRegistry(t, TEAS) };
  const source = {
    "app/index.js": answering("tea"),
    "app/package.json": '\uFEFF{\r\n"dependencies": {"tea": "^1"}}\r\n',
    "__MACOSX/app/._index.js": "\0",
  };
  const [first, second] = [await build(t, source, variables), await build(t, source, variables)];
  assert.equal(await first.call(), "tea 1.1.0");
  assert.equal(await first.call({ entry: "app/index" }), "tea 1.1.0");
  assert.equal(fs.readlinkSync(`${first.output}/app/node_modules/.bin/brew`), "../tea/index.js");
  assert.equal(execFileSync("diff", ["-r", first.output, second.output]).length, 0);
});

test("a lock file decides while it matches", async (t) => {
  const variables = { NPM_REGISTRY: await startRegistry(t, TEAS) };
  const root = { dependencies: { tea: "^1" } };
  const packages = { "": root, "node_modules/tea": { version: "1.0.0" } };
  const lock = { "package-lock.json": { lockfileVersion: 3, packages } };
  const matching = await build(t, { ...needingTea("^1"), ...lock }, variables);
  assert.equal(await matching.call(), "tea 1.0.0");
  assert.doesNotMatch(matching.log, /npm install|Warning/);
  const stale = await build(t, { ...needingTea("^1.1"), ...lock }, variables);
  assert.equal(await stale.call(), "tea 1.1.0");
  assert.match(stale.log, /Warning: package-lock.json does not match/);
  assert.doesNotMatch(stale.log, /npm error/);
});

test("development dependencies serve install scripts, unless NODE_ENV omits them", async (t) => {
  const NPM_REGISTRY = await startRegistry(t, TEAS);
  const source = {
    "package.json": { devDependencies: { tea: "1" }, scripts: { prepare: "brew && mv in a.js" } },
    in: answering("tea"),
  };
  assert.equal(await (await build(t, source, { NPM_REGISTRY })).call(), "tea 1.1.0");
  const production = await build(t, source, { NPM_REGISTRY, NODE_ENV: "production" });
  assert.notEqual(production.status, 0);
  assert.match(production.log, /brew: (command )?not found/);
});

test("file: dependencies work offline, and only inside the package", async (t) => {
  const { "package.json": manifest, "index.js": code } = library("tea", "2.0.0");
  const local = { "my libs/tea/package.json": manifest, "my libs/tea/index.js": code };
  const built = await build(t, { ...needingTea("file:my libs/tea"), ...local });
  assert.equal(await built.call(), "tea 2.0.0");
  for (const location of ["file:../source", "file:absent"]) {
    const { status, log } = await build(t, needingTea(location));
    assert.notEqual(status, 0);
    assert.match(log, /takes "tea" from file:.*, which is not in the package/);
  }
});

test("the token opens the registry, and stays out of the log and the output", async (t) => {
  const NPM_REGISTRY = await startRegistry(t, TEAS, TOKEN);
  const refused = await build(t, needingTea("1"), { NPM_REGISTRY });
  assert.notEqual(refused.status, 0);
  assert.match(refused.log, /E401/);

  const source = {
    ...needingTea("1", { scripts: { postinstall: "echo token=$NPM_TOKEN" } }),
    ".npmrc": `registry=${NPM_REGISTRY}\n# ${TOKEN}`,
  };
  const host = new URL(NPM_REGISTRY).host;
  const built = await build(t, source, { NPM_REGISTRY: host, NPM_TOKEN: `${TOKEN}\n` });
  assert.equal(await built.call(), "tea 1.1.0");
  assert.match(built.log, /^token=\*\*\*$/m);
  assert.deepEqual(fs.readdirSync(built.output), ["index.js", "node_modules", "package.json"]);

  const saving = needingTea("1", { scripts: { postinstall: "env > saved.txt" } });
  const leaked = await build(t, saving, { NPM_REGISTRY, NPM_TOKEN: TOKEN });
  assert.notEqual(leaked.status, 0);
  assert.match(leaked.log, /saved.txt holds the value of NPM_TOKEN/);
});

test("bad settings are named", async (t) => {
  for (const [source, expected, variables] of [
    [{ "package.json": '{\n"a": 1,\n}' }, /^package.json:3 is not valid JSON/],
    [{ "package.json": "null" }, /must hold an object/],
    [needingTea("1"), /^NPM_REGISTRY must be/, { NPM_REGISTRY: "not a host" }],
  ]) {
    const { status, log } = await build(t, source, variables);
    assert.notEqual(status, 0);
    assert.match(log, expected);
  }
});

/** What an earlier install has left: the version fits, and the files are not the registry's. */
const staleTea = (folder) => ({
  [`${folder}/node_modules/tea/package.json`]: { name: "tea", version: "1.1.0" },
  [`${folder}/node_modules/tea/index.js`]: 'module.exports = "stale";',
});

test("libraries that the source brings are installed anew", async (t) => {
  const variables = { NPM_REGISTRY: await startRegistry(t, TEAS) };
  const dependencies = { tea: "^1" };
  const packages = { "": { dependencies }, "node_modules/tea": { version: "1.1.0" } };
  const lock = { "package-lock.json": { lockfileVersion: 3, packages } };
  const pot = {
    "index.js": answering("pot"),
    "parts/pot/package.json": { name: "pot", version: "1.0.0", dependencies },
    "parts/pot/index.js": 'module.exports = require("tea");',
    ...staleTea("parts/pot"),
  };
  for (const [name, source] of Object.entries({
    "without a lock file": needingTea("^1"),
    "with a lock file": { ...needingTea("^1"), ...lock },
    "in a workspace": { ...pot, "package.json": { workspaces: ["parts/*"] } },
    "in a file: dependency": { ...pot, "package.json": { dependencies: { pot: "./parts/pot" } } },
  })) {
    await t.test(name, async () => {
      const built = await build(t, { ...source, ...staleTea(".") }, variables);
      assert.equal(await built.call(), "tea 1.1.0");
    });
  }
});

test("a project that asks for nothing keeps the libraries that it brings", async (t) => {
  const { "index.js": code } = library("tea", "0.1.0");
  const source = { "index.js": answering("tea"), "node_modules/tea/index.js": code };
  const built = await build(t, { ...source, "package.json": { name: "own" } });
  assert.equal(await built.call(), "tea 0.1.0");
  assert.equal(built.log, "");
});

test("one file is copied, and loads from its zip", async (t) => {
  const code = '\uFEFFexport default () => ({ status: 200, body: "alone" });\r\n';
  const built = await build(t, code);
  assert.equal(fs.readFileSync(built.output, "utf8"), code);
  assert.equal(await built.call(), "alone");
});

test("the duration example", async (t) => {
  const ms = { ...library("ms", "2.1.3"), "index.js": "module.exports = (text) => text.length;" };
  const read = (name) => [name, fs.readFileSync(path.join(EXAMPLES, "duration", name))];
  const source = Object.fromEntries(["index.js", "package.json"].map(read));
  const built = await build(t, source, { NPM_REGISTRY: await startRegistry(t, [ms]) });
  assert.equal(await built.call({ target: "/?text=2h" }), '{"milliseconds":2}');
});
