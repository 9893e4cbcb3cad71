// Finds the file and the export that an entry point names, or says what there is instead.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { LoadError } = require("./error-report.cjs");
const { PORT } = require("./listening.cjs");
const { declaredFiles, isFile, readManifest } = require("./manifest.cjs");
const { looksLikeFunction } = require("./signature.cjs");

const MAX_LISTED = 40;
const SCRIPT = /\.[cm]?js$/;
const TYPESCRIPT = /(?<!\.d)\.([cm]?)ts$/;
const TOOLING =
  /(^|\/)(tests?|__tests__)\/|\.(test|spec|conf|config|setup)\.[cm]?[jt]s$|^(gulp|Grunt)file\./;
const DEFAULT_FILES = ["index.js", "index.mjs", "index.cjs", "main.js"];
const APP_FILES = ["", "dist/", "build/", "src/"].flatMap((folder) =>
  ["server", "index", "main", "app"].flatMap((stem) =>
    [".js", ".mjs", ".cjs", ".ts", ".mts"].map((extension) => folder + stem + extension),
  ),
);
const FORM = 'An entry point is written "file.export", or "file" for the default export.';
const ACCEPTED = `Accepted are:
  - an exported function: (context), (context, callback) or (ws, clients)
  - an exported Express, Fastify or Koa app, http.Server, (req, res) listener or { fetch }
  - a script that calls listen() on an HTTP server, which "start" in package.json may name
  - a Next.js app that has been built
  - any other server, by a Procfile with a line such as "web: node server.js"`;

/**
 * @typedef {object} Entry
 * @property {string} root The package's folder.
 * @property {string} file
 * @property {import("./apps/start-script.cjs").Start} [start] If the script names the file.
 */

/**
 * @param {string} entryPoint
 * @returns {{stem: string, name: string}} The file without its extension, and the export.
 */
function parseEntryPoint(entryPoint) {
  const dot = entryPoint.lastIndexOf(".");
  if (dot <= entryPoint.lastIndexOf("/")) return { stem: entryPoint, name: "" };
  const name = entryPoint.slice(dot + 1);
  return { stem: entryPoint.slice(0, dot), name: /^[cm]?[jt]s$/.test(name) ? "" : name };
}

/** @param {string} folder */
function entriesOf(folder) {
  return fs
    .readdirSync(folder, { withFileTypes: true })
    .filter(({ name }) => !name.startsWith(".") && name !== "__MACOSX");
}

/**
 * What a build makes of a source that is one file: a folder with that file, less its extension.
 * @param {string} location
 */
function loneFile(location) {
  if (isFile(location)) return location;
  const names = fs.readdirSync(location);
  if (names.length !== 1 || names[0].includes(".")) return undefined;
  return [path.join(location, names[0])].find(isFile);
}

/**
 * @param {string} root
 * @param {string[]} names
 */
function firstFile(root, names) {
  const name = names.find((it) => isFile(path.join(root, it)));
  return name && path.join(root, name);
}

/** @param {string | undefined} file */
function holdsFunction(file) {
  return file !== undefined && looksLikeFunction(fs.readFileSync(file, "utf8"));
}

/**
 * @param {string} root
 * @param {string} stem
 * @returns {Entry | undefined}
 */
function namedEntry(root, stem) {
  const others = process.env.LOAD_ESM === "false" ? [".cjs", ".mjs"] : [".mjs", ".cjs"];
  const names = [".js", ...others, ".ts", ".mts", ".cts", ""].map((extension) => stem + extension);
  const file = firstFile(root, names);
  return file ? { root, file } : undefined;
}

/**
 * What the user has declared goes before what is guessed.
 * @param {string} root
 * @returns {Entry | undefined}
 */
