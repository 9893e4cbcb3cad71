// Runs a package, which is one file or a folder, and gives the function or the app that it has.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { exportsNamed, nothingFits, parseEntryPoint } = require("./entry-point.cjs");
const { LoadError } = require("./error-report.cjs");
const { Listening, PORT } = require("./listening.cjs");
const { asMainModule, findProgram } = require("./program.cjs");
const { exposeLibraries } = require("./search-paths.cjs");
const { looksLikeFunction, seemsToListen, signatureOf } = require("./signature.cjs");

/** @typedef {import("./apps/app.cjs").App} App */
/** @typedef {import("./program.cjs").Program} Program */
/** @typedef {import("./specialization.cjs").Specialization} Specialization */

/** The names under which an app is found without an entry point. */
const APP_NAMES = ["app", "server", "handler"];
/** For a script that has nothing else to offer, and for one that has exported something. */
const PATIENT = { limit: 60_000, quiet: 1000 };
const BRIEF = { limit: 2000, quiet: 0 };

/**
 * @param {Pick<Specialization, "location" | "entryPoint" | "fileName">} specialization
 * @param {{shared: boolean, untilIdle: () => Promise<void>}} runtime
 * @returns {Promise<Function | App>}
 */
async function load({ location, entryPoint, fileName }, { shared, untilIdle }) {
  if (!fs.existsSync(location)) throw new LoadError(`There is no package at ${location}.`);
  const program = findProgram(location, parseEntryPoint(entryPoint), fileName);
  const mayBeApp = program.start !== undefined || !looksLikeFunction(program.text);
  const isScript = mayBeApp && !program.name && (!!program.start || seemsToListen(program.text));
  const directory = shared ? undefined : program.directory;
  const home = directory && process.cwd();

  const listening = Object.assign(new Listening(), { takesAnyPort: isScript, untilIdle });
  if (!shared) exposeLibraries(program.libraries);
  // An app reads its files while it loads, which is before it is known to be one.
  if (directory && mayBeApp) process.chdir(directory);
  if (isScript) {
    process.env.PORT ??= String(PORT);
    asMainModule(program);
  }
  try {
    const found = await withoutExit(() => run(program, listening, isScript));
    if (typeof found === "function") {
      listening.release();
      if (home && mayBeApp) process.chdir(home);
      return found;
    }
    if (directory && !mayBeApp) process.chdir(directory);
    listening.takesAnyPort = false;
    if (shared) listening.stop();
    else if (!program.name) listening.onListen = () => (found.server = listening.server);
    require("./apps/own-port.cjs").connectOwnPorts(listening);
    return found;
  } catch (error) {
    listening.stop();
    if (home) process.chdir(home);
    throw error;
  }
}

/**
 * @param {Program} program
 * @param {Listening} listening
 * @param {boolean} isScript Whether it is meant to be run, rather than imported.
 * @returns {Promise<Function | App>}
 */
async function run(program, listening, isScript) {
  const resources = process.getActiveResourcesInfo().length;
  const exported = await program.run();
  const name = program.name || (isExportedAlone(exported, program.word) ? program.word : "");
  const choices = exportsNamed(exported, name);
  // Fastify's instance has `then` too, and need not be awaited.
  if (choices[0] instanceof Promise) choices[0] = await choices[0];
  const handler = choices.find((choice) => typeof choice === "function");
  const isFunction = handler && !handler.handle && signatureOf(handler) === "function";
  // A script may export the function that starts its server.
  if (isFunction && !(isScript && seemsToListen(program.text))) return handler;

  const { App } = require("./apps/app.cjs");
  if (!name) choices.push(...APP_NAMES.flatMap((usual) => exportsNamed(exported, usual)), exported);
  let app = !name && listening.server ? undefined : await firstApp(choices, program.file);
  const isExpected = !(app || isFunction) || (isScript && seemsToListen(program.text));
  if (!name && !listening.server && isExpected) {
    const hasExports = Object.values(exported.default ?? exported).length > 0;
    const patience = app || isFunction || (hasExports && !isScript) ? BRIEF : PATIENT;
    await require("./apps/waiting.cjs").untilListening(listening, resources, patience);
  }
  if (isFunction && (!listening.server || looksLikeFunction(`export default ${handler}`)))
    return handler;
  if (!name && listening.server) app = new App(listening.server);
  if (!app) throw nothingFits(exported, name, program.shown);
  return app;
}

/**
 * @param {any[]} choices
 * @param {string} file
 */
async function firstApp(choices, file) {
  for (const choice of choices) {
    if (choice !== Object(choice)) continue;
    if (typeof choice === "function" && !choice.handle && signatureOf(choice) === "function")
      continue;
    const app = await require("./apps/exported.cjs").appOf(choice, path.resolve(file));
    if (app) return app;
  }
  return undefined;
}

/**
 * With one file to choose from, a bare word can only be meant for an export.
 * @param {any} exported
 * @param {string} word
 */
function isExportedAlone(exported, word) {
  if (!word || typeof exported.default === "function") return false;
  return exportsNamed(exported, word).some((value) => value === Object(value));
}

/**
 * Turns `process.exit()` during `work` into an error, so that the user learns where it was.
 * @template T
 * @param {() => Promise<T>} work
 */
async function withoutExit(work) {
  const { exit } = process;
  let loading = true;
  // A module may keep this function for later, when it must really exit.
  process.exit = (code) => {
    if (loading) throw new Error(`process.exit(${code ?? ""}) was called while loading.`);
    return exit(code);
  };
  try {
    return await work();
  } finally {
    loading = false;
  }
}

module.exports = { load };
