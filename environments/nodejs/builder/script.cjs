// Parses one of the user's scripts as Node would, without running it.
"use strict";

const fs = require("node:fs");
const { createRequire } = require("node:module");
const path = require("node:path");
const vm = require("node:vm");
const { isFile } = require("../runtime/manifest.cjs");
const { readSource } = require("../runtime/source-text.cjs");
const { locateInText } = require("../runtime/syntax-error.cjs");

const COMMONJS_NAMES = ["exports", "require", "module", "__filename", "__dirname"];
const MODULE_SYNTAX = /^\s*(import[\s{*"']|export[\s{*])/m;
const SPECIFIER = /\b(?:from|import|require)\s*\(?\s*["'`]([^"'`\n]+)["'`]/g;
const PLAIN_REQUIRE = /^(?:(?:const|let|var) [^=\n]+=|[\w.]+ =)? *require\(["'](\.[^"']*)["']\)/gm;

class Script {
  text = "";
  /** @type {unknown} Why it cannot load, if it cannot. */
  error;
  #isModule = false;

  /**
   * @param {string} file
   * @param {string} name What the user calls it.
   * @param {{single?: boolean}} options A single file goes by its syntax, and may be UTF-16.
   */
  constructor(file, name, { single = false } = {}) {
    this.file = file;
    this.name = name;
    try {
      const { text, wide } = readSource(file, name);
      this.text = text;
      if (wide && !single) throw new Error(`${name} is UTF-16: save it as UTF-8.`);
    } catch (error) {
      this.error = error;
      return;
    }
    const type = single ? undefined : declaredType(file);
    this.#isModule = type === "module";
    this.error = this.#isModule ? moduleError(this.text) : commonJsError(this.text, name);
    if (this.error && !type) {
      const error = moduleError(this.text);
      this.#isModule = !error || MODULE_SYNTAX.test(this.text);
      if (this.#isModule) this.error = error;
    }
  }

  /** The error, with its file and line. */
  async describeError() {
    const { message, stack } = Object(this.error);
    if (!(this.error instanceof SyntaxError)) return String(message);
    if (!this.#isModule) return String(stack).replace(/\n {4}at [^]*/, "");
    return (await locateInText(this.text, this.name)) ?? `${this.name}: ${this.error}`;
  }

  /** Every file that it seems to name. This goes by text, because the script may not parse. */
  mentions() {
    return this.#resolve([...this.text.matchAll(SPECIFIER)].map((match) => match[1]));
  }

  /** The files that it loads by a relative name, outside any function, condition or `try`. */
  certainImports() {
    const { text } = this;
    if (this.error) return [];
    if (this.#isModule) {
      const { dependencySpecifiers } = new vm.SourceTextModule(text);
      return this.#resolve(dependencySpecifiers.filter((name) => name.startsWith(".")));
    }
    const atTopLevel = [...text.matchAll(PLAIN_REQUIRE)].filter(({ index }) => {
      // `export` is harmless to both in a comment or a string, and fails both in a block.
      const probe = `${text.slice(0, index)}export {};${text.slice(index)}`;
      return commonJsError(probe, this.name) && !moduleError(probe);
    });
    return this.#resolve(atTopLevel.map((match) => match[1]));
  }

  /** @param {string[]} specifiers */
  #resolve(specifiers) {
    const { resolve } = createRequire(this.file);
    return specifiers.flatMap((specifier) => {
      try {
        return [resolve(specifier)];
      } catch {
        return [];
      }
    });
  }
}

/**
 * @param {string} file
 * @returns {string | undefined} "module" or "commonjs", unless the syntax decides.
 */
function declaredType(file) {
  if (file.endsWith(".mjs")) return "module";
  if (file.endsWith(".cjs")) return "commonjs";
  for (let folder = path.dirname(file); folder !== path.sep; folder = path.dirname(folder)) {
    const manifest = path.join(folder, "package.json");
    if (!isFile(manifest)) continue;
    try {
      const { type } = JSON.parse(fs.readFileSync(manifest, "utf8").replace(/^\uFEFF/, ""));
      return ["module", "commonjs"].find((known) => known === type);
    } catch {
      return undefined;
    }
  }
  return undefined;
}

/**
 * @param {string} text
 * @param {string} filename
 */
function commonJsError(text, filename) {
  return thrownBy(() => vm.compileFunction(text, COMMONJS_NAMES, { filename }));
}

/** @param {string} text */
function moduleError(text) {
  return thrownBy(() => new vm.SourceTextModule(text));
}

/** @param {() => unknown} work */
function thrownBy(work) {
  try {
    work();
    return undefined;
  } catch (error) {
    return error;
  }
}

module.exports = { Script };
