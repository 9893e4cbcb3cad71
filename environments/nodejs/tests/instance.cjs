// Starts the Node.js runtime as the executor does, and talks to it.
"use strict";

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const os = require("node:os");
const path = require("node:path");
const { buffer } = require("node:stream/consumers");
const { setTimeout } = require("node:timers/promises");

const RUNTIME = path.join(__dirname, "../runtime/main.cjs");
const EXAMPLES = path.join(__dirname, "../../../examples/nodejs");

async function waitUntil(condition) {
  const deadline = Date.now() + 60_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, "the condition never held");
    await setTimeout(10);
  }
}

class Instance {
  log = "";
  folder = fs.mkdtempSync(path.join(os.tmpdir(), "fissile-nodejs-"));

  /** The instance lasts as long as the test `t`. */
  static async start(t, variables = {}) {
    const instance = new Instance();
    const ownPort = variables.FISSILE_LISTEN_FD === "";
    const listener = net.createServer().listen(0, "127.0.0.1");
    await once(listener, "listening");
    instance.port = listener.address().port;
    instance.process = spawn(process.execPath, [RUNTIME], {
      env: {
        PATH: process.env.PATH,
        FISSILE_LISTEN_FD: "3",
        RUNTIME_PORT: String(instance.port),
        USERFUNCVOL: instance.folder,
        ...variables,
      },
      stdio: ["ignore", "pipe", "pipe", ownPort ? "ignore" : listener._handle.fd],
    });
    listener.close();
    for (const stream of [instance.process.stdout, instance.process.stderr]) {
      stream.on("data", (text) => (instance.log += text));
    }
    t.after(() => {
      instance.process.kill("SIGKILL");
      fs.rmSync(instance.folder, { recursive: true });
    });
    return instance;
  }

  /** Resolves with the response as soon as its head arrives. */
  async open(target = "/", { body, method = body === undefined ? "GET" : "POST", ...more } = {}) {
    const options = { host: "127.0.0.1", port: this.port, path: target, method, ...more };
    const [response] = await once(http.request(options).end(body), "response");
    return response;
  }

  async request(target, options) {
    const response = await this.open(target, options);
    const text = (await buffer(response)).toString();
    return { status: response.statusCode, headers: response.headers, text };
  }

  /** Stores a package: the text or bytes of one file, or an object of them by path. */
  write(code) {
    const location = path.join(fs.mkdtempSync(path.join(this.folder, "p")), "deployarchive");
    const single = typeof code === "string" || Buffer.isBuffer(code);
    for (const [name, content] of single ? [["", code]] : Object.entries(code)) {
      const file = path.join(location, name);
      fs.mkdirSync(path.dirname(file), { recursive: true });
      fs.writeFileSync(file, content);
    }
    return location;
  }

  specialize(code, { entry = "", uid = "", headers, ...members } = {}) {
    const body = JSON.stringify({
      filepath: members.filepath ?? this.write(code),
      functionName: entry,
      FunctionMetadata: { uid },
      fileName: "hello.js",
      ...members,
    });
    return this.request("/v2/specialize", { body, headers });
  }

  async load(code, options) {
    const answer = await this.specialize(code, options);
    assert.equal(answer.status, 200, answer.text);
  }
}

module.exports = { EXAMPLES, Instance, waitUntil };
