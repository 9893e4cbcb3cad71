// Gives npm the credentials in NPM_REGISTRY and NPM_TOKEN, and keeps them from the log and output.
"use strict";

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { isFile } = require("../runtime/manifest.cjs");
const { BuildError } = require("./report.cjs");

// A Secret made from a file often ends with a line break.
const TOKEN = process.env.NPM_TOKEN?.trim() ?? "";
/** A shorter one turns up in files by chance. */
const MIN_SEARCHED_LENGTH = 8;

/**
 * npm's variables.
 * @param {string} scratch A folder that lasts as long as npm runs.
 */
function variablesForNpm(scratch) {
  /** @type {NodeJS.ProcessEnv} */
  const variables = {};
  for (const [name, value] of Object.entries(process.env)) {
    // npm takes these in either case, so one spelling lets a setting below replace them.
    variables[/^npm_config_\w+$/i.test(name) ? name.toLowerCase() : name] = value;
  }
  variables.npm_config_logs_dir = scratch;
  variables.npm_config_update_notifier = "false";
  const cache = variables.FISSILE_BUILD_CACHE;
  if (cache) variables.npm_config_cache ??= path.join(cache, "npm");
  if (TOKEN) variables.NPM_TOKEN = TOKEN;
  const registry = process.env.NPM_REGISTRY?.trim();
  if (!registry) return variables;

  const url = parseRegistry(registry);
  if (registry.includes("://")) variables.npm_config_registry = url.href;
  if (TOKEN) {
    const inherited = variables.npm_config_userconfig ?? path.join(os.homedir(), ".npmrc");
    const settings = isFile(inherited) ? fs.readFileSync(inherited, "utf8") : "";
    // npm expands the variable, so the token is never on disk.
    const credentials = `//${url.host}${url.pathname}:_authToken=\${NPM_TOKEN}`;
    variables.npm_config_userconfig = path.join(scratch, "npmrc");
    fs.writeFileSync(variables.npm_config_userconfig, `${settings}\n${credentials}\n`);
  }
  return variables;
}

/**
 * Yarn 2 and later read none of npm's settings.
 * @param {NodeJS.ProcessEnv} variables npm's.
 */
function settingsForBerry({ npm_config_registry: registry, NPM_REGISTRY: named }) {
  const guarded = TOKEN && named?.trim() ? parseRegistry(named.trim()) : undefined;
  const credentials = { npmAlwaysAuth: true, npmAuthToken: "${NPM_TOKEN}" };
  const key = guarded && `//${guarded.host}${guarded.pathname}`.replace(/\/$/, "");
  return {
    npmRegistryServer: registry,
    npmRegistries: key ? { [key]: credentials } : undefined,
    unsafeHttpWhitelist: registry?.startsWith("http:") ? [new URL(registry).hostname] : undefined,
  };
}

/** @param {string} text */
function parseRegistry(text) {
  const whole = text.includes("://") ? text : `https://${text.replace(/^\/\//, "")}`;
  const url = URL.canParse(whole) ? new URL(whole.replace(/\/*$/, "/")) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
    throw new BuildError(
      "NPM_REGISTRY must be a host or an HTTP URL, such as https://npm.example.com, " +
        "with its credentials in NPM_TOKEN.",
    );
  }
  return url;
}

/** @param {string} text */
function conceal(text) {
  return TOKEN ? text.replaceAll(TOKEN, "***") : text;
}

/**
 * Removes the package managers' settings, and fails if another file has the token: install scripts can read it.
 * @param {string} output
 * @param {string} project
 */
function keepTokenOut(output, project) {
  for (const name of [".npmrc", ".yarnrc", ".yarnrc.yml"]) {
    fs.rmSync(path.join(project, name), { force: true });
  }
  if (TOKEN.length < MIN_SEARCHED_LENGTH) return;
  const folders = [output];
  for (const folder of folders) {
    for (const entry of fs.readdirSync(folder, { withFileTypes: true })) {
      const file = path.join(folder, entry.name);
      if (entry.isDirectory()) folders.push(file);
      if (entry.isFile() && fs.readFileSync(file).includes(TOKEN)) {
        throw new BuildError(
          `${path.relative(project, file)} holds the value of NPM_TOKEN, which must not be ` +
            "deployed. Take it out of the source, or of the script that writes this file.",
        );
      }
    }
  }
}

module.exports = { conceal, keepTokenOut, settingsForBerry, variablesForNpm };
