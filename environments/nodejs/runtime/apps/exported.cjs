// Makes an app of what a module exports.
"use strict";

const http = require("node:http");
const { createRequire } = require("node:module");
const { describe } = require("../error-report.cjs");
const { fail } = require("../failure.cjs");
const { library } = require("../libraries.cjs");
const { signatureOf } = require("../signature.cjs");
const { App } = require("./app.cjs");

/** @param {(request: http.IncomingMessage, response: http.ServerResponse) => unknown} listener */
function around(listener) {
  const server = http.createServer((request, response) => {
    const result = listener(request, response);
    if (result instanceof Promise) result.catch((error) => fail(response, error));
  });
  return new App(server);
}

/** @param {any} fastify */
async function ofFastify(fastify) {
  await fastify.ready();
  return new App(fastify.server, () => fastify.close());
}

/** @param {any} holder It has `fetch(request)`. */
function ofFetch(holder) {
  /** @param {unknown} error */
  const errorHandler = (error) => {
    console.error(`The function failed\n${describe(error)}`);
    return new Response("Internal server error", { status: 500 });
  };
  const { getRequestListener } = library("@hono/node-server");
  return around(getRequestListener(holder.fetch.bind(holder), { errorHandler }));
}

/**
 * A handler as Cloud Functions and Vercel have them, which counts on Express and a parsed body.
 * @param {Function} handler
 */
function ofExpressHandler(handler) {
  const express = library("express");
  /** @param {any} request @param {unknown} _response @param {Buffer} bytes */
  const verify = (request, _response, bytes) => (request.rawBody = bytes);
  const options = { verify, extended: true, limit: process.env.BODY_PARSER_LIMIT || "1mb" };
  const parsers = ["json", "urlencoded", "text", "raw"].map((name) => express[name](options));
  return around(express().use(...parsers, handler));
}

/**
 * @param {any} value An export that is not one of Fission's functions.
 * @param {string} file Which exports it.
 * @returns {Promise<App | undefined>}
 */
async function appOf(value, file) {
  const has = (/** @type {string} */ method) => typeof value[method] === "function";
  if (value instanceof http.Server) return new App(value);
  if (typeof value === "function") {
    // A router is no app by itself: it needs something to call when no route fits.
    if (has("handle")) return around(has("listen") ? value : library("express")().use(value));
    const signature = signatureOf(value);
    if (signature === "express") return ofExpressHandler(value);
    if (signature === "listener") return around(value);
    const fastify = createRequire(file)("fastify")();
    fastify.register(value);
    return ofFastify(fastify);
  }
  if (has("ready") && value.server instanceof http.Server) return ofFastify(value);
  if (has("callback") && has("use")) return around(value.callback());
  return has("fetch") ? ofFetch(value) : undefined;
}

exports.appOf = appOf;
