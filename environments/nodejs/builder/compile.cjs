// Runs a project's own build, and compiles TypeScript that it leaves.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { stepsOf } = require("../runtime/apps/start-script.cjs");
const { filesIn, TOOLING, TYPESCRIPT } = require("../runtime/entry-point.cjs");
const { FOLDER } = require("../runtime/libraries.cjs");
const { isFile } = require("../runtime/manifest.cjs");
const { dependencies } = require("../runtime/package.json");
const { compileText, OPTIONS, reportOf } = require("../runtime/typescript.cjs");
const { BuildError, warn } = require("./report.cjs");
const { defaultEntry } = require("./syntax.cjs");
const { fetchTool, npm, run } = require("./tool.cjs");

/** @typedef {import("./tool.cjs").Workplace} Workplace */

const NEEDS_MODULE = /top-level await|import\.meta/i;

/** @param {Workplace} workplace */
async function runBuildScripts({ manifest, project, variables: inherited }) {
  const scripts = manifest.scripts ?? {};
  const chosen = inherited.NODE_BUILD_SCRIPT?.trim();
  if (chosen === "") return;
  const name = chosen ?? "build";
  const PATH = `${project}/node_modules/.bin:${inherited.PATH}`;
  const variables = { NEXT_TELEMETRY_DISABLED: "1", ...inherited, PATH };
  const hasScript = Object.hasOwn(scripts, name);
  if (chosen && !hasScript) {
    throw new BuildError(`NODE_BUILD_SCRIPT names "${name}", which is no script of package.json.`);
  }
  if (hasScript) {
    console.log(`npm run ${name}`);
    if (!(await npm(["run", name], { project, variables }))) {
      throw new BuildError(
        `The script "${name}" of package.json failed. If the function does not need it, ` +
          "update the environment with --builder-env NODE_BUILD_SCRIPT= to run none.",
      );
    }
  }
  // The runtime leaves these out of the start script, or each instance would build again.
  // A last step does not end: it is the server, or a compiler that watches.
  for (const { text, isBuild } of stepsOf(scripts).slice(0, -1)) {
    if (!isBuild || (hasScript && text.endsWith(` ${name}`))) continue;
    console.log(text);
    if (!(await run(["/bin/sh", "-c", text], { project, variables }))) {
      throw new BuildError(`"${text}", from the start script of package.json, failed.`);
    }
  }
}

/** @param {Workplace} workplace */
async function esbuildFor(workplace) {
  const isInstalled = isFile(`${FOLDER}/esbuild/package.json`);
  const folder = isInstalled
    ? FOLDER
    : await fetchTool(`esbuild@${dependencies.esbuild}`, workplace);
  return require(`${folder}/esbuild`);
}

/**
 * A single source has no name, so it is known for TypeScript only by its syntax.
 * @param {string} text
 * @param {Workplace} workplace
 */
async function compileSingle(text, workplace) {
  return compileText(await esbuildFor(workplace), text, "source");
}

/**
 * Writes each file's JavaScript beside it, so that paths from `__dirname` stay true.
 * @param {Workplace} workplace
 */
async function compileTypeScript(workplace) {
  const { manifest, project } = workplace;
  const entry = defaultEntry(project)?.file;
  if (entry && !TYPESCRIPT.test(entry)) return;
  const files = filesIn(project).filter((name) => TYPESCRIPT.test(name) && !TOOLING.test(name));
  if (files.length === 0) return;
  console.log("Compiling TypeScript, without checking its types");
  const settings = path.join(project, "tsconfig.json");
  if (
    isFile(settings) &&
    /^\s*"emitDecoratorMetadata":\s*true/m.test(fs.readFileSync(settings, "utf8"))
  ) {
    warn('emitDecoratorMetadata needs tsc: give package.json a "build" script that runs it.');
  }
  const esbuild = await esbuildFor(workplace);
  /** @param {string} type Of the files that do not tell by their extension. */
  const compileAs = async (type) => {
    for (const letter of ["", "m", "c"]) {
      const isModule = letter === "m" || (letter === "" && type === "module");
      const entryPoints = files.filter((name) => name.endsWith(`.${letter}ts`));
      if (entryPoints.length === 0) continue;
      await esbuild.build({
        ...{ absWorkingDir: project, entryPoints, outdir: ".", outbase: "." },
        ...{ format: isModule ? "esm" : "cjs", outExtension: { ".js": `.${letter}js` } },
        ...{ ...OPTIONS, platform: "node", sourcemap: true },
        ...{ bundle: true, plugins: [KEEP_APART], keepNames: true },
      });
    }
  };
  try {
    await compileAs(manifest.type).catch((error) => {
      if (manifest.type || !NEEDS_MODULE.test(error.message)) throw error;
      const declared = JSON.stringify({ ...manifest, type: "module" }, undefined, 2);
      fs.writeFileSync(path.join(project, "package.json"), declared);
      return compileAs("module");
    });
  } catch (error) {
    throw reportOf(error);
  } finally {
    await esbuild.stop();
  }
}

/**
 * Bundles nothing, and gives each import of the project's own files the name that Node needs. A
 * source may leave out the extension, or use an alias of tsconfig.json.
 */
const KEEP_APART = {
  name: "keep-apart",
  /** @param {any} build */
  setup(build) {
    build.onResolve({ filter: /./ }, async (/** @type {any} */ asked) => {
      const { importer, kind, pluginData, resolveDir } = asked;
      if (kind === "entry-point" || pluginData) return undefined;
      const found = await build.resolve(asked.path, { importer, kind, resolveDir, pluginData: 1 });
      const relative = path.isAbsolute(found.path) && path.relative(resolveDir, found.path);
      if (!relative || relative.includes("node_modules/")) return { external: true };
      // An ES module could import JSON only with an attribute, which TypeScript does not ask for.
      if (relative.endsWith(".json")) return undefined;
      return { external: true, path: `./${relative.replace(TYPESCRIPT, ".$1js")}` };
    });
  },
};

module.exports = { compileSingle, compileTypeScript, runBuildScripts };
