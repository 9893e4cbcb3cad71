// `main.cjs --prepare`, on a copy of the runtime.
"use strict";

const assert = require("node:assert/strict");
const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const Module = require("node:module");
const os = require("node:os");
const path = require("node:path");
const { test } = require("node:test");

const RUNTIME = path.join(__dirname, "../runtime");

test("preparing needs the libraries, and fills the cache where Node has one", (t) => {
  const copy = fs.mkdtempSync(path.join(os.tmpdir(), "fissile-nodejs-"));
  t.after(() => fs.rmSync(copy, { recursive: true }));
  const prepare = () => spawnSync(process.execPath, [`${copy}/main.cjs`, "--prepare"], { env: {} });
  const without = (name) => ({ recursive: true, filter: (file) => path.basename(file) !== name });

  fs.cpSync(RUNTIME, copy, without("node_modules"));
  const failed = prepare();
  assert.equal(failed.status, 1);
  assert.match(String(failed.stderr), /Cannot find module/);

  fs.rmSync(`${copy}/node_modules`, { recursive: true, force: true });
  fs.cpSync(`${RUNTIME}/node_modules`, `${copy}/node_modules`, without(".compile-cache"));
  const done = prepare();
  assert.deepEqual([done.status, String(done.stderr)], [0, ""]);
  const cache = `${copy}/node_modules/.compile-cache`;
  const entries = fs.existsSync(cache) ? fs.readdirSync(cache, { recursive: true }) : [];
  assert.equal(entries.length > 1, "enableCompileCache" in Module);
});
