// Reads the `start` script of package.json, so that its server can run in this process.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { declaredFiles, isFile, readManifest, spellingsOf } = require("../manifest.cjs");

const STEP = /(?:"(?:\\.|[^"\\])*"|'[^']*'|(?!&&)[^;])+/g;
/** A command up to its first pipe or redirection. */
const UNPIPED = /^(?:"(?:\\.|[^"\\])*"|'[^']*'|(?!\s\d>)[^|<>&])*/;
const CALLS_SCRIPT =
  /^(?:npm run(?:-script)?|(?:yarn|pnpm)(?: run)?) +(?:-s +|--silent +)?(\S+)(?: +--)?(.*)/;
const BUILD_SCRIPT = /^(build|compile)\b/;
const BUILD_COMMAND =
  /^(npx )?(tsc|tsup|esbuild|webpack|rollup|babel|rimraf|(next|nest|vite) build)( |$)/;
const ASSIGNMENT = /^([A-Za-z_]\w*)=(.*)$/s;
const WRAPPERS = new Set(["cross-env", "env", "exec", "export", "npx"]);
/** They run a script, and here it runs without them. */
const RUNNERS = /^(node|nodemon|node-dev|ts-node(-dev|-esm)?|tsx|pm2(-runtime)?|forever)$/;
const SUBCOMMANDS = new Set(["start", "watch"]);
const PRELOADS = new Set(["-r", "--require", "--import"]);
const ENV_FILES = new Set(["--env-file", "--env-file-if-exists"]);
const WITH_VALUE =
  /^(-[eiwxCP]|--(loader|experimental-loader|conditions|project|tsconfig|exec|ext|ignore|name))$/;
/** The build has done their work. */
const COMPILERS = /^(tsx|ts-node|tsconfig-paths)(\/|$)/;

/** @typedef {{text: string, isBuild: boolean}} Step */
/**
 * @typedef {object} Start
 * @property {string} file The program's. For Next.js, the app's folder.
 * @property {boolean} isNext
 * @property {boolean} isInstalled Whether the program is a library's command.
 * @property {string[]} args
 * @property {string} directory
 * @property {Record<string, string>} variables
 * @property {string[]} before Commands for a shell.
 * @property {string[]} preloads
 * @property {string[]} envFiles
 * @property {string[]} flags Node's others.
 */

/**
 * The commands that a script comes to, with the scripts that it calls.
 * @param {Record<string, unknown>} scripts
 * @param {string[]} callers
 * @returns {Step[]}
 */
function stepsOf(scripts, name = "start", callers = []) {
  const texts = [scripts[`pre${name}`], scripts[name]].flatMap((script) => {
    return typeof script === "string" ? (script.match(STEP) ?? []) : [];
  });
  return texts.flatMap((piece) => {
    const text = piece.replace(/^&/, "").trim();
    const [, called = "", rest] = CALLS_SCRIPT.exec(text) ?? [];
    if (!Object.hasOwn(scripts, called) || callers.includes(called)) {
      return text ? [{ text, isBuild: BUILD_COMMAND.test(text) }] : [];
    }
    if (BUILD_SCRIPT.test(called)) return [{ text, isBuild: true }];
    const steps = stepsOf(scripts, called, [...callers, name]);
    if (steps.length > 0) steps[steps.length - 1].text += rest;
    return steps;
  });
}

/**
 * @param {string} command
 * @param {NodeJS.ProcessEnv} variables
 */
