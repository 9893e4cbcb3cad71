// The ETag of a body, as Express makes it.
"use strict";

const crypto = require("node:crypto");

/** Between these sizes, comparing a body with the last is much cheaper than hashing it again. */
const [MIN_KEPT_BYTES, MAX_KEPT_BYTES] = [1024, 1024 * 1024];

/**
 * The last such body. A buffer can change, so it is compared with a copy, which is made once the
 * same tag has come twice in a row.
 * @type {{tag: string, content?: string | Buffer}}
 */
let last = { tag: "" };

/**
 * @param {string | Buffer} content
 * @param {number} length In bytes.
 */
function etagOf(content, length) {
  const isKept = length >= MIN_KEPT_BYTES && length <= MAX_KEPT_BYTES;
  if (isKept && isSame(content, last.content)) return last.tag;
  const tag = `W/"${length.toString(16)}-${sha1(content).slice(0, 27)}"`;
  if (!isKept) return tag;
  if (typeof content === "string") last = { tag, content };
  else last = { tag, content: tag === last.tag ? Buffer.from(content) : undefined };
  return tag;
}

/**
 * @param {string | Buffer} content
 * @param {string | Buffer | undefined} other
 */
function isSame(content, other) {
  if (typeof content === "string") return content === other;
  return typeof other === "object" && content.equals(other);
}

/**
 * `crypto.hash`, from Node 20.12, makes no object for the collector to finalize.
 * @param {string | Buffer} content
 */
function sha1(content) {
  if (crypto.hash) return crypto.hash("sha1", content, "base64");
  return crypto.createHash("sha1").update(content).digest("base64");
}

exports.etagOf = etagOf;
