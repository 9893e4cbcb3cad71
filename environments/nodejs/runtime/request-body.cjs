// Reads and parses the bodies that become `request.body`. Any other stays a stream.
"use strict";

const querystring = require("node:querystring");
const { promisify } = require("node:util");
const { LoadError } = require("./error-report.cjs");
const { essence } = require("./media-types.cjs");
const { Refusal } = require("./refusal.cjs");
const { headerOf } = require("./request.cjs");

/** @typedef {import("./request.cjs").Request} Request */
/** @typedef {{bytes: number, name: string}} Limit */
/** @typedef {(bytes: Buffer, contentType: string) => unknown} Parser */

const UTF_8 = new TextDecoder();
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

/** @type {(bytes: Buffer, contentType: string) => string} */
function parseText(bytes, contentType) {
  const charset = /;\s*charset="?([^";\s]+)/i.exec(contentType)?.[1];
  try {
    return (charset ? new TextDecoder(charset) : UTF_8).decode(bytes);
  } catch {
    throw new Refusal(415, `The charset "${charset}" is not supported.`);
  }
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
  return { ...querystring.parse(parseText(bytes, contentType), "&", "=", { maxKeys: 0 }) };
}

/**
 * @param {Request} request
 * @returns {Parser | undefined}
 */
function parserFor(request) {
  const stated = headerOf(request, "content-type");
  if (!stated || !request.hasBody) return undefined;
  const type = essence(stated);
  if (type === "application/json") return parseJson;
  if (type === "application/x-www-form-urlencoded") return parseForm;
  if (type === "application/octet-stream") return (bytes) => bytes;
  return type.startsWith("text/") ? parseText : undefined;
}

/** @param {Limit} limit */
const tooLarge = (limit) => new Refusal(413, `The request body is over ${limit.name}.`);

/**
 * Past the limit the rest is read and dropped, so that the client gets to see the refusal.
 * @param {Request} request
 * @param {Limit} limit
 * @returns {Promise<Buffer>}
 */
function readBytes(request, limit) {
  return new Promise((resolve, reject) => {
    /** @type {Buffer[]} */
    const chunks = [];
    let size = 0;
    request.on("data", function collect(chunk) {
      size += chunk.length;
      chunks.push(chunk);
      if (size <= limit.bytes) return;
      chunks.length = 0;
      request.off("data", collect).resume();
      reject(tooLarge(limit));
    });
    request.on("end", () => resolve(Buffer.concat(chunks)));
    request.on("error", () => reject(new Refusal(400, "The request body was cut short.")));
  });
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
 * @param {import("./invocation.cjs").Exchange} exchange
 * @param {Parser} parser
 * @param {Limit} limit
 */
async function readBody(exchange, parser, limit) {
  const { request } = exchange;
  const coding = headerOf(request, "content-encoding")?.toLowerCase() || "identity";
  const sent = exchange.takeBody?.() ?? (await readBytes(request, limit));
  if (sent.length > limit.bytes) throw tooLarge(limit);
  const bytes = coding === "identity" ? sent : await decompress(sent, coding, limit);
  return parser(bytes, headerOf(request, "content-type") ?? "");
}

module.exports = { bodyLimit, parserFor, readBody, readBytes };
