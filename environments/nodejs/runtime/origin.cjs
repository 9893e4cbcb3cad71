// What the router tells of the client's side of a request. It drops a client's own versions of
// these headers.
"use strict";

/** @typedef {(key: string) => string | string[] | undefined} LookUp Takes a lower-case name. */

const PARAMETER_PREFIX = "x-fission-params-";

/**
 * The last hop is the router's peer. Hops before it mean that the peer is a trusted proxy, which
 * has added the one before itself. The earlier ones may be the client's invention.
 * @param {LookUp} lookUp
 */
function clientAddress(lookUp) {
  const hops = lookUp("x-forwarded-for");
  if (!hops) return undefined;
  if (!hops.includes(",")) return String(hops);
  return String(lookUp("x-real-ip") ?? String(hops).split(",").at(-2)).trim();
}

/** @param {LookUp} lookUp */
function clientHost(lookUp) {
  return firstOf(lookUp("x-forwarded-host")) ?? firstOf(lookUp("host"));
}

/** @param {LookUp} lookUp */
function isSecure(lookUp) {
  return firstOf(lookUp("x-forwarded-proto")) === "https";
}

/** @param {LookUp} lookUp */
function prefixOf(lookUp) {
  return String(lookUp("x-forwarded-prefix") ?? "");
}

/** @param {ReturnType<LookUp>} value */
function firstOf(value) {
  return value?.includes(",") ? String(value).split(",")[0].trim() : value?.toString();
}

/**
 * What a socket would say if the client had connected to it. Frameworks that trust no proxy ask
 * the socket. A member is undefined if the router has not told.
 * @type {Record<string, (lookUp: LookUp) => unknown>}
 */
const SOCKET_MEMBERS = {
  encrypted: (lookUp) => isSecure(lookUp) || undefined,
  remoteAddress: clientAddress,
  remoteFamily(lookUp) {
    const address = clientAddress(lookUp);
    return address && (address.includes(":") ? "IPv6" : "IPv4");
  },
};

/**
 * Makes a request of Node's own look to an app as the client sent it.
 * @param {import("node:http").IncomingMessage} request
 */
function presentToApp(request) {
  const { headers } = request;
  const lookUp = (/** @type {string} */ key) => headers[key];
  if (headers["x-forwarded-host"] !== headers.host) headers.host = clientHost(lookUp);
  // Express's router goes on from this. `originalUrl` is left without the prefix, because apps
  // compare it with their own paths.
  Object(request).baseUrl = prefixOf(lookUp);
}

/**
 * The router sends a path parameter as UTF-8, and Node reads every header as Latin-1.
 * @param {string} key
 * @param {string} value
 */
function decodeParameter(key, value) {
  return key.startsWith(PARAMETER_PREFIX) ? Buffer.from(value, "latin1").toString() : value;
}

module.exports = {
  clientHost,
  decodeParameter,
  isSecure,
  prefixOf,
  presentToApp,
  SOCKET_MEMBERS,
};
