// Loads a package that is one file. It has no extension, so its name or its syntax tells
// CommonJS from an ES module.
"use strict";

const Module = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const vm = require("node:vm");
const { TYPESCRIPT } = require("./entry-point.cjs");
const { LoadError, showAs } = require("./error-report.cjs");
const { importUrl } = require("./import.cjs");
const libraries = require("./libraries.cjs");
const { lacksPosition, locateInText } = require("./syntax-error.cjs");

const COMMONJS_NAMES = ["exports", "require", "module", "__filename", "__dirname"];
const MODULE_SYNTAX = /import statement|token 'export'|'import\.meta'/;
/** What else CommonJS says of a valid ES module: top-level `await`, and its own names reused. */
const MAYBE_MODULE_SYNTAX = /await is only valid|Identifier '\w+' has already been declared/;

/**
 * @param {string} file
 * @param {string} name What the user calls it.
 * @param {{text: string, wide: boolean}} source
 * @returns {Promise<object>} The module's exports, with `module.exports` as `default`.
 */
async function loadSingleFile(file, name, { text, wide }) {
  showAs(file, name);
  const isTyped = TYPESCRIPT.test(name);
  if (isTyped) {
    text = await require("./typescript.cjs").compileText(libraries.library("esbuild"), text, file);
    process.setSourceMapsEnabled(true);
  }
  libraries.offerImportsTo(text);
  const named = `${text}\n//# sourceURL=${name.replace(/[\s"']/g, "_")}`;
  if (!isModule(text, name)) return { default: runCommonJs(file, isTyped ? text : named) };
  try {
    return await importModule(file, named, wide || isTyped);
  } catch (error) {
    const report = lacksPosition(error) && (await locateInText(text, name));
    throw report ? new LoadError(report) : error;
  }
}

/**
 * Throws the syntax error of a file that can only be CommonJS.
 * @param {string} text
 * @param {string} name
 */
function isModule(text, name) {
  if (name.endsWith(".mjs")) return true;
  try {
    vm.compileFunction(text, COMMONJS_NAMES, { filename: name });
    return false;
  } catch (error) {
    if (name.endsWith(".cjs")) throw error;
    const message = String(error);
    if (MODULE_SYNTAX.test(message) || /^(import|export)\s/m.test(text)) return true;
    if (MAYBE_MODULE_SYNTAX.test(message) && /\bexport\b/.test(text)) return true;
    throw error;
  }
}

/**
 * @param {string} file
 * @param {string} text
 * @returns {unknown}
 */
function runCommonJs(file, text) {
  // Node has no public call that runs text as a module with a working `import()`.
  const loaded = /** @type {any} */ (new Module(file));
  loaded.filename = file;
  Module.createRequire(file).cache[file] = loaded;
  loaded.paths = /** @type {any} */ (Module)._nodeModulePaths(path.dirname(file));
  loaded.paths.push(libraries.FOLDER);
  loaded._compile(text, file, "commonjs");
  loaded.loaded = true;
  return loaded.exports;
}

/**
 * Imports the file itself where Node takes it for an ES module, so that `import.meta.url` is
 * true. An older Node does not, nor any Node below a `package.json` that says "commonjs".
 * @param {string} file
 * @param {string} text
 * @param {boolean} isConverted Whether the text is not what Node would read from the file.
 */
async function importModule(file, text, isConverted) {
  if (!isConverted) {
    try {
      return await importUrl(pathToFileURL(file).href);
    } catch (error) {
      if (!wasMistaken(file, error)) throw error;
    }
  }
  // Modules are cached by URL: the fragment keeps two packages with the same text apart.
  const encoded = Buffer.from(text).toString("base64");
  return importUrl(`data:text/javascript;base64,${encoded}#${encodeURIComponent(file)}`);
}

/**
 * Whether `error` means that Node did not take `file` for an ES module, and ran none of it.
 * @param {string} file
 * @param {unknown} error
 */
function wasMistaken(file, error) {
  const { code, message = "", stack = "" } = Object(error);
  if (code === "ERR_UNKNOWN_FILE_EXTENSION" || code === "ERR_REQUIRE_CYCLE_MODULE") {
    return message.includes(file);
  }
  return error instanceof SyntaxError && stack.startsWith(`${file}:`);
}

module.exports = { loadSingleFile };
