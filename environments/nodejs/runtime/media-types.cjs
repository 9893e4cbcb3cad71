// Media types: short names for the usual ones, matching, and choosing by an Accept header.
"use strict";

const { library } = require("./libraries.cjs");

/** These spare most functions the loading of the whole list. */
const BY_NAME = new Map(
  Object.entries({
    css: "text/css",
    csv: "text/csv",
    gif: "image/gif",
    htm: "text/html",
    html: "text/html",
    ico: "image/vnd.microsoft.icon",
    jpeg: "image/jpeg",
    jpg: "image/jpeg",
    js: "text/javascript",
    json: "application/json",
    md: "text/markdown",
    mjs: "text/javascript",
    mp3: "audio/mpeg",
    mp4: "video/mp4",
    multipart: "multipart/*",
    pdf: "application/pdf",
    png: "image/png",
    svg: "image/svg+xml",
    text: "text/plain",
    txt: "text/plain",
    urlencoded: "application/x-www-form-urlencoded",
    wasm: "application/wasm",
    webp: "image/webp",
    woff2: "font/woff2",
    xml: "application/xml",
    yaml: "text/yaml",
    zip: "application/zip",
  }),
);

/**
 * @param {string} name A media type, a short name or a file extension.
 */
function mediaType(name) {
  if (name.includes("/")) return name;
  if (name.startsWith("+")) return `*/*${name}`;
  const extension = name.slice(name.lastIndexOf(".") + 1).toLowerCase();
  return (
    BY_NAME.get(extension) || library("mime-types").lookup(extension) || "application/octet-stream"
  );
}

/**
 * The type without its parameters.
 * @param {string} contentType
 */
function essence(contentType) {
  const end = contentType.indexOf(";");
  return (end < 0 ? contentType : contentType.slice(0, end)).trim().toLowerCase();
}

/**
 * @param {string} pattern A type, in which either half may be `*`, and the second `*+suffix`.
 * @param {string} type
 */
function matches(pattern, type) {
  const actual = type.split("/");
  return pattern.split("/").every((half, index) => {
    return half.startsWith("*") ? actual[index]?.endsWith(half.slice(1)) : half === actual[index];
  });
}

/**
 * The ranges of an Accept header, the most wanted first.
 * @param {string} accept
 */
function parseAccept(accept) {
  return accept
    .split(",")
    .map((item) => ({
      range: essence(item),
      quality: Number(/;\s*q=([\d.]+)/.exec(item)?.[1] ?? 1),
    }))
    .sort((a, b) => b.quality - a.quality);
}

/**
 * The offer that the client wants most. The most specific range decides an offer's quality.
 * @param {string} accept
 * @param {string[]} offers
 */
function negotiate(accept, offers) {
  const ranges = parseAccept(accept).map((item, order) => ({
    ...item,
    order,
    wildcards: item.range.split("*").length,
  }));
  ranges.sort((a, b) => a.wildcards - b.wildcards);
  return offers
    .flatMap((offer) => {
      const found = ranges.find(({ range }) => matches(range, mediaType(offer)));
      return found?.quality ? [{ ...found, offer }] : [];
    })
    .sort((a, b) => b.quality - a.quality || a.wildcards - b.wildcards || a.order - b.order)
    .at(0)?.offer;
}

module.exports = { essence, matches, mediaType, negotiate, parseAccept };
