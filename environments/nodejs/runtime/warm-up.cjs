// Rehearses a cold start, so that Node has loaded and compiled what the real one needs. It opens no
// socket, which others could reach.
"use strict";

const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const { Duplex } = require("node:stream");
const { setImmediate } = require("node:timers/promises");
const { forgetShownNames } = require("./error-report.cjs");
const { forgetRequests } = require("./failure.cjs");
const { CALL, CONSTANTS, HEADER_BYTES } = require("./link/frames.cjs");
const { Runtime } = require("./runtime.cjs");
const { Server } = require("./server.cjs");

const KEY = "rehearsal";
const HEADERS = "Host: localhost\r\nAccept: */*\r\n";

/** @param {string} [body] */
function describing(body) {
  return body ? `Content-Type: application/json\r\nContent-Length: ${body.length}\r\n` : "";
}

/**
 * Sends one request over a stream in memory. It must succeed, or little has been rehearsed.
 * @param {Server} server
 * @param {string} line
 * @param {string} headers
 * @param {string | Buffer} rest
 * @param {object} [members] Of the stream.
 */
async function send(server, line, headers, rest, members) {
  const connection = new Duplex({
    read() {},
    write(chunk, _encoding, done) {
      done();
      this.emit("answer", chunk);
    },
  });
  const answered = once(connection, "answer");
  const head = Buffer.from(`${line} HTTP/1.1\r\n${HEADERS}${headers}\r\n`);
  server.http.emit("connection", Object.assign(connection, members));
  connection.push(Buffer.concat([head, Buffer.from(rest)]));
  const answer = String(await answered);
  if (!/^HTTP\/1.1 (101|200)/.test(answer)) throw new Error(`${line} failed in warm-up: ${answer}`);
  return connection;
}

/** @param {number} type @param {string} head */
function frame(type, head, body = "") {
  const bytes = Buffer.from("\0".repeat(HEADER_BYTES) + head + body);
  bytes.writeUInt32LE(head.length + body.length, 0);
  bytes.writeUInt32LE(type === CALL ? head.length : 0, 8);
  bytes[12] = type;
  return bytes;
}

/**
 * The link's descriptor is /dev/null, which takes the answer and then reads as closed.
 * @param {Server} server
 * @param {string} line
 * @param {string} body
 */
async function callOnLink(server, line, body) {
  const fd = fs.openSync("/dev/null", "r+");
  const handle = { fd, useUserBuffer() {}, readStart() {}, onread() {} };
  const upgrade = `Connection: Upgrade\r\nUpgrade: fissile-mux/1\r\nX-Fissile-Mux: ${KEY}\r\n`;
  const frames = Buffer.concat([
    frame(CONSTANTS, "X-Fission-Function-Name: rehearsal\r\n"),
    frame(CALL, `${line}\r\n${HEADERS}${describing(body)}`, body),
  ]);
  await send(server, "GET /", upgrade, frames, { _handle: handle });
  while (!server.links.isIdle) await setImmediate();
  handle.onread();
  fs.closeSync(fd);
}

/**
 * @param {string} filepath
 * @param {string} functionName
 * @param {string} body Of the call.
 */
async function rehearse(filepath, functionName, body = "") {
  const server = new Server(new Runtime({ codeFolder: __dirname, key: KEY, shared: false }));
  const load = JSON.stringify({ filepath, functionName, env: {}, key: KEY });
  const bearer = `Authorization: Bearer ${KEY}\r\n`;
  const line = `${body ? "POST" : "GET"} /?name=value`;
  (await send(server, "POST /v2/specialize", bearer + describing(load), load)).destroy();
  (await send(server, line, `X-Fissile-Key: ${KEY}\r\n${describing(body)}`, body)).destroy();
  await callOnLink(server, line, body);
}

/** Gives what undoes a load's changes to the process. */
function snapshot() {
  const { argv, mainModule } = process;
  const [variables, directory] = [{ ...process.env }, process.cwd()];
  const { connect } = net.Socket.prototype;
  return () => {
    for (const name of Object.keys(process.env)) if (!(name in variables)) delete process.env[name];
    Object.assign(process.env, variables);
    Object.assign(process, { argv, mainModule });
    process.chdir(directory);
    net.Socket.prototype.connect = connect;
    Reflect.deleteProperty(http.Server.prototype, "listen");
    forgetShownNames();
    forgetRequests();
  };
}

async function warmUp() {
  const restore = snapshot();
  // A bad value must fail the user's load, where they see it, and not this one.
  delete process.env.BODY_PARSER_LIMIT;

  await rehearse(".", "warm-up-function");
  await rehearse("warm-up-module.mjs", "", "{}");
  await rehearse("warm-up-function.cjs", "");
  await rehearse("warm-up-app", "");
  restore();
}

module.exports = { warmUp };
