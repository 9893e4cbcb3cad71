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
const { test } = require("node:test");
const { setTimeout } = require("node:timers/promises");
const { KEY, Link } = require("./link.cjs");

const RUNTIME = path.join(__dirname, "../runtime/main.cjs");
const EXAMPLES = path.join(__dirname, "../../../examples/nodejs");

async function waitUntil(condition) {
  const deadline = Date.now() + 60_000;
  for (;;) {
    const outcome = await condition();
    if (outcome) return outcome;
    assert.ok(Date.now() < deadline, "the condition never held");
    await setTimeout(10);
  }
}

class Instance {
  printed = "";
  folder = fs.mkdtempSync(path.join(os.tmpdir(), "fissile-nodejs-"));

  /** The instance lasts as long as the test `t`. */
  static async start(t, variables = {}, main = RUNTIME) {
    const instance = new this();
    const ownPort = variables.FISSILE_LISTEN_FD === "";
    const listener = net.createServer().listen(0, "127.0.0.1");
    await once(listener, "listening");
    instance.port = listener.address().port;
    instance.process = spawn(process.execPath, [main], {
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
      stream.on("data", (text) => (instance.printed += text));
    }
    t.after(() => {
      instance.process.kill("SIGKILL");
      fs.rmSync(instance.folder, { recursive: true });
    });
    return instance;
  }

  /** Without the marks that start its lines. */
  get log() {
    return this.printed.replace(/^\[fissile \S+ \S+\] /gm, "");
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
      logMarks: true,
      ...members,
    });
    return this.request("/v2/specialize", { body, headers });
  }

  async load(code, options) {
    const answer = await this.specialize(code, options);
    assert.equal(answer.status, 200, answer.text);
  }
}

/** Is called as Fissile's router does it: on a link, unless the body is an upload. */
class LinkedInstance extends Instance {
  #link;

  get link() {
    return (this.#link ??= new Link({ host: "127.0.0.1", port: this.port }));
  }

  open(target = "/", { body, method = body === undefined ? "GET" : "POST", headers } = {}) {
    const isUpload = body?.length > 65536 || headers?.["Transfer-Encoding"];
    if (isUpload || target === "/v2/specialize") {
      return super.open(target, { body, method, headers: { ...headers, "X-Fissile-Key": KEY } });
    }
    return this.link.call(target, { body, method, headers }).opened;
  }

  specialize(code, options) {
    return super.specialize(code, { key: KEY, ...options });
  }
}

/** Runs a test on each transport. `run` gets the class of instance as its second argument. */
function testBoth(name, run) {
  test(`${name}, over HTTP`, (t) => run(t, Instance));
  test(`${name}, on a link`, (t) => run(t, LinkedInstance));
}

/** Starts a function that evaluates the expression sent with each request. */
async function evaluator(t, Kind, parameters = "") {
  const instance = await Kind.start(t);
  // The response is taken only if the expression names it, since a link builds it on first use.
  await instance.load(`
    const { Readable, PassThrough } = require("node:stream");
    module.exports = (context${parameters}) => {
      const { request } = context;
      const response = /\\bresponse\\b/.test(request.query.code) && context["response"];
      return eval(request.query.code);
    };`);
  const target = (code) => `/a?code=${encodeURIComponent(code)}`;
  return { instance, target, evaluate: (code, options) => instance.request(target(code), options) };
}

module.exports = { evaluator, EXAMPLES, Instance, LinkedInstance, testBoth, waitUntil };
