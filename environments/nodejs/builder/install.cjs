// Installs a project's dependencies and runs its install scripts.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { isFile } = require("../runtime/manifest.cjs");
const { installWith, NPM_LOCKS, otherManager } = require("./other-managers.cjs");
const { BuildError, warn } = require("./report.cjs");
const { npm } = require("./tool.cjs");

/** @typedef {import("./tool.cjs").Workplace} Workplace */

const GROUPS = ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];
const INSTALL_SCRIPT = /^((pre|post)?(install|prepare)|prepublish)$/;

/** @param {Workplace} workplace */
async function install(workplace) {
  const { manifest, project } = workplace;
  if (!needsNpm(manifest, project)) return;
  checkLocalDependencies(manifest, project);
  await removeInstalled(workplace);
  const manager = otherManager(workplace);
  await (manager ? installWith(manager, workplace) : installWithNpm(workplace));
}

/**
 * npm keeps a library whose version fits, though it may be edited, partial or another system's.
 * @param {Workplace} workplace
 */
async function removeInstalled(workplace) {
  const { manifest, project } = workplace;
  const local = GROUPS.flatMap((group) => localDependencies(manifest[group], project));
  for (const folder of [project, ...local.map(({ target }) => target)]) {
    if (!isFile(path.join(folder, "package.json"))) continue;
    if (!isInside(fs.realpathSync(folder), project)) continue;
    fs.rmSync(path.join(folder, "node_modules"), { recursive: true, force: true });
  }
  if (!manifest.workspaces) return;
  // npm knows which folders the patterns name. If it finds fault, the install will say so.
  await npm(["exec", "--workspaces", "--call", "rm -rf node_modules"], workplace, () => {});
}

/** @param {Workplace} workplace */
async function installWithNpm(workplace) {
  const lock = NPM_LOCKS.find((name) => isFile(path.join(workplace.project, name)));
  if (lock) {
    /** @type {string[]} */
    const complaints = [];
    console.log("npm ci");
    const installed = await npm(["ci"], workplace, (line) => complaints.push(line));
    // npm refuses like this before it has changed anything.
    if (installed || !complaints.some((line) => /^npm (error|ERR!) code EUSAGE$/.test(line))) {
      complaints.forEach((line) => console.error(line));
      if (installed) return;
      throw new BuildError(`npm could not install ${lock}.`);
    }
    warn(`${lock} does not match package.json, so some versions are chosen anew.`);
  }
  console.log("npm install");
  if (!(await npm(["install", "--no-save"], workplace))) {
    throw new BuildError("npm could not install package.json.");
  }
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
    ["binding.gyp", "pnpm-workspace.yaml"].some((name) => isFile(path.join(project, name)))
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
