// Gives a function `request.rawBody` and `request.body`. The stream stays readable.
"use strict";

const querystring = require("node:querystring");
const { promisify } = require("node:util");
const { LoadError } = require("./error-report.cjs");
const { essence } = require("./media-types.cjs");
const { Refusal, tooLarge } = require("./refusal.cjs");
const { headerOf } = require("./request.cjs");

/** @typedef {import("./request.cjs").Request} Request */
/** @typedef {{bytes: number, name: string}} Limit */
/** @typedef {(bytes: Buffer, contentType: string) => unknown} Parser */

const UTF_8 = new TextDecoder();
const ALL_KEYS = { maxKeys: 0 };
const UNITS = ["", "k", "m", "g"];
/** @type {Map<string, "gunzip" | "inflate" | "brotliDecompress">} */
const DECOMPRESSORS = new Map([
  ["gzip", "gunzip"],
  ["deflate", "inflate"],
  ["br", "brotliDecompress"],
]);

/**
 * @param {string | undefined} setting The value of BODY_PARSER_LIMIT.
 * @returns {Limit}
 */
function bodyLimit(setting) {
  const text = setting?.trim() || "1mb";
  const match = /^(\d+(?:\.\d+)?) *([kmg]?)b?$/.exec(text.toLowerCase());
  if (!match) throw new LoadError(`BODY_PARSER_LIMIT is "${text}": give a size such as 500kb.`);
  const bytes = Math.floor(Number(match[1]) * 1024 ** UNITS.indexOf(match[2]));
  return { bytes, name: `BODY_PARSER_LIMIT (${text})` };
}

/**
 * @param {string} contentType
 * @returns {(bytes: Buffer) => string}
 */
function decoderFor(contentType) {
  const charset = /;\s*charset="?([^";\s]+)/i.exec(contentType)?.[1];
  if (!charset || /^utf-?8$/i.test(charset)) return decodeUtf8;
  try {
    const decoder = new TextDecoder(charset);
    // In one call, some versions of Node take Windows-1252 for Latin-1, and lose its "€".
    return (bytes) => decoder.decode(bytes, { stream: true }) + decoder.decode();
  } catch {
    throw new Refusal(415, `The charset "${charset}" is not supported.`);
  }
}

/** @param {Buffer} bytes */
function decodeUtf8(bytes) {
  return UTF_8.decode(bytes);
}

/** @type {(bytes: Buffer, contentType: string) => string} */
function parseText(bytes, contentType) {
  return decoderFor(contentType)(bytes);
}

/** @type {Parser} */
function parseJson(bytes, contentType) {
  const text = parseText(bytes, contentType);
  try {
    return text ? JSON.parse(text) : {};
  } catch (error) {
    throw new Refusal(400, `The request body is not valid JSON: ${Object(error).message}`);
  }
}

/** @type {Parser} */
function parseForm(bytes, contentType) {
  const decode = decoderFor(contentType);
  if (decode === decodeUtf8) return { ...querystring.parse(decode(bytes), "&", "=", ALL_KEYS) };
  // The escapes stand for bytes of that charset too.
  const decodeURIComponent = (/** @type {string} */ text) => {
    return decode(Object(querystring).unescapeBuffer(text));
  };
  const options = { ...ALL_KEYS, decodeURIComponent };
  return { ...querystring.parse(bytes.toString("latin1"), "&", "=", options) };
}

/**
 * @param {Request} request
 * @returns {Parser | undefined}
 */
function parserFor(request) {
  const stated = headerOf(request, "content-type");
  if (!stated) return undefined;
  const type = essence(stated);
  if (type === "application/json") return parseJson;
  if (type === "application/x-www-form-urlencoded") return parseForm;
  if (type === "application/octet-stream") return (bytes) => bytes;
  return type.startsWith("text/") ? parseText : undefined;
}

/**
 * @param {Buffer} bytes
 * @param {string} coding
 * @param {Limit} limit
 */
async function decompress(bytes, coding, limit) {
  const decompressor = DECOMPRESSORS.get(coding);
  if (!decompressor) throw new Refusal(415, `The content coding "${coding}" is not supported.`);
  try {
    /** @type {(bytes: Buffer, options: object) => Promise<Buffer>} */
    const run = promisify(require("node:zlib")[decompressor]);
    return await run(bytes, { maxOutputLength: limit.bytes });
  } catch (error) {
    if (Object(error).code === "ERR_BUFFER_TOO_LARGE") throw tooLarge(limit);
    throw new Refusal(400, `The request body is not valid ${coding} data.`);
  }
}

/**
 * Whether the body is read before the function is called. Any other may be of any size.
 * @param {Request} request
 * @param {Limit} limit
 */
function isReadAhead(request, limit) {
  return Number(headerOf(request, "content-length")) <= limit.bytes || !!parserFor(request);
}

/**
 * Sets `rawBody` and `body`.
 * @param {import("./invocation.cjs").Exchange} exchange
 * @param {Limit} limit
 */
async function readBody(exchange, limit) {
  const { request } = exchange;
  const sent = await exchange.peekBody(limit);
  if (sent.length > limit.bytes) throw tooLarge(limit);
  request.rawBody = sent;
  const parser = parserFor(request);
  if (!parser) return;
  const coding = headerOf(request, "content-encoding")?.toLowerCase() || "identity";
  const bytes = coding === "identity" ? sent : await decompress(sent, coding, limit);
  request.body = parser(bytes, headerOf(request, "content-type") ?? "");
}

module.exports = { bodyLimit, isReadAhead, readBody };
