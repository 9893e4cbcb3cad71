// The steps of a build: copy the source, install its dependencies, compile it, check its syntax.
"use strict";

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { entriesOf } = require("../runtime/entry-point.cjs");
const { LoadError } = require("../runtime/error-report.cjs");
const { isFile, readManifest } = require("../runtime/manifest.cjs");
const { compileSingle, compileTypeScript, runBuildScripts } = require("./compile.cjs");
const { install } = require("./install.cjs");
const { conceal, keepTokenOut, variablesForNpm } = require("./registry.cjs");
const { BuildError } = require("./report.cjs");
const { Script } = require("./script.cjs");
const { checkProject } = require("./syntax.cjs");

/** Caches, and the package managers' notes, which differ from one build to the next. */
const LEFT_OVER = [
  ...[
    ".next/cache",
    ".next/trace",
    ".parcel-cache",
    ".turbo",
    ".yarn/cache",
    ".yarn/install-state.gz",
  ],
  ...[".cache", ".modules.yaml", ".package-lock.json", ".yarn-integrity"].map(
    (name) => `node_modules/${name}`,
  ),
];

/**
 * @param {string} source
 * @param {string} destination
 */
async function build(source, destination) {
  const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "npm-"));
  try {
    await (isFile(source) ? buildFile : buildFolder)(source, destination, scratch);
  } finally {
    fs.rmSync(scratch, { recursive: true, force: true });
  }
}

/** @type {(source: string, destination: string, scratch: string) => Promise<void>} */
async function buildFile(source, destination, scratch) {
  const script = new Script(source, "source", { single: true });
  if (!script.error) return fs.copyFileSync(source, destination);
  const workplace = {
    project: scratch,
    manifest: {},
    variables: variablesForNpm(scratch),
    scratch,
  };
  const compiled = script.text && (await compileSingle(script.text, workplace).catch(() => ""));
  if (!compiled) throw new BuildError(await script.describeError());
  fs.writeFileSync(destination, compiled);
}

/** @type {typeof buildFile} */
async function buildFolder(source, destination, scratch) {
  fs.cpSync(fs.realpathSync(source), destination, { recursive: true, verbatimSymlinks: true });
  // Node names modules by their real paths.
  const output = fs.realpathSync(destination);
  const project = findProject(output);
  const manifest = readManifest(project);
  const workplace = { project, manifest, variables: variablesForNpm(scratch), scratch };
  await install(workplace);
  await runBuildScripts(workplace);
  await compileTypeScript(workplace);
  for (const name of LEFT_OVER)
    fs.rmSync(path.join(project, name), { recursive: true, force: true });
  // Afterwards, because a script may write or compile the function.
  await checkProject(project, Boolean(manifest.scripts?.build));
  keepTokenOut(output, project);
}

/**
 * `folder`, or the one folder that encloses the rest, as the runtime sees it.
 * @param {string} folder
 * @returns {string}
 */
function findProject(folder) {
  const entries = entriesOf(folder);
  const enclosed = entries.length === 1 && entries[0].isDirectory();
  return enclosed ? findProject(path.join(folder, entries[0].name)) : folder;
}

build(String(process.env.SRC_PKG), String(process.env.DEPLOY_PKG)).catch((error) => {
  const expected = error instanceof BuildError || error instanceof LoadError || error.syscall;
  console.error(conceal(expected ? error.message : error.stack));
  process.exitCode = 1;
});
