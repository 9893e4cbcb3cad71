// The request and the response of a call that came over HTTP.
"use strict";

const { IncomingMessage, ServerResponse } = require("node:http");
const { decodeParameter, prefixOf, presentToApp, SOCKET_MEMBERS } = require("./origin.cjs");
const { Refusal, tooLarge } = require("./refusal.cjs");

/** @typedef {import("./request.cjs").Request} Request */
/** @typedef {import("./response.cjs").Response} Response */

const ADDED_TO_REQUEST = ["body", "rawBody", "originalUrl", "params", "res"];

/** What each socket said before it spoke for a client. @type {WeakMap<object, any>} */
const peers = new WeakMap();

class HttpExchange {
  asyncId = 0;
  endedAt = 0;

  /** @param {Request} request @param {Response} response */
  constructor(request, response) {
    this.request = request;
    this.response = this.outlet = response;
  }

  /** @param {string} key */
  header(key) {
    return /** @type {string | undefined} */ (this.request.headers[key]);
  }

  /**
   * Resolves with the whole body, and leaves it in the stream. Past the limit the rest is dropped,
   * so that the client gets to see the refusal. It must be called as soon as the head has come.
   * @param {import("./request-body.cjs").Limit} limit
   * @returns {Promise<Buffer>}
   */
  peekBody(limit) {
    const { request } = this;
    const { push } = request;
    /** @type {Buffer[]} */
    const chunks = [];
    let size = 0;
    return new Promise((resolve, reject) => {
      const onClose = () => reject(new Refusal(400, "The request body was cut short."));
      request.once("close", onClose);
      // Reading the stream would end it, so the bytes are taken on their way in.
      request.push = (chunk) => {
        if (chunk === null) {
          const body = Buffer.concat(chunks);
          request.off("close", onClose).push = push;
          if (body.length > 0) request.push(body);
          resolve(body);
          return request.push(null);
        }
        size += chunk.length;
        if (size <= limit.bytes) chunks.push(chunk);
        else if (size - chunk.length <= limit.bytes) reject(tooLarge(limit));
        return true;
      };
    });
  }

  forApp() {
    const { request, response } = this;
    Reflect.deleteProperty(response, "locals");
    Object.setPrototypeOf(response, ServerResponse.prototype);
    return { request: plainRequest(request), response };
  }
}

/**
 * Takes Express's members off a request, which another framework could take for its own work.
 * @param {Request} request
 * @returns {IncomingMessage}
 */
function plainRequest(request) {
  for (const name of ADDED_TO_REQUEST) Reflect.deleteProperty(request, name);
  presentToApp(Object.setPrototypeOf(request, IncomingMessage.prototype));
  return request;
}

/**
 * Makes a router's request, and its socket until the next one, speak for the client.
 * @param {Request} request
 */
function speakForClient(request) {
  const { headers, socket } = request;
  const peer = peerOf(socket);
  const lookUp = (/** @type {string} */ key) => headers[key];
  for (const [name, read] of Object.entries(SOCKET_MEMBERS)) {
    const value = read(lookUp) ?? peer[name];
    if (value === Reflect.get(socket, name)) continue;
    Object.defineProperty(socket, name, { value, writable: true, configurable: true });
  }
  for (const [key, value] of Object.entries(headers)) {
    if (typeof value === "string") headers[key] = decodeParameter(key, value);
  }
  request.baseUrl = prefixOf(lookUp);
}

/**
 * Who is really at the other end.
 * @param {import("node:net").Socket} socket
 * @returns {Record<string, string | undefined>}
 */
function peerOf(socket) {
  if (!peers.has(socket)) {
    peers.set(socket, { remoteAddress: socket.remoteAddress, remoteFamily: socket.remoteFamily });
  }
  return peers.get(socket);
}

exports.HttpExchange = HttpExchange;
exports.peerOf = peerOf;
exports.plainRequest = plainRequest;
exports.speakForClient = speakForClient;
