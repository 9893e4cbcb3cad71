// Rehearses a cold start, so that Node has loaded and compiled what the real one needs.
"use strict";

const { once } = require("node:events");
const { Duplex } = require("node:stream");
const { forgetShownNames } = require("./error-report.cjs");
const { load } = require("./loader.cjs");
const { Runtime } = require("./runtime.cjs");
const { Server } = require("./server.cjs");

/**
 * Sends one request over a stream in memory, and waits for the answer.
 * @param {Server} server
 * @param {string} line
 * @param {string} [body]
 */
async function exchange(server, line, body = "") {
  const connection = new Duplex({
    read() {},
    write(_chunk, _encoding, done) {
      done();
      this.emit("answer");
    },
  });
  const answered = once(connection, "answer");
  server.http.emit("connection", connection);
  connection.push(`${line} HTTP/1.1\r\nContent-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
  await answered;
  connection.destroy();
}

async function warmUp() {
  const name = "warm-up-function";
  // A bad value must fail the user's load, where they see it, and not this one.
  const { BODY_PARSER_LIMIT: limit } = process.env;
  delete process.env.BODY_PARSER_LIMIT;

  const runtime = new Runtime({ codeFolder: __dirname, key: undefined, shared: false });
  const server = new Server(runtime);
  await exchange(server, "POST /v2/specialize", JSON.stringify({ filepath: `${name}.cjs` }));
  await exchange(server, "GET /");
  await load({ location: __dirname, entryPoint: name, fileName: "" });
  await import(String("data:text/javascript,export default 0"));

  if (limit !== undefined) process.env.BODY_PARSER_LIMIT = limit;
  forgetShownNames();
}

module.exports = { warmUp };
