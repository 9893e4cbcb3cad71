// Finds where an ES module's syntax error is.
//
// Node keeps the position out of the error that `import()` rejects with, and prints it only when
// the error ends a process. So a child process parses the code again, without running it.
"use strict";

const { pathToFileURL } = require("node:url");

const TIMEOUT_MILLISECONDS = 10_000;

/**
 * Whether `error` comes from parsing an ES module, and so lacks a position.
 * @param {unknown} error
 */
function lacksPosition(error) {
  if (!(error instanceof SyntaxError) || !error.stack?.startsWith("SyntaxError")) return false;
  return /node:internal\/modules\/esm/.test(error.stack.match(/^\s+at .*/m)?.[0] ?? "");
}

/**
 * @param {string[]} flags
 * @param {string} source
 * @returns {Promise<string | undefined>} The position, the source line and the message.
 */
function parse(flags, source) {
  return new Promise((resolve) => {
    const child = require("node:child_process").execFile(
      process.execPath,
      ["--no-warnings", "--input-type=module", ...flags],
      { timeout: TIMEOUT_MILLISECONDS, env: {} },
      (_error, _stdout, stderr) => resolve(stderr.match(/^[^]*?^SyntaxError.*/m)?.[0].trim()),
    );
    child.stdin?.on("error", () => {}).end(source);
  });
}

/**
 * @param {string} source
 * @param {string} name
 */
async function locateInText(source, name) {
  return (await parse(["--check"], source))?.replace("[stdin]", () => name);
}

/**
 * Covers the file and all that it imports. Every module is parsed before the first one runs,
 * and the first one exits.
 * @param {string} file
 */
function locateInImports(file) {
  const url = JSON.stringify(pathToFileURL(file).href);
  return parse([], `import "data:text/javascript,process.exit()"; import ${url};`);
}

module.exports = { lacksPosition, locateInImports, locateInText };
