// The request to load a function, parsed from the body of a specialize call.
"use strict";

const path = require("node:path");
const { Refusal } = require("./refusal.cjs");

/**
 * @typedef {object} Specialization
 * @property {string} location The package: one file, or a folder.
 * @property {string} entryPoint
 * @property {string} fileName What the user calls a single file; empty if unknown.
 * @property {string} uid
 * @property {string} key What callers must present from now on; empty if nothing.
 * @property {Record<string, string>} variables
 * @property {boolean} slotsDefault Whether the user has left the number of slots to us.
 * @property {boolean} logMarks
 * @property {string[] | undefined} command A server to run, in place of loading anything.
 * @property {string} directory The command's.
 */

/**
 * @param {string} body
 * @param {number} version
 * @param {string} codeFolder
 * @returns {Specialization}
 */
function parseSpecialization(body, version, codeFolder) {
  let fields;
  try {
    fields = body.trim() || version > 1 ? JSON.parse(body) : {};
  } catch (error) {
    throw new Refusal(400, `The specialize request is not JSON: ${error}`);
  }
  if (typeof fields !== "object" || fields === null || Array.isArray(fields)) {
    throw new Refusal(400, "The specialize request is not a JSON object.");
  }

  const location = version > 1 ? member(fields, "filepath", "") : "user";
  if (!location) throw new Refusal(400, 'The specialize request has no "filepath".');
  const variables = member(fields, "env", /** @type {Record<string, string>} */ ({}));
  for (const [name, value] of Object.entries(variables)) {
    if (!/^[^=]+$/.test(name) || typeof value !== "string" || (name + value).includes("\0")) {
      throw new Refusal(400, `"${name}" in "env" is not a valid variable.`);
    }
  }
  const command = fields.command ?? undefined;
  const isWord = (/** @type {unknown} */ word) => typeof word === "string" && !word.includes("\0");
  if (command !== undefined && !(Array.isArray(command) && command[0] && command.every(isWord))) {
    throw new Refusal(400, '"command" in the specialize request is not a list of words.');
  }
  return {
    command,
    directory: path.resolve(codeFolder, location, member(fields, "directory", "")),
    slotsDefault: member(fields, "slotsDefault", false),
    logMarks: member(fields, "logMarks", false),
    location: path.resolve(codeFolder, location),
    entryPoint: member(fields, "functionName", "").trim(),
    fileName: member(fields, "fileName", ""),
    uid: member(member(fields, "FunctionMetadata", {}), "uid", ""),
    key: member(fields, "key", ""),
    variables,
  };
}

/**
 * @template T
 * @param {Record<string, unknown>} fields
 * @param {string} name
 * @param {T} unset The value of a missing member, which also gives the type.
 * @returns {T}
 */
function member(fields, name, unset) {
  const value = fields[name] ?? unset;
  if (typeof value !== typeof unset || Array.isArray(value)) {
    throw new Refusal(400, `"${name}" in the specialize request has the wrong type.`);
  }
  return /** @type {T} */ (value);
}

module.exports = { parseSpecialization };
