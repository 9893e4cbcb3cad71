// Installs a project's dependencies with Yarn or pnpm, if its lock file is theirs.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { isFile } = require("../runtime/manifest.cjs");
const { settingsForBerry } = require("./registry.cjs");
const { BuildError, warn } = require("./report.cjs");
const { fetchTool, run } = require("./tool.cjs");

/** @typedef {import("./tool.cjs").Workplace} Workplace */
/**
 * @typedef {object} Manager
 * @property {string} name Its command.
 * @property {string} lock
 * @property {string} tool The npm package that has it.
 * @property {[string[], string[]]} installs With the lock file as it is, and with what still fits.
 * @property {NodeJS.ProcessEnv} variables
 */

const NPM_LOCKS = ["npm-shrinkwrap.json", "package-lock.json"];
const LOCKS = { pnpm: "pnpm-lock.yaml", yarn: "yarn.lock" };
const OUTDATED = /ERR_PNPM_OUTDATED_LOCKFILE|lockfile needs to be updated|YN0028/;
/** The major version of pnpm, by that of its lock file. */
const PNPM_FOR_LOCK = new Map([
  ["5", "7"],
  ["6", "8"],
]);

/**
 * `packageManager` in package.json decides. Without it, npm's lock file goes before the others.
 * @param {Workplace} workplace
 * @returns {Manager | undefined} Nothing for npm.
 */
function otherManager(workplace) {
  const { manifest, project } = workplace;
  const [, named, version] = /^(\w+)@(\d[^+]*)/.exec(manifest.packageManager ?? "") ?? [];
  const has = (/** @type {string} */ name) => isFile(path.join(project, name));
  const locked = Object.entries(LOCKS).find(([, lock]) => has(lock))?.[0];
  const name = named ?? (NPM_LOCKS.some(has) ? "npm" : locked);
  if (name !== "pnpm" && name !== "yarn") return undefined;
  const text = textOf(project, LOCKS[name]);
  if (name === "pnpm") {
    const format = /^lockfileVersion: ['"]?(\d+)/m.exec(text)?.[1] ?? "";
    return pnpm(version ?? PNPM_FOR_LOCK.get(format) ?? "10", workplace);
  }
  const format = /^__metadata:\s+version: (\d+)/m.exec(text)?.[1];
  const wanted = version ?? (!format ? "1" : Number(format) < 8 ? "3" : "4");
  return parseInt(wanted) === 1 ? classic(wanted, workplace) : berry(wanted, workplace);
}

/** @param {string} project @param {string} name */
function textOf(project, name) {
  const file = path.join(project, name);
  return isFile(file) ? fs.readFileSync(file, "utf8").replace(/^\uFEFF/, "") : "";
}

/** @param {Workplace} workplace @param {string} name */
function cacheOf({ scratch, variables }, name) {
  return path.join(variables.FISSILE_BUILD_CACHE ?? scratch, name);
}

/** @type {(version: string, workplace: Workplace) => Manager} */
function pnpm(version, workplace) {
  const { manifest, project } = workplace;
  const settings = JSON.stringify(manifest.pnpm) + textOf(project, "pnpm-workspace.yaml");
  // From version 10 it runs no library's install script, and so builds no add-on, unless told.
  const hasPolicy = /BuiltDependencies|allowBuilds/.test(settings) || parseInt(version) < 10;
  const install = [
    "install",
    `--store-dir=${cacheOf(workplace, "pnpm")}`,
    "--reporter=append-only",
  ];
  // An install script must not change the store through a hard link.
  install.push("--package-import-method=copy");
  if (!hasPolicy) install.push("--config.dangerously-allow-all-builds=true");
  const isLocked = isFile(path.join(project, LOCKS.pnpm));
  const loose = [...install, "--no-frozen-lockfile"];
  return {
    ...{ name: "pnpm", lock: LOCKS.pnpm, tool: `pnpm@${version}` },
    installs: [isLocked ? [...install, "--frozen-lockfile"] : loose, loose],
    variables: {},
  };
}

/** @type {(version: string, workplace: Workplace) => Manager} */
function classic(version, workplace) {
  const install = ["install", "--non-interactive", "--no-progress", "--ignore-engines"];
  return {
    ...{ name: "yarn", lock: LOCKS.yarn, tool: `yarn@${version}` },
    installs: [[...install, "--frozen-lockfile"], install],
    variables: { YARN_CACHE_FOLDER: cacheOf(workplace, "yarn") },
  };
}

/** @type {(version: string, workplace: Workplace) => Manager} */
function berry(version, workplace) {
  const { project, scratch, variables } = workplace;
  const isLocked = isFile(path.join(project, LOCKS.yarn));
  const loose = ["install", "--no-immutable"];
  fs.writeFileSync(path.join(scratch, ".yarnrc.yml"), JSON.stringify(settingsForBerry(variables)));
  return {
    ...{ name: "yarn", lock: LOCKS.yarn, tool: `@yarnpkg/cli-dist@${version}` },
    installs: [isLocked ? ["install", "--immutable"] : loose, loose],
    variables: {
      HOME: scratch,
      // The runtime is Node as it comes, which cannot read Plug'n'Play's archives.
      YARN_NODE_LINKER: "node-modules",
      YARN_GLOBAL_FOLDER: cacheOf(workplace, "berry"),
      YARN_ENABLE_TELEMETRY: "false",
    },
  };
}

/**
 * The manager stays on the workplace's PATH, since a project's scripts may call it.
 * @param {Manager} manager
 * @param {Workplace} workplace
 */
async function installWith({ name, lock, tool, installs, variables }, workplace) {
  const commands = path.join(await fetchTool(tool, workplace), ".bin");
  const PATH = `${commands}:${workplace.variables.PATH}`;
  workplace.variables = {
    ...variables,
    ...workplace.variables,
    HOME: variables.HOME ?? workplace.variables.HOME,
    PATH,
  };
  console.log(`${name} install`);
  let isOutdated = false;
  const show = (/** @type {string} */ line) => {
    isOutdated ||= OUTDATED.test(line);
    if (!isOutdated) console.log(line);
  };
  if (await run([name, ...installs[0]], workplace, show, show)) return;
  if (isOutdated) {
    warn(`${lock} does not match package.json, so some versions are chosen anew.`);
    if (await run([name, ...installs[1]], workplace)) return;
  }
  throw new BuildError(`${name} could not install ${isOutdated ? "package.json" : lock}.`);
}

module.exports = { installWith, NPM_LOCKS, otherManager };
