// Takes over the HTTP servers that a package starts. They open no port, where anyone could call them
// without passing the router.
"use strict";

const http = require("node:http");
const { setImmediate } = require("node:timers");

/** What `PORT` says. It is unusual, so that it hides no other server from the app. */
const PORT = 18888;

/** @typedef {{server: http.Server, port: number, options: unknown[]}} Taken */

const { listen } = http.Server.prototype;

class Listening {
  /** @type {Taken[]} */
  taken = [];
  /** Whether to take a server that asks for any free port, as a library's private one does. */
  takesAnyPort = false;
  /** What a closing server waits for. @type {() => Promise<void> | void} */
  untilIdle = () => {};
  onListen = () => {};

  constructor() {
    const listening = this;
    /** @this {http.Server} @param {any[]} options */
    http.Server.prototype.listen = function (...options) {
      const port = portOf(options[0]);
      if (Number.isNaN(port) || (port === 0 && !listening.takesAnyPort)) {
        return Reflect.apply(listen, this, options);
      }
      if (typeof options.at(-1) === "function") this.once("listening", options.pop());
      listening.#take({ server: this, port, options });
      return this;
    };
  }

  /** The server on `PORT`, or else the first. Another may be for metrics, say. */
  get server() {
    const wanted = Number(process.env.PORT);
    const onPort = this.taken.find(({ port }) => port === wanted);
    return (onPort ?? this.taken.find(({ port }) => port > 0) ?? this.taken[0])?.server;
  }

  /** @param {Taken} taken */
  #take(taken) {
    const { server } = taken;
    const address = { address: "127.0.0.1", family: "IPv4", port: taken.port || PORT };
    let isOpen = true;
    /** @param {() => void} [done] */
    const close = (done) => {
      isOpen = false;
      if (done) server.once("close", done);
      setImmediate(async () => {
        await this.untilIdle();
        server.emit("close");
      });
      return server;
    };
    Object.defineProperties(server, {
      address: { configurable: true, writable: true, value: () => ({ ...address }) },
      close: { configurable: true, writable: true, value: close },
      listening: { configurable: true, get: () => isOpen },
    });
    this.taken.push(taken);
    process.nextTick(() => server.emit("listening"));
    this.onListen();
  }

  stop() {
    Reflect.deleteProperty(http.Server.prototype, "listen");
  }

  /** Lets the servers listen after all, since they belong to one of Fission's functions. */
  release() {
    this.stop();
    for (const { server, options } of this.taken) {
      for (const name of ["address", "close", "listening"]) Reflect.deleteProperty(server, name);
      Reflect.apply(listen, server, options);
    }
  }
}

/**
 * @param {any} first The first argument of `listen`.
 * @returns {number} NaN for a path or a handle.
 */
function portOf(first) {
  const isOptions = typeof first === "object" && first !== null;
  if (isOptions && (first.path || !("port" in first))) return NaN;
  const port = isOptions ? first.port : first;
  return port == null || typeof port === "function" ? PORT : Number(port);
}

exports.Listening = Listening;
exports.PORT = PORT;
