// The router's side of a link, as far as the tests need it. docs/mux.md has the protocol.
"use strict";

const net = require("node:net");
const { PassThrough } = require("node:stream");
const frames = require("../runtime/link/frames.cjs");

const KEY = "0123456789abcdef";
const OPENING =
  "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: fissile-mux/1\r\n" +
  `X-Fissile-Mux: ${KEY}\r\n\r\n`;

function frame(type, number, { count = 0, flags = 0, payload = Buffer.alloc(0) } = {}) {
  const header = Buffer.alloc(frames.HEADER_BYTES);
  const words = [payload.length, number, count, type | (flags << 8)];
  words.forEach((word, index) => header.writeUInt32LE(word, 4 * index));
  return Buffer.concat([header, payload]);
}

function parseLines(lines) {
  const headers = {};
  for (const [, name, value] of lines.matchAll(/^([^:\r\n]+): (.*)\r$/gm)) {
    const key = name.toLowerCase();
    headers[key] = key === "set-cookie" ? [...(headers[key] ?? []), value] : value;
  }
  return headers;
}

/** The body of an answer, with the members of an HTTP client's response. */
class Answer extends PassThrough {
  interim = [];
  /** Resolves with this answer when its head, or its end, has come. */
  opened = new Promise((resolve) => this.once("head", () => resolve(this)));
  /** Resolves with the type of the last frame. */
  ending = new Promise((resolve) => this.once("last", resolve));

  take(type, flags, status, head, body) {
    if (type === frames.ANSWER && status < 200) {
      this.interim.push([status, parseLines(head)]);
    } else if (type === frames.ANSWER) {
      this.statusCode = status;
      this.statusMessage = head.slice(0, head.indexOf("\r"));
      this.headers = parseLines(head);
      this.emit("head");
    }
    if (type === frames.TRAILERS) this.trailers = parseLines(body.toString("latin1"));
    else if (body.length > 0) this.write(body);
    if (type === frames.BEGIN || (type < frames.TRAILERS && !(flags & frames.END))) return;
    this.emit("head");
    this.emit("last", type);
    if (type <= frames.TRAILERS) this.end();
    else this.on("error", () => {}).destroy(new Error(`Ended by a frame of type ${type}`));
  }
}

class Link {
  #answers = [];
  #input = Buffer.alloc(0);

  constructor(address) {
    this.socket = net.connect(address).on("error", () => {});
    this.socket.write(OPENING);
    this.socket.once("data", (first) => {
      this.socket.on("data", (bytes) => this.#receive(bytes));
      this.#receive(first.subarray(first.indexOf("\r\n\r\n") + 4));
    });
  }

  /** Frames that are sent in one tick go out in one write. */
  send(...what) {
    this.socket.cork();
    this.socket.write(frame(...what));
    process.nextTick(() => this.socket.uncork());
  }

  /** A header whose value is a list is repeated. */
  call(target, { method = "GET", headers = {}, body, flags = 0 } = {}) {
    const all = { Host: "localhost", ...headers };
    if (body !== undefined) all["Content-Length"] = Buffer.byteLength(body);
    const lines = Object.entries(all).flatMap(([name, values]) => {
      return [values].flat().map((value) => `${name}: ${value}\r\n`);
    });
    const head = Buffer.from(`${method} ${target}\r\n${lines.join("")}`, "latin1");
    const answer = Object.assign(new Answer(), { number: this.#answers.length });
    this.#answers.push(answer);
    const payload = Buffer.concat([head, Buffer.from(body ?? "")]);
    this.send(frames.CALL, answer.number, { count: head.length, flags, payload });
    return answer;
  }

  #receive(bytes) {
    let input = Buffer.concat([this.#input, bytes]);
    while (input.length >= 16 && input.length >= 16 + input.readUInt32LE(0)) {
      const [length, number, count] = [0, 4, 8].map((at) => input.readUInt32LE(at));
      const head = input.toString("latin1", 16, 16 + count);
      const body = input.subarray(16 + count, 16 + length);
      this.#answers[number].take(input[12], input[13], input.readUInt16LE(14), head, body);
      if (body.length > 0) this.send(frames.WINDOW, number, { count: body.length });
      input = input.subarray(16 + length);
    }
    this.#input = input;
  }
}

module.exports = { KEY, Link };
