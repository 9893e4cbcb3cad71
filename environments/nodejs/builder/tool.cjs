// Runs the programs that a build needs, and fetches those that Node does not come with.
"use strict";

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");
const { conceal } = require("./registry.cjs");
const { BuildError } = require("./report.cjs");

// A project's own log level could hide why npm failed.
const NPM_OPTIONS = ["--no-audit", "--no-fund", "--no-color", "--loglevel=warn"];
/** It names a file that is gone when the user reads this. */
const LOG_NOTICE = /A complete log of this run/;

/**
 * @typedef {object} Workplace
 * @property {string} project
 * @property {Record<string, any>} manifest
 * @property {NodeJS.ProcessEnv} variables
 * @property {string} scratch A folder that goes with the build.
 */

/**
 * @param {string[]} command
 * @param {Pick<Workplace, "project" | "variables">} workplace
 * @param {(line: string) => void} complain Takes the standard error.
 * @param {(line: string) => void} tell Takes the standard output.
 * @returns {Promise<boolean>} Whether it succeeded.
 */
async function run(
  [program, ...words],
  { project, variables },
  complain = console.error,
  tell = console.log,
) {
  const child = spawn(program, words, {
    cwd: project,
    env: variables,
    stdio: ["ignore", "pipe", "pipe"],
  });
  relay(child.stdout, tell);
  relay(child.stderr, complain);
  const [status] = await once(child, "close").catch((error) => {
    throw new BuildError(
      `Cannot run ${program}, which must be on the builder's PATH: ${error.message}`,
    );
  });
  return status === 0;
}

/** @type {typeof run} */
function npm(words, workplace, complain, tell) {
  return run(["npm", ...words, ...NPM_OPTIONS], workplace, complain, tell);
}

/**
 * By lines, so that the token is never split between two pieces.
 * @param {NodeJS.ReadableStream} input
 * @param {(line: string) => void} write
 */
function relay(input, write) {
  readline.createInterface({ input }).on("line", (line) => {
    if (line && !LOG_NOTICE.test(line)) write(conceal(line));
  });
}

/**
 * Installs a tool outside the project, from the project's registry.
 * @param {string} wanted Its name and version.
 * @param {Workplace} workplace
 * @returns {Promise<string>} The `node_modules` that has it.
 */
async function fetchTool(wanted, { project, scratch, variables }) {
  const folder = fs.mkdtempSync(path.join(scratch, "tool-"));
  fs.writeFileSync(path.join(folder, "package.json"), "{}");
  const settings = path.join(project, ".npmrc");
  if (fs.existsSync(settings)) fs.copyFileSync(settings, path.join(folder, ".npmrc"));
  /** @type {string[]} */
  const complaints = [];
  const command = ["install", "--no-save", "--prefer-offline", "--include=optional", wanted];
  const complain = (/** @type {string} */ line) => complaints.push(line);
  if (await npm(command, { project: folder, variables }, complain, () => {})) {
    return path.join(folder, "node_modules");
  }
  throw new BuildError(
    `${complaints.join("\n")}\nThe build needs ${wanted}, which npm could not get.`,
  );
}

module.exports = { fetchTool, npm, run };
