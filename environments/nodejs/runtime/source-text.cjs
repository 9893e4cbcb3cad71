// Reads the user's source files, however their editor encoded them.
"use strict";

const { isUtf8 } = require("node:buffer");
const fs = require("node:fs");
const { LoadError } = require("./error-report.cjs");

/**
 * @param {string} file
 * @param {string} name What the user calls it.
 * @returns {{text: string, wide: boolean}} `wide` is true for UTF-16, which Node cannot import.
 */
function readSource(file, name) {
  const bytes = fs.readFileSync(file);
  const mark = bytes.length % 2 === 0 ? bytes.subarray(0, 2).toString("hex") : "";
  const wide = mark === "fffe" || mark === "feff";
  if (mark === "feff") bytes.swap16();
  const text = bytes.toString(wide ? "utf16le" : "utf8").replace(/^\uFEFF/, "");
  if (text.slice(0, 4).includes("\0")) {
    throw new LoadError(`${name} is binary, UTF-32, or UTF-16 without a mark: save it as UTF-8.`);
  }
  if (!wide && !isUtf8(bytes)) {
    // Node runs such a file, and that does no harm when the bytes are in a comment.
    const line = text.slice(0, text.indexOf("\uFFFD")).split("\n").length;
    console.error(`${name}:${line} is not UTF-8, so its text is misread: save it as UTF-8.`);
  }
  return { text, wide };
}

module.exports = { readSource };
