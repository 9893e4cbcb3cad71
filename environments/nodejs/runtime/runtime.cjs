// What the executor talks to: health, specialization, and then the function.
"use strict";

const { describe, LoadError } = require("./error-report.cjs");
const { invoke } = require("./invocation.cjs");
const { Key } = require("./key.cjs");
const { load } = require("./loader.cjs");
const { Refusal, sendText } = require("./refusal.cjs");
const { bodyLimit, readBytes } = require("./request-body.cjs");
const { headerOf, setRawHeaders } = require("./request.cjs");
const { parseSpecialization } = require("./specialization.cjs");
const { WebSockets } = require("./websockets.cjs");

/** @typedef {import("./request.cjs").Request} Request */
/** @typedef {import("./response.cjs").Response} Response */
/** @typedef {import("./specialization.cjs").Specialization} Specialization */

const SPECIALIZE_LIMIT = { bytes: 8 * 1024 * 1024, name: "8 MiB" };
const KEY_HEADER = "x-fissile-key";
const LOOPBACK = new Set(["127.0.0.1", "::ffff:127.0.0.1", "::1"]);
const SPECIALIZE_VERSIONS = new Map([
  ["/specialize", 1],
  ["/v2/specialize", 2],
]);

class Runtime {
  #codeFolder;
  #authorization;
  #shared;
  /**
   * What callers must present, once a load has brought it.
   * @type {Key | undefined}
   */
  #callKey;
  /**
   * By UID when shared. Otherwise the only function is under "".
   * @type {Map<string, import("./invocation.cjs").Loaded & {webSockets: WebSockets}>}
   */
  #functions = new Map();
  /**
   * Loads run one at a time, because they change the process's variables.
   * @type {Promise<unknown>}
   */
  #loading = Promise.resolve();

  /** @param {{codeFolder: string, key: string | undefined, shared: boolean}} settings */
  constructor({ codeFolder, key, shared }) {
    this.#codeFolder = codeFolder;
    this.#authorization = key ? new Key(`Bearer ${key}`) : undefined;
    this.#shared = shared;
  }

  /**
   * Serves an HTTP request.
   * @param {Request} request
   * @param {Response} response
   */
  handle(request, response) {
    const { path } = request;
    const version = SPECIALIZE_VERSIONS.get(path);
    if (version) {
      this.#specialize(request, version).then(
        (headers) => sendText(response, 200, "Loaded.\n", headers),
        (error) => sendText(response, error.status ?? 500, `${error.message}\n`),
      );
    } else if (this.#admit(request)) {
      this.call({ request, response, outlet: response });
    } else if (path === "/healthz" && request.method === "GET") {
      sendText(response, 200, "OK\n");
    } else {
      sendText(response, 403, "Only a router may call this instance.\n");
    }
  }

  /**
   * Gives a router's request to the function.
   * @param {import("./invocation.cjs").Exchange} exchange
   */
  call(exchange) {
    const uid = this.#uidOf(exchange.request);
    const loaded = this.#functions.get(uid);
    if (loaded) return invoke(loaded, exchange);
    if (exchange.request.path === "/healthz" && !uid) return sendText(exchange.outlet, 200, "OK\n");
    const which = this.#shared ? ` with the UID "${uid}" (X-Fission-Function-Uid)` : "";
    return sendText(exchange.outlet, 503, `No function${which} is loaded.\n`);
  }

  /** @param {Request} request */
  opensLink(request) {
    return this.#callKey?.matches(request.headers["x-fissile-mux"]) ?? false;
  }

  /**
   * Who takes this request's WebSocket, if anyone.
   * @param {Request} request
   */
  webSocketsFor(request) {
    if (SPECIALIZE_VERSIONS.has(request.path)) return undefined;
    const loaded = this.#functions.get(this.#uidOf(request));
    return loaded && this.#admit(request) ? loaded.webSockets : undefined;
  }

  /**
   * Whether a request may reach the function. If so, the key is taken out of it.
   * @param {Request} request
   */
  #admit(request) {
    if (!this.#callKey) return true;
    if (!this.#callKey.matches(request.headers[KEY_HEADER])) return false;
    const raw = request.rawHeaders;
    const at = raw.findIndex((name, index) => index % 2 === 0 && name.toLowerCase() === KEY_HEADER);
    setRawHeaders(request, raw.toSpliced(at, 2));
    return true;
  }

  /** @param {Request} request */
  #uidOf(request) {
    return this.#shared ? (headerOf(request, "x-fission-function-uid") ?? "") : "";
  }

  /**
   * @param {Request} request
   * @param {number} version
   * @returns {Promise<Record<string, string>>} The headers of the answer.
   */
  async #specialize(request, version) {
    if (this.#authorization && !this.#authorization.matches(request.headers.authorization)) {
      throw new Refusal(401, "Specializing needs the instance's key as a bearer token.");
    }
    if (!this.#authorization && !LOOPBACK.has(request.socket.remoteAddress ?? "")) {
      throw new Refusal(403, "Without a key, only the pod's own fetcher may specialize.");
    }
    if (request.method !== "POST") throw new Refusal(405, "Specializing needs POST.");
    const body = await readBytes(request, SPECIALIZE_LIMIT);
    const specialization = parseSpecialization(body.toString(), version, this.#codeFolder);
    const installed = this.#loading.then(() => this.#install(specialization));
    this.#loading = installed.catch(() => {});
    await installed;
    const headers = { "X-Fissile-Variables": "set" };
    return specialization.key ? { ...headers, "X-Fissile-Offers": "key, mux" } : headers;
  }

  /** @param {Specialization} specialization */
  async #install(specialization) {
    if (this.#functions.size > 0 && !this.#shared) {
      throw new Refusal(400, "A function is already loaded.");
    }
    if (this.#shared && !specialization.uid) {
      throw new Refusal(400, 'A shared runtime needs "FunctionMetadata.uid".');
    }
    const restoreVariables = setVariables(specialization.variables);
    try {
      const limit = bodyLimit(process.env.BODY_PARSER_LIMIT);
      const handler = await load(specialization);
      const webSockets = new WebSockets(handler);
      if (specialization.key) this.#callKey = new Key(specialization.key);
      this.#functions.set(this.#shared ? specialization.uid : "", { handler, limit, webSockets });
    } catch (error) {
      restoreVariables();
      const report = error instanceof LoadError ? error.message : describe(error);
      console.error(report);
      throw new Refusal(500, report);
    }
  }
}

/**
 * Sets variables, and returns what undoes that.
 * @param {Record<string, string>} variables
 */
function setVariables(variables) {
  const before = new Map(Object.keys(variables).map((name) => [name, process.env[name]]));
  Object.assign(process.env, variables);
  return () => {
    for (const [name, value] of before) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
  };
}

exports.Runtime = Runtime;
