// Tells Fission's functions from other code, by their source text. `(context, callback)`,
// `(ws, clients)` and `(req, res)` all have two parameters, and none can be called to find out.
"use strict";

const COMMENTS_AND_STRINGS =
  /\/\*[^]*?\*\/|(?<![\\:])\/\/.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'/g;
const NODE_MEMBERS = "end|write|writeHead|setHeader|setHeaders|statusCode|flushHeaders";
const EXPRESS_MEMBERS = "status|send|json|redirect|sendStatus|sendFile";
const RESPONSE_NAME = /^_*(res|resp|response|rsp|outgoing)$/;
const FISSION_NAME = /^_*(callback|cb|done|clients)$/;

const TAKES_CONTEXT =
  /(exports\s*=|export\s+default)\s*(async\s*)?(function\b[^(]*)?\(?\s*(context\b|ctx\b|ws\s*,|\{\s*(request|response)\b)|\bcontext\.(request|response)\b/;
const EXPORTS_MIDDLEWARE = /(exports\s*=|export\s+default)[^{;]*,\s*next\s*\)/;
const RETURNS_STATUS = /\bstatus["']?\s*:\s*\d{3}\b/;
const SERVES = /\.listen\s*\(|\bserve\s*\(/;
const NAMES_FRAMEWORK = /["'](express|fastify|fastify-plugin|koa|hono|(node:)?http)["']/;

/** @typedef {"function" | "listener" | "express" | "fastify"} Signature */

/**
 * Where nothing shows otherwise, it is Fission's.
 * @param {Function} handler
 * @returns {Signature} "express" needs Express's members, and "fastify" is a plugin.
 */
function signatureOf(handler) {
  if (handler.length < 2 && !String(handler).includes("fastify")) return "function";
  const source = Function.prototype.toString.call(handler).replace(COMMENTS_AND_STRINGS, " ");
  const [first = "", second = ""] = parametersOf(source);
  /** @param {string} name @param {string} use */
  const has = (name, use) =>
    /^[\w$]+$/.test(name) &&
    new RegExp(`(?<![\\w$.])${name.replaceAll("$", "\\$")}\\s*${use}`).test(source);

  if (first === "fastify") return "fastify";
  if (FISSION_NAME.test(second)) return "function";
  const takesContext =
    has(first, "\\.(request|response)\\b") || /^\{[^]*\bre(quest|sponse)\b/.test(first);
  if (takesContext || has(second, "\\(\\s*\\d{3}\\b")) return "function";
  const [isNamed, isCalled] = [RESPONSE_NAME.test(second), has(second, "\\(")];
  // A minifier gives one name to several variables, and `res` also stands for `resolve`.
  if (isCalled && !isNamed) return "function";
  if (has(second, `\\.(${EXPRESS_MEMBERS})\\s*\\(`) && isNamed) return "express";
  return has(second, `\\.(${NODE_MEMBERS})\\b`) || (isNamed && !isCalled) ? "listener" : "function";
}

/** @param {string} source Of a function, without comments and strings. */
function parametersOf(source) {
  const parameters = [""];
  let depth = 0;
  for (const character of source.slice(source.indexOf("(") + 1)) {
    if ("([{".includes(character)) depth++;
    else if (")]}".includes(character) && depth-- === 0) break;
    if (character === "," && depth === 0) parameters.push("");
    else parameters[parameters.length - 1] += character;
  }
  return parameters.map((parameter) => parameter.trim());
}

/**
 * Whether a file that has not been run yet plainly holds one of Fission's functions.
 * @param {string} text
 */
function looksLikeFunction(text) {
  if (EXPORTS_MIDDLEWARE.test(text)) return false;
  if (TAKES_CONTEXT.test(text)) return true;
  const hasExport = /\bmodule\.exports\s*=|\bexport\s+default\b/.test(text);
  return (
    hasExport && RETURNS_STATUS.test(text) && !SERVES.test(text) && !NAMES_FRAMEWORK.test(text)
  );
}

/** @param {string} text Of a file. */
function seemsToListen(text) {
  return SERVES.test(text);
}

module.exports = { looksLikeFunction, seemsToListen, signatureOf };
