// Describes an error in the user's terms: their frames, under the names they know.
"use strict";

const { pathToFileURL } = require("node:url");
const { inspect } = require("node:util");

/** A package cannot be loaded. The message is for its author. */
class LoadError extends Error {}

/**
 * What reports show in place of each path or URL.
 * @type {Map<string, string>}
 */
const shownNames = new Map();

/**
 * @param {string} location A file, or a folder with a final slash.
 * @param {string} name
 */
function showAs(location, name) {
  shownNames.set(pathToFileURL(location).href, name).set(location, name);
}

function forgetShownNames() {
  shownNames.clear();
}

/**
 * @param {string} text
 * @returns {string} The text with the paths that the user knows.
 */
function localize(text) {
  const longestFirst = [...shownNames].sort(([a], [b]) => b.length - a.length);
  return longestFirst.reduce((result, [from, to]) => result.replaceAll(from, () => to), text);
}

/** @param {string} line */
function isRuntimeLine(line) {
  if (/^\s+at .*\bnode:|^\s+\.\.\. \d+ lines? matching/.test(line)) return true;
  return line.includes(__dirname) || /^\s+at (new Promise|Array\.\w+) \(<anonymous>\)/.test(line);
}

/** @param {unknown} error */
function describe(error) {
  /** @type {string[]} */
  const kept = [];
  for (const line of (typeof error === "string" ? error : inspect(error)).split("\n")) {
    if (!isRuntimeLine(line)) kept.push(line);
    // The last frame also opens the list of the error's properties.
    else if (line.endsWith(" {")) kept.push(`${kept.pop()} {`);
  }
  return localize(kept.join("\n").replace(/^node:internal.*\n.*\n.*\n\n/, ""));
}

module.exports = { describe, forgetShownNames, LoadError, localize, showAs };