function defaultEntry(root) {
  const manifest = readManifest(root);
  const names = entriesOf(root).map(({ name }) => name);
  const own = names.filter((name) => !TOOLING.test(name)).sort();
  const scripts = own.filter((name) => SCRIPT.test(name));
  const usual = firstFile(root, [...declaredFiles(manifest), ...DEFAULT_FILES]);
  const isGuess = manifest.scripts?.start && scripts.length > 1;
  const first = usual ?? (isGuess ? undefined : firstFile(root, scripts));
  // Beside one of Fission's functions, a start script is for trying it out.
  if (first && holdsFunction(first)) return { root, file: first };

  const isNext = isFile(path.join(root, ".next/BUILD_ID"));
  const script = manifest.scripts?.start ?? (isNext && "next start");
  if (script) {
    const declared = { ...manifest, scripts: { ...manifest.scripts, start: script } };
    const variables = { PORT: process.env.PORT ?? String(PORT) };
    const start = require("./apps/start-script.cjs").parseStart(root, declared, variables);
    // A command that is not given the package's own file may be a bundler's or a test's.
    const isGiven = start?.args.some((word) => path.resolve(root, word) === usual);
    if (start && (!start.isInstalled || !usual || isGiven))
      return { root, file: start.file, start };
  }
  const typed = own.filter((name) => TYPESCRIPT.test(name));
  const lone = scripts.length === 1 && typed.length === 0 ? scripts : [];
  // A file with a tool's name counts only if the package has nothing else.
  const any = names.length === 1 ? names.filter((name) => SCRIPT.test(name)) : [];
  const file = usual ?? firstFile(root, [...lone, ...APP_FILES, ...scripts, ...typed, ...any]);
  return file ? { root, file } : undefined;
}

/**
 * Looks in `folder`, and then in the one folder that encloses the rest.
 * @param {string} folder
 * @param {string} stem
 * @returns {Entry}
 */
function findEntry(folder, stem) {
  for (let root = folder; ;) {
    const entries = entriesOf(root);
    const encloses = entries.length === 1 && entries[0].isDirectory();
    const entry = stem ? namedEntry(root, stem) : !encloses && defaultEntry(root);
    if (entry) return entry;
    if (encloses) {
      root = path.join(root, entries[0].name);
      continue;
    }
    const wanted = stem ? `${stem}.js, ${stem}.mjs or ${stem}.cjs` : "top-level script";
    const script = !stem && readManifest(root).scripts?.start;
    const tried = script
      ? `\nIts start script, "${script}", runs no Node.js file that it has.`
      : "";
    throw new LoadError(
      `The package has no ${wanted}. ${FORM}${tried}\n` +
        `The package holds: ${listing(filesIn(folder))}\n${ACCEPTED}`,
    );
  }
}

/**
 * What an entry point may mean, the likeliest first.
 * @param {any} exported A module's namespace, or an object with `module.exports` as `default`.
 * @param {string} name The export; empty for the default one.
 * @returns {any[]}
 */
function exportsNamed(exported, name) {
  // Compilers put an ES module's default export one level further down.
  if (name) return [exported[name], exported.default?.[name]];
  return [exported.default, exported.default?.default];
}

/**
 * @param {any} exported
 * @param {string} name
 * @param {string} file
 */
function nothingFits(exported, name, file) {
  const members = [exported, exported.default]
    .flatMap((holder) => Object.entries(typeof holder === "string" ? {} : (holder ?? {})))
    .filter(([key]) => !["default", "module.exports", "__esModule"].includes(key))
    .map(([key, value]) => (typeof value === "function" ? key : `${key} (${typeof value})`));
  const wanted = name
    ? `does not export a function or an app "${name}"`
    : "exports no function or app by default, and has started no HTTP server";
  return new LoadError(
    `${file} ${wanted}. ${FORM}\n${file} exports: ${listing([...new Set(members)])}\n${ACCEPTED}`,
  );
}

/**
 * The shallowest first, with installed libraries as one item.
 * @param {string} folder
 */
function filesIn(folder) {
  const files = [];
  const folders = [""];
  for (const parent of folders) {
    for (const entry of entriesOf(path.join(folder, parent))) {
      const name = path.join(parent, entry.name);
      if (!entry.isDirectory()) files.push(name);
      else if (entry.name === "node_modules") files.push(`${name}/`);
      else folders.push(name);
    }
  }
  return files;
}

/** @param {string[]} names */
function listing(names) {
  const more = names.length > MAX_LISTED ? `, and ${names.length - MAX_LISTED} more` : "";
  return names.length > 0 ? names.slice(0, MAX_LISTED).join(", ") + more : "nothing";
}

module.exports = {
  entriesOf,
  exportsNamed,
  filesIn,
  findEntry,
  loneFile,
  nothingFits,
  parseEntryPoint,
  TOOLING,
  TYPESCRIPT,
};
