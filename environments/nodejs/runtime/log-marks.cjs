// Starts each printed line with its request id and level. docs/environments.md has the format.
"use strict";

const ID_HEADER = "x-fission-request-id";
const UNKNOWN = "-";
/** The other methods print through these. `log` has no level, so that the text may give one. */
const LEVELS = { log: "-", dir: "-", debug: "debug", info: "info", warn: "warn", error: "error" };

let isInstalled = false;
/** @type {{ level: string, id?: unknown } | undefined} What is being printed as one record. */
let record;
/**
 * The line that has been written in part. Both streams may be one pipe, so there is only one.
 * @type {{ write: Function, id: string } | undefined}
 */
let open;

/** @param {() => unknown} findId Gives the request id of the code that is running, if any. */
function markLogs(findId) {
  if (isInstalled) return;
  isInstalled = true;
  for (const stream of [process.stdout, process.stderr]) markStream(stream, findId);
  for (const [name, level] of Object.entries(LEVELS)) {
    const method = Object(console)[name];
    Object(console)[name] = (/** @type {unknown[]} */ ...values) => {
      asRecord({ level, id: record?.id }, method, values);
    };
  }
}

/**
 * For where the request is known, though the code that runs may not be its own.
 * @param {unknown} id
 * @param {string} text
 */
function logError(id, text) {
  asRecord({ level: "error", id: id ?? UNKNOWN }, console.error, [text]);
}

/**
 * @param {typeof record} own
 * @param {Function} print
 * @param {unknown[]} values
 */
function asRecord(own, print, values) {
  const outer = record;
  record = own;
  try {
    Reflect.apply(print, console, values);
  } finally {
    record = outer;
  }
}

/**
 * @param {NodeJS.WriteStream} stream
 * @param {() => unknown} findId
 */
function markStream(stream, findId) {
  /** @type {Function} */
  const write = stream.write.bind(stream);
  /** @type {(chunk: any, encoding?: any, done?: any) => boolean} */
  const writeMarked = (chunk, encoding, done) => {
    if (typeof encoding === "function") [encoding, done] = [undefined, encoding];
    const isText = typeof chunk === "string";
    const hasContent = (isText || chunk instanceof Uint8Array) && chunk.length > 0;
    if (!hasContent) return write(chunk, encoding, done);
    const id = visible(record?.id ?? findId());
    if (isText && !encoding) return write(marked(chunk, write, id), done);
    // Latin-1 carries any bytes through unchanged.
    const bytes = isText ? Buffer.from(chunk, encoding) : Buffer.from(chunk);
    return write(marked(bytes.toString("latin1"), write, id), "latin1", done);
  };
  stream.write = writeMarked;
}

/** @param {unknown} id */
function visible(id) {
  return typeof id === "string" && /^[!-~]{1,192}$/.test(id) ? id : UNKNOWN;
}

/**
 * @param {string} text
 * @param {Function} write
 * @param {string} id
 */
function marked(text, write, id) {
  const goesOn = open?.write === write && open.id === id;
  if (!goesOn) open?.write("\n");
  const lines = text.split("\n");
  const isWhole = text.endsWith("\n");
  open = isWhole ? undefined : { write, id };
  for (let index = goesOn ? 1 : 0; index < lines.length - Number(isWhole); index++) {
    const level = !record ? UNKNOWN : index > 0 ? "+" : record.level;
    lines[index] = markedLine(lines[index], id, level);
  }
  return lines.join("\n");
}

/**
 * @param {string} line
 * @param {string} id
 * @param {string} level
 */
function markedLine(line, id, level) {
  if (id === UNKNOWN && level === UNKNOWN) return line;
  const isJson = line.startsWith('{"') && !/["\\]/.test(id);
  const mark = `${id} ${level}`;
  return isJson ? `{"fissile":"${mark}",${line.slice(1)}` : `[fissile ${mark}] ${line}`;
}

module.exports = { ID_HEADER, logError, markLogs };
