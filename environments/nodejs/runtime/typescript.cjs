// Turns one TypeScript file into JavaScript. Types are not checked.
"use strict";

const { LoadError, localize } = require("./error-report.cjs");

const OPTIONS = {
  target: `node${process.versions.node}`,
  sourcesContent: false,
  logLevel: "silent",
  // Such a file must become an ES module.
  logOverride: { "empty-import-meta": "error" },
};

/**
 * @param {any} esbuild
 * @param {string} text
 * @param {string} name Of the file.
 * @returns {Promise<string>}
 */
async function compileText(esbuild, text, name) {
  const options = { ...OPTIONS, loader: "ts", sourcefile: name };
  try {
    // Node follows a source map only in CommonJS, when the text is not a file's own.
    const compiled = await esbuild
      .transform(text, { ...options, format: "cjs", sourcemap: "inline" })
      .catch(() => esbuild.transform(text, options));
    return compiled.code;
  } catch (error) {
    throw reportOf(error);
  } finally {
    await esbuild.stop();
  }
}

/**
 * esbuild's complaints, in the form of Node's own.
 * @param {any} error
 */
function reportOf(error) {
  if (!error.errors?.length) return error;
  const reports = error.errors.map((/** @type {any} */ { location: at, text }) => {
    return `${at ? `${at.file}:${at.line}\n${at.lineText}\n\n` : ""}SyntaxError: ${text}`;
  });
  return new LoadError(localize(reports.join("\n\n")));
}

module.exports = { compileText, OPTIONS, reportOf };
