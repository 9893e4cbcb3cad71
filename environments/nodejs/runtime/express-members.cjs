// The members of Express's request and response that few functions use. They are Express's own,
// and the first use of one loads it.
"use strict";

const { STATUS_CODES } = require("node:http");
const { describe } = require("./error-report.cjs");
const { library } = require("./libraries.cjs");
const { sendText } = require("./refusal.cjs");

/** @type {any} */
let app;

/** The Express application, in which those members look up their settings. */
function application() {
  return (app ??= library("express")());
}

/**
 * @param {object} prototype
 * @param {"request" | "response"} source
 * @param {string[]} names Methods and getters.
 */
function borrow(prototype, source, names) {
  for (const name of names) {
    Object.defineProperty(prototype, name, {
      configurable: true,
      get() {
        return Reflect.get(application()[source], name, this);
      },
      set(value) {
        Object.defineProperty(this, name, { value, writable: true, configurable: true });
      },
    });
  }
}

/**
 * Answers for a member that gave up, as `sendFile` does when there is no such file.
 * @param {import("node:http").ServerResponse} response
 * @param {any} error
 */
function giveUp(response, error) {
  const stated = error ? error.status : 404;
  const status = stated >= 400 && stated in STATUS_CODES ? stated : 500;
  if (error) console.error(status < 500 ? String(error) : describe(error));
  if (!response.headersSent) sendText(response, status, `${STATUS_CODES[status]}\n`);
  else if (!response.writableEnded) response.destroy();
}

module.exports = { application, borrow, giveUp };
