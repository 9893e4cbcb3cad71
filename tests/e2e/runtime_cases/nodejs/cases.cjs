const { execFileSync, spawn, spawnSync } = require("node:child_process");
const { once } = require("node:events");
const { buffer } = require("node:stream/consumers");

const fail = () => {
  throw new Error("on purpose");
};

module.exports = {
  body: async (request) => (await buffer(request)).toString("hex"),
  path: (request) => decodeURIComponent(request.path),
  query: (request) => request.query.word,
  header: (request) => Buffer.from(request.get("X-Word"), "latin1"),
  cookie: (request) => Buffer.from(request.get("Cookie").split("word=")[1], "latin1"),
  form: (request) => request.body.word,
  scheme: (request) => request.protocol,
  host: (request) => request.get("Host"),
  prefix: (request) => request.get("X-Forwarded-Prefix"),
  async run(request) {
    const done = spawnSync("/bin/sh", ["-c", String(await buffer(request))]);
    return `${done.stdout}${done.status}`;
  },
  async stop() {
    const child = spawn("sleep", ["60"]);
    child.kill();
    const [, signal] = await once(child, "exit");
    return String(require("node:os").constants.signals[signal]);
  },
  library() {
    const program = `require(${JSON.stringify(__filename)}); process.stdout.write("found")`;
    return execFileSync(process.execPath, ["-e", program], { cwd: "/" });
  },
  fail,
  background: () => new Promise(() => setTimeout(fail)),
};
