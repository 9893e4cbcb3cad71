// An app: an `http.Server` that is given the routers' requests in place of connections.
"use strict";

const { fail } = require("../failure.cjs");
const { plainRequest } = require("../http-exchange.cjs");

/** A WebSocket's close frame with the code 1001. */
const GOING_AWAY = Buffer.from([0x88, 2, 0x03, 0xe9]);

class App {
  /** @type {Set<import("node:stream").Duplex>} */
  #webSockets = new Set();
  #onClose;

  /**
   * @param {import("node:http").Server} server
   * @param {() => unknown} [onClose]
   */
  constructor(server, onClose) {
    this.server = server;
    this.#onClose = onClose;
  }

  /** @param {import("../invocation.cjs").Exchange} exchange */
  serve = (exchange) => {
    const { request, response } = exchange.forApp();
    try {
      this.server.emit("request", request, response);
    } catch (error) {
      fail(response, error);
    }
  };

  takesUpgrade() {
    return this.server.listenerCount("upgrade") > 0;
  }

  /**
   * @param {import("../request.cjs").Request} request
   * @param {import("node:stream").Duplex} socket
   * @param {Buffer} head What the client sent after its request.
   */
  accept(request, socket, head) {
    if (request.headers.upgrade?.toLowerCase() === "websocket") {
      this.#webSockets.add(socket);
      socket.once("close", () => this.#webSockets.delete(socket));
    }
    try {
      this.server.emit("upgrade", plainRequest(request), socket, head);
    } catch (error) {
      socket.destroy();
      throw error;
    }
  }

  /** For when the last request has been answered. */
  async close() {
    for (const socket of this.#webSockets) if (socket.writable) socket.end(GOING_AWAY);
    await this.#onClose?.();
  }
}

exports.App = App;
