// Requests to control, which is the only server that the console talks to.

import * as session from "./session.js";

/** @import { Name } from "./types.js" */
/** @typedef {Record<string, string | number>} Query */

const SIGN_OUT_TIMEOUT_MS = 5000;

/** Dispatches `away` when a request gets no answer, and `back` when one does. */
export const reachability = new EventTarget();

/** Milliseconds by which the server's clock is ahead. */
let skew = 0;

export class ApiError extends Error {
  /**
   * @param {string} reason The API's fixed word, or `Away`.
   * @param {string} message
   */
  constructor(reason, message) {
    super(message);
    this.reason = reason;
  }
}

/**
 * @param {unknown} error
 * @param {string} reason
 */
export function hasReason(error, reason) {
  return error instanceof ApiError && error.reason === reason;
}

/** The server's time, in milliseconds. */
export function now() {
  return Date.now() + skew;
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {RequestInit} options
 */
async function send(path, query, options) {
  // Relative to the console, so that a proxy may put both under a prefix.
  const url = new URL(`..${path}`, location.href);
  for (const [key, value] of Object.entries(query)) {
    if (value !== "") url.searchParams.set(key, String(value));
  }
  const response = await fetch(url, { ...options, cache: "no-store" }).catch((error) => {
    if (error.name === "AbortError") throw error;
    reachability.dispatchEvent(new Event("away"));
    throw new ApiError("Away", "The server does not answer.");
  });
  reachability.dispatchEvent(new Event("back"));
  // The header has only whole seconds, so a small difference means nothing.
  const ahead = Date.parse(response.headers.get("Date") ?? "") + 500 - Date.now();
  skew = Math.abs(ahead) > 3000 ? ahead : 0;
  return response;
}

/** @param {Response} response */
async function failureOf(response) {
  const text = await response.text();
  try {
    const { reason, message } = JSON.parse(text);
    if (message) return new ApiError(reason, message);
  } catch {
    // The dead letters' errors are plain text, and so may a proxy's be.
  }
  return new ApiError("", text.trim().slice(0, 500) || `The server answered ${response.status}.`);
}

/** @param {{ ticket: string } | { token: string }} proof */
export async function signIn(proof) {
  const headers = { "Content-Type": "application/json" };
  const options = { method: "POST", headers, body: JSON.stringify(proof) };
  const response = await send("/console/session", {}, options);
  if (response.status === 401) {
    const spent = "That link has been used, or has expired. Run the command again for a new one.";
    throw new ApiError("Unauthorized", "ticket" in proof ? spent : "That token is wrong.");
  }
  if (!response.ok) throw await failureOf(response);
  session.begin((await response.json()).session);
}

/** Forgets the session at once, and has the server revoke it, so that no copy of it works. */
export async function signOut() {
  const headers = { Authorization: `Bearer ${session.current()}` };
  session.end();
  const signal = AbortSignal.timeout(SIGN_OUT_TIMEOUT_MS);
  // With `keepalive` the request outlives a tab that is closed right after the click.
  const options = { method: "DELETE", headers, keepalive: true, signal };
  const response = await send("/console/session", {}, options).catch(() => undefined);
  if (response?.ok || response?.status === 401 || session.current()) return;
  const cause = response ? `answered ${response.status}` : "could not be reached";
  session.end(
    `This browser is signed out, but the session is not revoked: the server ${cause}. ` +
      "To revoke it, run “fissile console --sign-out-all”.",
  );
}

/**
 * Gives a response whose status is a success.
 * @param {string} method
 * @param {string} path
 * @param {{ query?: Query, body?: unknown, signal?: AbortSignal }} options
 */
export async function request(method, path, { query = {}, body, signal } = {}) {
  const sent = session.current();
  const headers = {
    Accept: "application/json",
    Authorization: `Bearer ${sent}`,
    "Content-Type": "application/json",
  };
  const response = await send(path, query, { method, headers, body: JSON.stringify(body), signal });
  if (response.status === 401 && sent && sent === session.current()) {
    session.end("Your session has ended. Sign in again to go on where you were.");
  }
  if (!response.ok) throw await failureOf(response);
  return response;
}

/**
 * @param {string} path
 * @param {Query} [query]
 * @param {AbortSignal} [signal]
 */
export async function get(path, query, signal) {
  return (await request("GET", path, { query, signal })).json();
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {unknown} [body]
 */
export async function post(path, query, body) {
  const text = await (await request("POST", path, { query, body })).text();
  return text ? JSON.parse(text) : undefined;
}

/**
 * Changes an object, starting again if it was written meanwhile. Gives its new metadata.
 * @template T
 * @param {string} collection
 * @param {Name} name
 * @param {(object: T) => void} edit
 */
export async function update(collection, { namespace, name }, edit) {
  const [path, query] = [`${collection}/${name}`, { namespace }];
  for (let attempt = 1; ; attempt++) {
    const body = await get(path, query);
    edit(body);
    try {
      return await (await request("PUT", path, { query, body })).json();
    } catch (error) {
      if (attempt === 8 || !hasReason(error, "Conflict")) throw error;
    }
  }
}
