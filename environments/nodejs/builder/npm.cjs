// Has npm install a project's dependencies and run its install scripts.
"use strict";

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const readline = require("node:readline");
const { isFile } = require("../runtime/entry-point.cjs");
const { conceal, variablesForNpm } = require("./registry.cjs");
const { BuildError, warn } = require("./report.cjs");

const GROUPS = ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];
const INSTALL_SCRIPT = /^((pre|post)?(install|prepare)|prepublish)$/;
const LOCK_FILES = ["npm-shrinkwrap.json", "package-lock.json"];
const OPTIONS = ["--no-audit", "--no-fund", "--no-update-notifier", "--no-color"];
/** It names a file that is gone when the user reads this. */
const LOG_NOTICE = /A complete log of this run/;

/** @param {string} project */
async function install(project) {
  const manifest = readManifest(project);
  if (!needsNpm(manifest, project)) return;
  checkLocalDependencies(manifest, project);
  const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "npm-"));
  try {
    const variables = variablesForNpm(scratch);
    variables.npm_config_logs_dir = scratch;
    const cache = variables.FISSILE_BUILD_CACHE;
    if (cache) variables.npm_config_cache ??= path.join(cache, "npm");
    await removeInstalled(manifest, variables, project);
    await installWith(variables, project);
  } finally {
    fs.rmSync(scratch, { recursive: true, force: true });
  }
  // npm's note of where each library came from, which differs with the registry.
  fs.rmSync(path.join(project, "node_modules/.package-lock.json"), { force: true });
}

/**
 * npm keeps a library whose version fits, though it may be edited, partial or another system's.
 * @param {Record<string, any>} manifest
 * @param {NodeJS.ProcessEnv} variables
 * @param {string} project
 */
async function removeInstalled(manifest, variables, project) {
  const local = GROUPS.flatMap((group) => localDependencies(manifest[group], project));
  for (const folder of [project, ...local.map(({ target }) => target)]) {
    if (!isFile(path.join(folder, "package.json"))) continue;
    if (!isInside(fs.realpathSync(folder), project)) continue;
    fs.rmSync(path.join(folder, "node_modules"), { recursive: true, force: true });
  }
  if (!manifest.workspaces) return;
  // npm knows which folders the patterns name. If it finds fault, the install will say so.
  const command = ["exec", "--workspaces", "--call", "rm -rf node_modules"];
  await npm(command, variables, project, () => {});
}

/**
 * @param {NodeJS.ProcessEnv} variables
 * @param {string} project
 */
async function installWith(variables, project) {
  const lock = LOCK_FILES.find((name) => isFile(path.join(project, name)));
  if (lock) {
    /** @type {string[]} */
    const complaints = [];
    const installed = await npm(["ci"], variables, project, (line) => complaints.push(line));
    // npm refuses like this before it has changed anything.
    if (installed || !complaints.some((line) => /^npm (error|ERR!) code EUSAGE$/.test(line))) {
      complaints.forEach((line) => console.error(line));
      if (installed) return;
      throw new BuildError(`npm could not install ${lock}.`);
    }
    warn(`${lock} does not match package.json, so some versions are chosen anew.`);
  }
  if (!(await npm(["install", "--no-save"], variables, project, console.error))) {
    throw new BuildError("npm could not install package.json.");
  }
}

/**
 * @param {string[]} command
 * @param {NodeJS.ProcessEnv} env
 * @param {string} cwd
 * @param {(line: string) => void} complain Takes npm's standard error.
 * @returns {Promise<boolean>} Whether it succeeded.
 */
async function npm(command, env, cwd, complain) {
  console.log(`npm ${command[0]}`);
  // A project's own log level could hide why npm failed.
  const options = [...OPTIONS, "--loglevel=warn"];
  const child = spawn("npm", [...command, ...options], {
    cwd,
    env,
    stdio: ["ignore", "pipe", "pipe"],
  });
  relay(child.stdout, console.log);
  relay(child.stderr, complain);
  const [status] = await once(child, "close").catch((error) => {
    throw new BuildError(`Cannot run npm, which must be on the builder's PATH: ${error.message}`);
  });
  return status === 0;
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
 * @param {string} project
 * @returns {Record<string, any>}
 */
function readManifest(project) {
  const text = fs.readFileSync(path.join(project, "package.json"), "utf8").replace(/^\uFEFF/, "");
  let manifest;
  try {
    manifest = JSON.parse(text);
  } catch (error) {
    const position = String(error).match(/at position (\d+)/)?.[1];
    const line = position ? `:${text.slice(0, Number(position)).split("\n").length}` : "";
    throw new BuildError(`package.json${line} is not valid JSON in UTF-8: ${error}`);
  }
  if (manifest?.constructor !== Object) throw new BuildError("package.json must hold an object.");
  return manifest;
}

/**
 * Otherwise all that npm would do is empty a `node_modules` that the source has brought.
 * @param {Record<string, any>} manifest
 * @param {string} project
 */
function needsNpm(manifest, project) {
  return (
    [...GROUPS, "workspaces"].some((group) => Object.keys(manifest[group] ?? {}).length > 0) ||
    Object.keys(manifest.scripts ?? {}).some((name) => INSTALL_SCRIPT.test(name)) ||
    isFile(path.join(project, "binding.gyp"))
  );
}

/**
 * npm links to a folder without looking whether it is there.
 * @param {Record<string, any>} manifest
 * @param {string} project
 */
function checkLocalDependencies(manifest, project) {
  for (const { name, wanted, target } of localDependencies(manifest.dependencies, project)) {
    const inside = isInside(target, project);
    // A script may yet make it.
    if (inside && (fs.existsSync(target) || manifest.scripts?.preinstall)) continue;
    throw new BuildError(
      `package.json takes "${name}" from ${wanted}, which is not in the package. ` +
        "Put it in a folder below package.json.",
    );
  }
}

/**
 * @param {Record<string, unknown> | undefined} group
 * @param {string} project
 */
function localDependencies(group, project) {
  return Object.entries(group ?? {}).flatMap(([name, wanted]) => {
    const location = String(wanted).match(/^(?:file:|(?=\.{0,2}\/))(.+)/)?.[1];
    return location ? [{ name, wanted, target: path.resolve(project, location) }] : [];
  });
}

/**
 * @param {string} location
 * @param {string} folder
 */
function isInside(location, folder) {
  return `${location}/`.startsWith(`${folder}/`);
}

module.exports = { install };
