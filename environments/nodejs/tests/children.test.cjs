// Child processes and threads, and a server that is run in the runtime's place.
"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const fs = require("node:fs");
const { test } = require("node:test");
const { Instance, LinkedInstance, waitUntil } = require("./instance.cjs");

const BEARER = { Authorization: "Bearer the-secret" };
const START = { FISSILE_SPECIALIZE_KEY: "the-secret" };
/** Prints the shell's sockets beyond its standard three, and the variables that have the key. */
const LEAKS = "ls -l /proc/$$/fd | grep -v ' [012] ->' | grep socket; env | grep the-secret; true";

test("children find the package's libraries and commands, and nothing of the runtime's", async (t) => {
  const instance = await LinkedInstance.start(t, START);
  const filepath = instance.write({
    "node_modules/tea/index.js": 'module.exports = "tea";',
    "node_modules/.bin/brew": '#!/usr/bin/env node\nprocess.stdout.write(require("tea"))',
    "child.js": 'process.send(require("tea"), () => process.exit())',
    "index.js": `const { execSync, execFileSync, fork } = require("child_process");
      const { Worker } = require("worker_threads");
      const heard = async (child) => (await require("events").once(child, "message"))[0];
      module.exports = async () => ({ status: 200, body: [
        await heard(fork(__dirname + "/child.js")),
        await heard(new Worker('require("worker_threads").parentPort.postMessage(require("tea"))', { eval: true })),
        execFileSync(process.execPath, ["-p", 'require("tea")']),
        execSync("brew"),
        execSync(${JSON.stringify(LEAKS)}),
      ].join() });`,
  });
  fs.chmodSync(`${filepath}/node_modules/.bin/brew`, 0o755);
  await instance.load(null, { filepath, headers: BEARER });
  assert.equal((await instance.request()).text, "tea,tea,tea\n,tea,");
});

test("a single file can fork itself, with the libraries that it is given", async (t) => {
  const instance = await Instance.start(t);
  await instance.load(`const parse = require("minimist");
    if (process.send) process.send(parse(["-a"]), () => process.exit());
    module.exports = (context, callback) => {
      require("child_process").fork(__filename).on("message", (body) => callback(200, body));
    };`);
  assert.equal((await instance.request()).text, '{"_":[],"a":true}');
});

test("a command takes the runtime's place, its port and its SIGTERM", async (t) => {
  const instance = await Instance.start(t, { ...START, FISSILE_LISTEN_FD: "" });
  await waitUntil(() => instance.request("/healthz").catch(() => false));
  const directory = instance.write({
    "node_modules/.bin/serve": `#!/usr/bin/env node
      require("http").createServer((q, s) => s.end(process.cwd() + process.env.NODE_ENV)).listen(process.env.PORT);
      process.on("SIGTERM", () => process.exit(7));`,
  });
  fs.chmodSync(`${directory}/node_modules/.bin/serve`, 0o755);
  const command = ["/bin/sh", "-c", `${LEAKS}; grep SigIgn /proc/self/status; exec serve`];
  const load = { command, directory, env: { PORT: String(instance.port) }, headers: BEARER };
  assert.equal((await instance.specialize("", { ...load, command: "sh" })).status, 400);
  const { status, headers } = await instance.specialize("", load);
  assert.deepEqual([status, headers["x-fissile-offers"]], [200, "command"]);
  const { text } = await waitUntil(() => instance.request().catch(() => false));
  assert.equal(text, `${directory}production`);
  // The C library has two signals of its own, which posix_spawn leaves ignored.
  assert.match(instance.log, /^SigIgn:\s+0{7}[01][08]0{7}\n$/);
  instance.process.kill("SIGTERM");
  assert.deepEqual(await once(instance.process, "exit"), [7, null]);

  const shared = await Instance.start(t, { FISSILE_SHARED: "1" });
  assert.match((await shared.specialize("", { ...load, uid: "a" })).text, /not "infinite"/);
});
