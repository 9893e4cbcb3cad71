// The caches of compiled code, which are filled at installation. The runtime's own files become one
// script with its bytecode, since finding and compiling them takes as long as Node's own start. The
// libraries use Node's cache, which it has from 22.8.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const { posix } = require("node:path");
const { Script } = require("node:vm");

const FOLDER = `${__dirname}/node_modules/.compile-cache`;
const SOURCE = `${FOLDER}/runtime.js`;
const BYTECODE = `${FOLDER}/runtime.bytecode`;
const UNBUNDLED = /^(main|compile-cache|import)\.cjs$/;

/** @typedef {typeof import("./start.cjs")} Entry */

/** Caches what Node loads from now on. It writes that out at exit. */
function enableNodeCache() {
  /** @type {any} */ (Module).enableCompileCache?.(FOLDER);
}

/** The text of an object that has a function for each file. */
function bundle() {
  const nested = ["apps", "link"].flatMap((folder) => {
    return fs.readdirSync(`${__dirname}/${folder}`).map((name) => `${folder}/${name}`);
  });
  const members = [...fs.readdirSync(__dirname), ...nested].flatMap((name) => {
    const text = () => fs.readFileSync(`${__dirname}/${name}`, "utf8");
    const opening = `"${name}": function (exports, require, module, __filename, __dirname) {`;
    if (name === "package.json") return `${opening} module.exports = ${text()}},`;
    return name.endsWith(".cjs") && !UNBUNDLED.test(name) ? `${opening}${text()}},` : [];
  });
  return `({${members.join("\n")}})`;
}

/**
 * @param {Script} script
 * @returns {Entry}
 */
function run(script) {
  const files = script.runInThisContext();
  const modules = new Map();
  /** @param {string} from A folder of the runtime. @param {string} specifier */
  function requireFrom(from, specifier) {
    if (specifier[0] !== ".") return require(specifier);
    const name = posix.join(from, specifier);
    if (!files[name]) return require(`./${name}`);
    if (!modules.has(name)) {
      const [module, file] = [{ exports: {} }, `${__dirname}/${name}`];
      modules.set(name, module);
      const own = requireFrom.bind(undefined, posix.dirname(name));
      files[name](module.exports, own, module, file, posix.dirname(file));
    }
    return modules.get(name).exports;
  }
  return requireFrom(".", "./start.cjs");
}

/** @param {(entry: Entry) => Promise<void>} exercise The functions that it calls are compiled. */
async function fill(exercise) {
  enableNodeCache();
  const source = bundle();
  const script = new Script(source, { filename: SOURCE });
  await exercise(run(script));
  fs.mkdirSync(FOLDER, { recursive: true });
  // Another installation may be doing the same, and instances may be starting.
  for (const [file, content] of /** @type {const} */ ([
    [SOURCE, source],
    [BYTECODE, script.createCachedData()],
  ])) {
    fs.writeFileSync(`${file}.${process.pid}`, content);
    fs.renameSync(`${file}.${process.pid}`, file);
  }
}

/** @returns {Entry} */
function load() {
  if (!fs.existsSync(BYTECODE)) return require("./start.cjs");
  try {
    // Where it could write, Node would add every function's code to its cache, without end.
    fs.accessSync(FOLDER, fs.constants.W_OK);
  } catch {
    enableNodeCache();
  }
  // V8 compiles the source if the bytecode is from another version.
  const cachedData = fs.readFileSync(BYTECODE);
  return run(new Script(fs.readFileSync(SOURCE, "utf8"), { filename: SOURCE, cachedData }));
}

module.exports = { fill, load };
