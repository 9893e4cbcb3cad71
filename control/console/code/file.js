// A package's one file: getting it out, and putting another in the way that the CLI would.

import { decode, encode, fromBase64, toBase64 } from "../api/bytes.js";
import { languageOf } from "./languages.js";
import { entries, isZip, unpack, zip } from "./zip.js";

/** @import { Archive, Environment, Package } from "../api/types.js" */

/**
 * @typedef {object} CodeFile
 * @property {string} name
 * @property {string} text With line feeds, as a text area has them.
 * @property {"source" | "deployment"} place A source is built.
 * @property {boolean} isZipped
 * @property {boolean} [hasReturns] Its lines end in CR LF.
 * @property {number} [mode]
 */

const INLINE_LIMIT = 256 * 1024;
const FILE_NAME = "fissile/file-name";
const KEPT_BUILD = "fissile/kept-build";
const SIGNATURES = ["fissile/source-signature", "fissile/deployment-signature"];
const TOO_LARGE = "It is over 256 KiB, or is fetched from a URL.";

/** @param {Archive | undefined} archive */
export function isGiven(archive) {
  return Boolean(archive?.literal || archive?.url);
}

/** @param {Package} found */
export function isSigned({ metadata }) {
  return SIGNATURES.some((key) => metadata.annotations?.[key]);
}

/**
 * After a rollback, and in a version, the deployment is an earlier build of the source.
 * @param {Package} found
 */
export function hasKeptBuild({ metadata, status }) {
  return status?.buildstatus === "none" && Boolean(metadata.annotations?.[KEPT_BUILD]);
}

/**
 * Gives the file, or why the package has none to edit.
 * @param {Package} found
 * @param {Environment | undefined} environment
 * @returns {Promise<CodeFile | string>}
 */
export async function fileOf(found, environment) {
  const { metadata, spec, status } = found;
  // A deployment that was given beside a source is used, and nothing is built.
  const isBuilt = isGiven(spec.source) && (status?.buildstatus !== "none" || hasKeptBuild(found));
  const place = isBuilt ? "source" : "deployment";
  const literal = spec[place]?.literal;
  if (!literal) return isGiven(spec[place]) ? TOO_LARGE : "Its package has no code.";
  let bytes = fromBase64(literal);
  let name = metadata.annotations?.[FILE_NAME] ?? (environment && languageOf(environment).file);
  let mode;
  const isZipped = isZip(bytes);
  if (isZipped) {
    try {
      const files = entries(bytes);
      if (files.length !== 1) return `It has ${files.length} files.`;
      const content = await unpack(files[0], INLINE_LIMIT);
      if (!content) return TOO_LARGE;
      [bytes, name, mode] = [content, files[0].name, files[0].mode];
    } catch {
      return "Its zip cannot be read.";
    }
  }
  const text = decode(bytes);
  if (text === undefined) return "It is not text.";
  const form = { isZipped, mode, hasReturns: text.includes("\r\n") };
  return { name: name ?? "code", text: text.replace(/\r\n?/g, "\n"), place, ...form };
}

/**
 * @param {Package} target
 * @param {CodeFile} file
 */
export function putInto(target, { name, text, place, isZipped, hasReturns, mode }) {
  const content = encode(hasReturns ? text.replaceAll("\n", "\r\n") : text);
  const bytes = isZipped ? zip(name, content, mode) : content;
  if (!text.trim()) throw new Error("The code is empty.");
  if (bytes.length > INLINE_LIMIT) throw new Error("Code over 256 KiB is deployed with the CLI.");
  target.spec[place] = { type: "literal", literal: toBase64(bytes) };
  // What an earlier build gave stays until the next has ended. A source that stayed would put a
  // later build in the place of this code.
  if (place === "deployment") delete target.spec.source;
  if (!isZipped) (target.metadata.annotations ??= {})[FILE_NAME] = name;
}
