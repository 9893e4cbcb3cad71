// Does what a `start` script does before its server begins.
"use strict";

const { once } = require("node:events");
const fs = require("node:fs");
const { createRequire } = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const util = require("node:util");
const { LoadError } = require("../error-report.cjs");
const { importUrl } = require("../import.cjs");

const SHOWN_CHARACTERS = 2000;
const HARMLESS_FLAG = /^--(watch|inspect|no-warnings|trace-|experimental-\w+-types)/;

/**
 * @param {import("./start-script.cjs").Start} start
 * @param {string} root
 */
async function startUp({ before, directory, envFiles, flags, preloads, variables }, root) {
  Object.assign(process.env, variables);
  if (before.some((command) => !command.startsWith("cd "))) await run(before.join(" && "), root);
  for (const name of envFiles) loadEnvFile(path.resolve(directory, name), name);
  for (const flag of flags) {
    if (flag === "--enable-source-maps") process.setSourceMapsEnabled(true);
    else if (!HARMLESS_FLAG.test(flag)) {
      console.error(
        `Node's option ${flag} in the start script has no effect, since Node is running already. ` +
          "Put it in the environment's NODE_OPTIONS, or start the app by a Procfile.",
      );
    }
  }
  const { resolve } = createRequire(path.join(directory, "package.json"));
  for (const preload of preloads) await importUrl(pathToFileURL(resolve(preload)).href);
}

/**
 * @param {string} command
 * @param {string} cwd
 */
async function run(command, cwd) {
  const { spawn } = require("node:child_process");
  const child = spawn("/bin/sh", ["-c", command], { cwd, stdio: ["ignore", "inherit", "pipe"] });
  let complaints = "";
  child.stderr.setEncoding("utf8").on("data", (text) => {
    process.stderr.write(text);
    complaints = (complaints + text).slice(-SHOWN_CHARACTERS);
  });
  const [status, signal] = await once(child, "close");
  if (status === 0) return;
  throw new LoadError(
    `"${command}" in the start script failed (${status ?? signal}).\n${complaints}`,
  );
}

/**
 * @param {string} file
 * @param {string} name
 */
function loadEnvFile(file, name) {
  // Such a file is usually left out of a package, and its variables are given to the function.
  if (!fs.existsSync(file))
    return console.error(`The start script's ${name} is not in the package.`);
  if (!util.parseEnv) throw new LoadError("--env-file in the start script needs Node.js 20.12.");
  const text = fs.readFileSync(file, "utf8").replace(/^\uFEFF/, "");
  for (const [key, value] of Object.entries(util.parseEnv(text))) process.env[key] ??= value;
}

exports.startUp = startUp;