function wordsOf(command, variables) {
  const text = UNPIPED.exec(command)?.[0].trim() ?? "";
  if (!/["'$\\`]/.test(text)) return text.split(/\s+/);
  const { stdout } = require("node:child_process").spawnSync(
    "/bin/sh",
    ["-fc", `printf '%s\\0' ${text}`],
    { env: { ...process.env, ...variables }, encoding: "utf8" },
  );
  return stdout.split("\0").slice(0, -1);
}

/**
 * @param {string} root
 * @param {Record<string, any>} manifest
 * @param {NodeJS.ProcessEnv} [defaults] Variables that the script may name.
 * @returns {Start | undefined} Nothing if the script starts no Node.js program that is there.
 */
function parseStart(root, manifest, defaults = {}) {
  /** @type {Start} */
  const start = {
    ...{ file: "", isNext: false, isInstalled: false, args: [], directory: root, variables: {} },
    ...{ before: [], preloads: [], envFiles: [], flags: [] },
  };
  for (const name of ["name", "version"]) {
    if (manifest[name]) start.variables[`npm_package_${name}`] = String(manifest[name]);
  }
  const steps = stepsOf(manifest.scripts ?? {}).filter(({ isBuild }) => !isBuild);
  for (const step of steps) {
    const isLast = step === steps.at(-1);
    if (!isLast && !/^(cd|export) /.test(step.text)) {
      start.before.push(step.text);
      continue;
    }
    const words = wordsOf(step.text, { ...defaults, ...start.variables });
    for (let match; WRAPPERS.has(words[0]) || (match = ASSIGNMENT.exec(words[0])); match = null) {
      if (match) start.variables[match[1]] = match[2];
      words.shift();
    }
    if (words[0] === "cd") {
      start.directory = path.resolve(start.directory, words[1] ?? ".");
      start.before.push(step.text);
    } else if (isLast && words.length > 0) {
      start.file = findProgram(start, words, root, manifest) ?? "";
    }
  }
  return start.file ? start : undefined;
}

/**
 * Fills in what else the words say.
 * @param {Start} start
 * @param {string[]} words
 * @param {string} root
 * @param {Record<string, any>} manifest
 */
function findProgram(start, [command, ...words], root, manifest) {
  const name = path.basename(command);
  /** @param {string[]} names */
  const firstOf = (names) => names.map((it) => path.resolve(start.directory, it)).find(isFile);
  if (name === "next") {
    start.isNext = true;
    const [, folder = "-"] = words;
    return path.resolve(start.directory, folder.startsWith("-") ? "." : folder);
  }
  // This command would compile again, and start a child.
  if (name === "nest") return firstOf(["dist/main.js", "dist/src/main.js"]);
  if (!RUNNERS.test(name)) {
    start.args = words;
    start.isInstalled = !command.includes("/") || command.includes("node_modules/");
    const file = start.isInstalled ? installedCommand(name, root, manifest) : firstOf([command]);
    return file && isForNode(file) ? file : undefined;
  }
  if (name !== "node" && SUBCOMMANDS.has(words[0])) words.shift();
  while (words[0]?.startsWith("-")) {
    const word = String(words.shift());
    const [flag, joined] = word.split(/=(.*)/s);
    const value = () => joined ?? words.shift() ?? "";
    if (PRELOADS.has(flag)) start.preloads.push(value());
    else if (ENV_FILES.has(flag)) start.envFiles.push(value());
    else if (WITH_VALUE.test(flag) || (flag === "--watch" && name === "nodemon")) value();
    else if (name === "node") start.flags.push(word);
  }
  start.preloads = start.preloads.filter((preload) => !COMPILERS.test(preload));
  const [script = ".", ...args] = words;
  start.args = name === "node" ? args : [];
  const isProject = path.resolve(start.directory, script) === root;
  const file = firstOf([...(isProject ? declaredFiles(manifest) : []), ...spellingsOf(script)]);
  // Such a file describes processes for pm2 to start.
  return file && !/\.(json|ya?ml|config\.[cm]?js)$/.test(file) ? file : undefined;
}

/**
 * pnpm's `.bin` has shell scripts in place of links, so this asks the libraries themselves.
 * @param {string} command
 * @param {string} root
 * @param {Record<string, any>} manifest
 */
function installedCommand(command, root, { dependencies, devDependencies }) {
  const link = path.join(root, "node_modules/.bin", command);
  if (isFile(link) && isForNode(link)) return link;
  for (const library of Object.keys({ ...dependencies, ...devDependencies })) {
    const folder = path.join(root, "node_modules", library);
    const { bin } = readManifest(folder);
    const file =
      typeof bin === "string" ? path.basename(library) === command && bin : bin?.[command];
    if (file) return [path.join(folder, file)].find(isFile);
  }
  return undefined;
}

/** @param {string} file */
function isForNode(file) {
  return /\.[cm]?js$/.test(file) || /^#!.*\bnode\b/.test(fs.readFileSync(file, "latin1"));
}

module.exports = { parseStart, stepsOf };
