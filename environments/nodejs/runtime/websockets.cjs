// The WebSockets of one function: each is handed to it as `f(ws, clients)`.
"use strict";

const { once } = require("node:events");
const { setTimeout } = require("node:timers/promises");
const { describe } = require("./error-report.cjs");
const { library } = require("./libraries.cjs");

const GOING_AWAY = 1001;
const INTERNAL_ERROR = 1011;
/** How long a client has to return the last close frame. */
const FAREWELL_MILLISECONDS = 2000;
const LONGEST_TIMER = 2 ** 31 - 1;

/**
 * The servers that have been started, those of replaced functions included.
 * @type {Set<{clients: Set<any>}>}
 */
const servers = new Set();

class WebSockets {
  #handler;
  #timeout = process.env.TIMEOUT;
  /** @type {any} */
  #server;

  /** @param {Function} handler */
  constructor(handler) {
    this.#handler = handler;
  }

  /** @param {import("./request.cjs").Request} request */
  takesUpgrade(request) {
    return request.headers.upgrade?.toLowerCase() === "websocket";
  }

  /**
   * @param {import("./request.cjs").Request} request
   * @param {import("node:stream").Duplex} socket
   * @param {Buffer} head What the client sent after its request.
   */
  accept(request, socket, head) {
    if (!this.#server) {
      this.#server = new (library("ws").WebSocketServer)({ noServer: true });
      servers.add(this.#server);
    }
    this.#server.handleUpgrade(request, socket, head, async (/** @type {any} */ ws) => {
      ws.on("error", (/** @type {Error} */ error) => console.error(`WebSocket: ${error.message}`));
      keepAlive(ws, pingInterval(this.#timeout));
      try {
        await this.#handler.call(undefined, ws, this.#server.clients);
      } catch (error) {
        console.error(`The function failed on a WebSocket\n${describe(error)}`);
        ws.close(INTERNAL_ERROR);
      }
    });
  }
}

/**
 * TIMEOUT is a common name: a value that is no interval is taken to be meant for something else.
 * @param {string | undefined} setting
 */
function pingInterval(setting) {
  const milliseconds = Number(setting);
  return milliseconds >= 1 && milliseconds <= LONGEST_TIMER ? milliseconds : 60_000;
}

/**
 * Drops a client that has not answered one ping by the time of the next.
 * @param {any} ws
 * @param {number} milliseconds
 */
function keepAlive(ws, milliseconds) {
  // Functions written for Fission read this property.
  ws.isAlive = true;
  ws.on("pong", () => (ws.isAlive = true));
  const check = () => {
    if (!ws.isAlive) return ws.terminate();
    ws.isAlive = false;
    ws.ping();
  };
  // Timers run before sockets are read: after a busy spell, let a waiting pong arrive first.
  const timer = setInterval(() => setImmediate(check), milliseconds);
  ws.on("close", () => clearInterval(timer));
}

/** Says goodbye on every socket, and resolves when the clients have, or have had the time. */
async function closeWebSockets() {
  const clients = [...servers].flatMap((server) => [...server.clients]);
  for (const ws of clients) ws.close(GOING_AWAY);
  const closed = Promise.allSettled(clients.map((ws) => once(ws, "close")));
  await Promise.race([closed, setTimeout(FAREWELL_MILLISECONDS)]);
}

exports.closeWebSockets = closeWebSockets;
exports.WebSockets = WebSockets;
