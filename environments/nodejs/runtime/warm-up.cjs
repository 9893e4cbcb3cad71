// Rehearses a cold start, so that Node has loaded and compiled what the real one needs.
"use strict";

const { once } = require("node:events");
const { Duplex } = require("node:stream");
const { forgetShownNames } = require("./error-report.cjs");
const { Runtime } = require("./runtime.cjs");
const { Server } = require("./server.cjs");

const KEY = "rehearsal";

/**
 * Sends one request over a stream in memory. It must succeed, or little has been rehearsed.
 * @param {Server} server
 * @param {string} line
 * @param {object} [body]
 */
async function exchange(server, line, body) {
  const connection = new Duplex({
    read() {},
    write(chunk, _encoding, done) {
      done();
      this.emit("answer", chunk);
    },
  });
  const answered = once(connection, "answer");
  const text = body ? JSON.stringify(body) : "";
  const head = [`${line} HTTP/1.1`, `Authorization: Bearer ${KEY}`];
  if (body) head.push("Content-Type: application/json", `Content-Length: ${text.length}`);
  server.http.emit("connection", connection);
  connection.push(`${head.join("\r\n")}\r\n\r\n${text}`);
  const answer = String(await answered);
  connection.destroy();
  if (!answer.startsWith("HTTP/1.1 200")) throw new Error(`${line} failed in warm-up: ${answer}`);
}

/**
 * @param {string} filepath
 * @param {string} functionName
 * @param {object} [body] Of the call.
 */
async function rehearse(filepath, functionName, body) {
  const server = new Server(new Runtime({ codeFolder: __dirname, key: KEY, shared: false }));
  await exchange(server, "POST /v2/specialize", { filepath, functionName, env: {} });
  await exchange(server, body ? "POST /" : "GET /", body);
}

async function warmUp() {
  // A bad value must fail the user's load, where they see it, and not this one.
  const { BODY_PARSER_LIMIT: limit } = process.env;
  delete process.env.BODY_PARSER_LIMIT;

  await rehearse(".", "warm-up-function");
  await rehearse("warm-up-module.mjs", "", {});
  await rehearse("warm-up-function.cjs", "");

  if (limit !== undefined) process.env.BODY_PARSER_LIMIT = limit;
  forgetShownNames();
}

module.exports = { warmUp };
