// `main.cjs --prepare`, on a copy of the runtime.
"use strict";

const assert = require("node:assert/strict");
const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const Module = require("node:module");
const os = require("node:os");
const path = require("node:path");
const { test } = require("node:test");
const { LinkedInstance, waitUntil } = require("./instance.cjs");

const RUNTIME = path.join(__dirname, "../runtime");

test("preparing needs the libraries, and fills caches that instances start from", async (t) => {
  const copy = fs.mkdtempSync(path.join(os.tmpdir(), "fissile-nodejs-"));
  t.after(() => fs.rmSync(copy, { recursive: true }));
  const prepare = () => spawnSync(process.execPath, [`${copy}/main.cjs`, "--prepare"], { env: {} });
  const without = (name) => ({ recursive: true, filter: (file) => path.basename(file) !== name });

  fs.cpSync(RUNTIME, copy, without("node_modules"));
  const failed = prepare();
  assert.equal(failed.status, 1);
  assert.match(String(failed.stderr), /Cannot find module/);

  fs.rmSync(`${copy}/node_modules`, { recursive: true, force: true });
  // The folder may be a link, through which the cache would land in the original.
  const libraries = fs.realpathSync(`${RUNTIME}/node_modules`);
  fs.cpSync(libraries, `${copy}/node_modules`, without(".compile-cache"));
  const done = prepare();
  assert.deepEqual([done.status, String(done.stderr)], [0, ""]);
  const cache = `${copy}/node_modules/.compile-cache`;
  const entries = fs.readdirSync(cache, { recursive: true });
  assert.equal(entries.length > 2, "enableCompileCache" in Module);

  fs.rmSync(`${copy}/server.cjs`);
  for (const bytecode of [undefined, "from another version"]) {
    if (bytecode) fs.writeFileSync(`${cache}/runtime.bytecode`, bytecode);
    const instance = await LinkedInstance.start(t, {}, `${copy}/main.cjs`);
    await instance.load(`import parse from "minimist";
      export default ({ request }) => ({ status: 200, body: parse([request.query.flag.trim()]) })`);
    assert.equal((await instance.request("/?flag=-a")).text, '{"_":[],"a":true}');
    assert.equal((await instance.request()).status, 500);
    await waitUntil(() => /TypeError/.test(instance.log));
    assert.doesNotMatch(instance.log, /runtime\.js/);
  }
});
