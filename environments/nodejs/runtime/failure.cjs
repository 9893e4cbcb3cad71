// Gives each error to the request whose code raised it, also one that escapes from a timer or a
// promise that nobody awaits, and tells the log whose code is printing.
//
// Following a request through callbacks and promises has a price for each of them. So an instance
// that is busy, and has lately had no such error and no output from a callback, does without, and
// goes by what else it knows.
"use strict";

const {
  AsyncLocalStorage,
  executionAsyncId,
  executionAsyncResource,
  triggerAsyncId,
} = require("node:async_hooks");
const { setInterval, clearInterval, setTimeout } = require("node:timers");
const { describe } = require("./error-report.cjs");
const { ID_HEADER, logError } = require("./log-marks.cjs");
const { sendText } = require("./refusal.cjs");

/** @typedef {import("./invocation.cjs").Exchange} Exchange */

const FAILED = "Internal server error";
/** An instance is busy while it has this many calls in a period. */
const BUSY_CALLS = 500;
const PERIOD_MILLISECONDS = 1000;
/** How long requests are followed at any rate, after such an error and after such output. */
const WARY_MILLISECONDS = 600_000;
const PRINTING_MILLISECONDS = 60_000;
/** What a call leaves running may go on to work for others, as a pool's connection does. */
const LINGER_MILLISECONDS = 1000;
/** How long the only open request has to answer, after an error that may not be its own. */
const GRACE_MILLISECONDS = 1000;

/** @type {AsyncLocalStorage<Exchange>} */
const storage = new AsyncLocalStorage();
/** Runs while requests are not followed. @type {NodeJS.Timeout | undefined} */
let pause;
let calls = 0;
let countedFrom = 0;
let waryUntil = 0;
/** Requests that are followed have a higher `asyncId`. */
let followedFrom = 0;
/** The request whose first step is on the stack. @type {Exchange | undefined} */
let beginning;

/**
 * @template T
 * @param {Exchange} exchange
 * @param {(exchange: Exchange) => T} serve
 */
function attend(exchange, serve) {
  exchange.asyncId = executionAsyncId();
  if (++calls === BUSY_CALLS && !pause) pauseIfBusy();
  beginning = exchange;
  try {
    return pause ? serve(exchange) : storage.run(exchange, serve, exchange);
  } finally {
    beginning = undefined;
  }
}

/** The request id for a line that is being printed, unless it could be another call's. */
function printingId() {
  if (beginning) return beginning.header(ID_HEADER);
  const owner = storage.getStore();
  if (!owner && !pause) return undefined;
  const now = Date.now();
  if (owner?.endedAt && now - owner.endedAt > LINGER_MILLISECONDS) return undefined;
  waryUntil = Math.max(waryUntil, now + PRINTING_MILLISECONDS);
  if (pause) resume();
  // A socket's callbacks run in the context of the call that opened it, whoever uses it now.
  return "readStart" in executionAsyncResource() ? undefined : owner?.header(ID_HEADER);
}

/**
 * Node's parser feeds a body from outside the request's context, and so calls its listeners.
 * @param {Exchange} exchange
 */
function attendBody(exchange) {
  const { request } = exchange;
  const { push } = request;
  request.push = (chunk) => {
    const feed = () => push.call(request, chunk);
    try {
      return pause ? feed() : storage.run(exchange, feed);
    } catch (error) {
      fail(exchange.outlet, error);
      return true;
    }
  };
}

/** Spares a load the price of following, which begins again with the next request. */
function forgetRequests() {
  storage.disable();
}

function pauseIfBusy() {
  const now = Date.now();
  const isBusy = now - countedFrom < PERIOD_MILLISECONDS;
  [calls, countedFrom] = [0, now];
  if (!isBusy || now < waryUntil) return;
  storage.disable();
  followedFrom = Infinity;
  pause = setInterval(() => (calls < BUSY_CALLS ? resume() : (calls = 0)), PERIOD_MILLISECONDS);
  pause.unref();
}

function resume() {
  clearInterval(pause);
  pause = undefined;
  [calls, countedFrom, followedFrom] = [0, Date.now(), executionAsyncId()];
}

/**
 * @param {unknown} error
 * @param {string} label For the log.
 * @param {Exchange[]} open The requests that are in flight.
 */
function onStray(error, label, open) {
  const unfollowed = open.filter(({ asyncId }) => asyncId < followedFrom);
  const trigger = triggerAsyncId();
  const owner = storage.getStore() ?? unfollowed.find(({ asyncId }) => asyncId === trigger);
  waryUntil = Date.now() + WARY_MILLISECONDS;
  if (pause) resume();
  if (owner) {
    // An exception that passes through Node's parser leaves it unable to read another request.
    owner.outlet.shouldKeepAlive = false;
    return fail(owner.outlet, error);
  }
  logError(undefined, `${label} ${describe(error)}`);
  if (open.length !== 1 || unfollowed.length !== 1) return;
  setTimeout(() => {
    if (!open[0].outlet.headersSent) fail(open[0].outlet, "It has not answered since that error.");
  }, GRACE_MILLISECONDS);
}

/** @param {() => Exchange[]} inFlight */
function catchStrays(inFlight) {
  // Without these, a closed log pipe raises an error whose logging raises another.
  process.stdout.on("error", () => {});
  process.stderr.on("error", () => {});
  process.on("uncaughtException", (error) => onStray(error, "Uncaught", inFlight()));
  process.on("unhandledRejection", (error) => {
    // Code that listens for these has taken charge of them. Next.js awaits some promises late.
    if (process.listenerCount("unhandledRejection") === 1) onStray(error, "Unhandled", inFlight());
    else console.error(`Unhandled ${describe(error)}`);
  });
}

/**
 * @param {import("node:http").ServerResponse} response
 * @param {unknown} error For the log.
 * @param {string} [text] For the client.
 */
function fail(response, error, text = FAILED) {
  const { method, url, originalUrl = url, headers } = Object(response.req);
  const path = originalUrl.split("?")[0];
  logError(headers?.[ID_HEADER], `The function failed on ${method} ${path}\n${describe(error)}`);
  if (!response.headersSent) sendText(response, 500, text);
  else if (!response.writableEnded) response.destroy();
}

module.exports = { attend, attendBody, catchStrays, fail, forgetRequests, printingId };
