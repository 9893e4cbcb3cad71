// The HTTP server: its limits, upgrades, links, and finishing the requests in flight at the end.
"use strict";

const { once } = require("node:events");
const http = require("node:http");
const { setImmediate } = require("node:timers/promises");
const { HttpExchange } = require("./http-exchange.cjs");
const { Scheduler } = require("./link/scheduler.cjs");
const { sendText } = require("./refusal.cjs");
const { Request } = require("./request.cjs");
const { Response } = require("./response.cjs");
const { closeWebSockets } = require("./websockets.cjs");

/** 64 KiB from the client, and room for what the router adds. */
const MAX_HEAD_BYTES = 80 * 1024;
const IDLE_MILLISECONDS = 300_000;
const METHODS = new Set(http.METHODS);
const STOPPING = "HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n";
/** What a function is told of a Unix socket. */
const LOOPBACK_ENDS = Object.getOwnPropertyDescriptors({
  remoteAddress: "127.0.0.1",
  remoteFamily: "IPv4",
  remotePort: 0,
  localAddress: "127.0.0.1",
  localPort: 0,
  address: () => ({ address: "127.0.0.1", family: "IPv4", port: 0 }),
});

class Server {
  #draining = false;
  /** @type {Map<Response, HttpExchange>} */
  #inFlight = new Map();

  /** @param {import("./runtime.cjs").Runtime} runtime */
  constructor(runtime) {
    runtime.server = this;
    this.links = new Scheduler((exchange) => {
      // Over HTTP, Node's parser does this.
      if (METHODS.has(exchange.method)) return runtime.call(exchange);
      return sendText(exchange.outlet, 400, "The method is not known.\n");
    });
    const inFlight = this.#inFlight;
    /** @this {Response} */
    function forget() {
      const exchange = inFlight.get(this);
      if (exchange) exchange.endedAt = Date.now();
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
      Object(request).res = response;
      request.originalUrl = request.url ?? "/";
      if (this.#draining) response.shouldKeepAlive = false;
      const exchange = new HttpExchange(request, response);
      inFlight.set(response, exchange);
      response.on("close", forget);
      runtime.handle(exchange);
    });
    this.http.maxHeadersCount = 0;
    this.http.on("upgrade", (incoming, socket, head) => {
      const request = /** @type {Request} */ (incoming);
      if (runtime.opensLink(request)) {
        this.links.accept(/** @type {import("node:net").Socket} */ (socket), head);
        return;
      }
      const upgrader = runtime.upgraderFor(request);
      if (!upgrader) this.#decline(request, socket, head);
      else if (this.#draining) socket.on("error", () => {}).end(STOPPING);
      else upgrader.accept(request, socket, head);
    });
  }

  /**
   * Serves an upgrade as an ordinary request. Node has let go of the connection by now, so it is
   * given to it anew, with the same request less the offer.
   * @param {Request} request
   * @param {import("node:stream").Duplex} socket
   * @param {Buffer} rest
   */
  #decline({ method, url, httpVersion, rawHeaders }, socket, rest) {
    let head = `${method} ${url} HTTP/${httpVersion}\r\n`;
    for (let index = 0; index < rawHeaders.length; index += 2) {
      if (rawHeaders[index].toLowerCase() === "upgrade") continue;
      head += `${rawHeaders[index]}: ${rawHeaders[index + 1]}\r\n`;
    }
    socket.unshift(Buffer.concat([Buffer.from(`${head}\r\n`, "latin1"), rest]));
    this.http.emit("connection", socket);
  }

  /**
   * @param {{fd: number} | {port: number}} address
   * @param {number} backlog
   */
  async listen(address, backlog) {
    // `listen` comes to this too, after it has loaded `node:cluster`, which slows the start.
    if ("fd" in address) Object(this.http)._listen2(null, null, null, backlog, address.fd);
    else this.http.listen(address, backlog);
    await once(this.http, "listening");
    if (Object(this.http.address()).port) return;
    this.http.prependListener("connection", (socket) => {
      Object.defineProperties(socket, LOOPBACK_ENDS);
    });
  }

  /** Stops accepting, and resolves when no request is in flight and no WebSocket is open. */
  async drain() {
    this.#draining = true;
    for (const response of this.#inFlight.keys()) response.shouldKeepAlive = false;
    // Closing drops idle connections, so first read the requests that have already arrived.
    await setImmediate();
    await setImmediate();
    this.http.close();
    const farewells = closeWebSockets();
    await this.untilDrained();
    await farewells;
  }

  /** Lets the process end when the function's own work has. */
  release() {
    this.http.closeAllConnections();
    this.links.release();
  }

  /** @returns {import("./invocation.cjs").Exchange[]} */
  get inFlight() {
    return [...this.#inFlight.values(), ...this.links.inFlight];
  }

  /** Resolves at once unless the instance is stopping. */
  async untilDrained() {
    // A response queued behind another on a connection that broke never closes.
    const isOpen = (/** @type {Response} */ response) => !response.req.socket.destroyed;
    while (this.#draining && ([...this.#inFlight.keys()].some(isOpen) || !this.links.isIdle)) {
      await new Promise((resolve) => setTimeout(resolve, 5));
    }
  }
}

exports.Server = Server;
