// Lets an app call itself on the port that it believes to listen on, as Next.js does after a server
// action. Otherwise such a request, with its user's cookies, would go to whoever has that port.
"use strict";

const fs = require("node:fs");
const net = require("node:net");

const LOOPBACK = /^(localhost|127\.0\.0\.1|0\.0\.0\.0|::1?)$/;

/** @type {WeakMap<net.Server, string>} */
const paths = new WeakMap();

/**
 * A socket in a folder of this instance's own, made at its first use.
 * @param {net.Server} server
 */
function pathTo(server) {
  if (!paths.has(server)) {
    const folder = fs.mkdtempSync(`${require("node:os").tmpdir()}/app-`);
    const door = net.createServer((socket) => server.emit("connection", socket));
    door.listen({ path: `${folder}/socket`, exclusive: true }).unref();
    process.once("exit", () => fs.rmSync(folder, { recursive: true, force: true }));
    paths.set(server, `${folder}/socket`);
  }
  return paths.get(server);
}

/** @param {import("../listening.cjs").Listening} listening */
function connectOwnPorts(listening) {
  const { connect } = net.Socket.prototype;
  /** @this {net.Socket} @param {any[]} given */
  net.Socket.prototype.connect = function (...given) {
    // `net.connect` passes the options and the listener as one array.
    const [options, done] = Array.isArray(given[0]) ? given[0] : Object(net)._normalizeArgs(given);
    const isLocal = !options.path && LOOPBACK.test(options.host || "localhost");
    const isAsked = (/** @type {any} */ { server }) => server.address().port === +options.port;
    const taken = isLocal && listening.taken.find(isAsked);
    return Reflect.apply(connect, this, taken ? [{ path: pathTo(taken.server) }, done] : given);
  };
}

exports.connectOwnPorts = connectOwnPorts;
