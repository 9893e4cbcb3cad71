// The HTTP server: its limits, and finishing the requests in flight at the end.
"use strict";

const { once } = require("node:events");
const http = require("node:http");
const { setImmediate } = require("node:timers/promises");
const { Request } = require("./request.cjs");
const { Response } = require("./response.cjs");

/** 64 KiB from the client, and room for what the router adds. */
const MAX_HEAD_BYTES = 80 * 1024;
const IDLE_MILLISECONDS = 300_000;

class Server {
  #draining = false;
  /** @type {Set<Response>} */
  #inFlight = new Set();

  /** @param {(request: Request, response: Response) => void} handle */
  constructor(handle) {
    const inFlight = this.#inFlight;
    /** @this {Response} */
    function forget() {
      inFlight.delete(this);
    }
    const options = /** @type {http.ServerOptions} */ ({
      IncomingMessage: Request,
      ServerResponse: Response,
      maxHeaderSize: MAX_HEAD_BYTES,
      keepAliveTimeout: IDLE_MILLISECONDS,
      headersTimeout: IDLE_MILLISECONDS,
      requestTimeout: 0, // The router enforces the function's time limit.
      requireHostHeader: false,
      noDelay: true,
    });
    this.http = http.createServer(options, (incoming, outgoing) => {
      const request = /** @type {Request} */ (incoming);
      const response = /** @type {Response} */ (outgoing);
      request.res = response;
      request.originalUrl = request.url ?? "/";
      if (this.#draining) response.shouldKeepAlive = false;
      inFlight.add(response);
      response.on("close", forget);
      handle(request, response);
    });
    this.http.maxHeadersCount = 0;
  }

  /**
   * @param {{fd: number} | {host: string, port: number}} address
   * @param {number} backlog
   */
  async listen(address, backlog) {
    await once(this.http.listen(address, backlog), "listening");
  }

  /** Stops accepting, and resolves when no request is in flight. */
  async drain() {
    this.#draining = true;
    for (const response of this.#inFlight) response.shouldKeepAlive = false;
    // Closing drops idle connections, so first read the requests that have already arrived.
    await setImmediate();
    await setImmediate();
    this.http.close();
    // A response queued behind another on a connection that broke never closes.
    while ([...this.#inFlight].some((response) => !response.req.socket.destroyed)) {
      await new Promise((resolve) => setTimeout(resolve, 5));
    }
  }
}

exports.Server = Server;
