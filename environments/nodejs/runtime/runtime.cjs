// What the executor talks to: health, specialization, and then the function.
"use strict";

const { describe, LoadError } = require("./error-report.cjs");
const { attend, attendBody, printingId } = require("./failure.cjs");
const { peerOf, speakForClient } = require("./http-exchange.cjs");
const { invoke } = require("./invocation.cjs");
const { Key } = require("./key.cjs");
const { load } = require("./loader.cjs");
const { markLogs } = require("./log-marks.cjs");
const { Refusal, sendText } = require("./refusal.cjs");
const { bodyLimit } = require("./request-body.cjs");
const { setRawHeaders } = require("./request.cjs");
const { exposeLibraries } = require("./search-paths.cjs");
const { parseSpecialization } = require("./specialization.cjs");
const { WebSockets } = require("./websockets.cjs");

/** @typedef {import("./request.cjs").Request} Request */
/** @typedef {import("./response.cjs").Response} Response */
/** @typedef {import("./specialization.cjs").Specialization} Specialization */
/** @typedef {import("./invocation.cjs").Exchange} Exchange */
/** @typedef {import("./http-exchange.cjs").HttpExchange} HttpExchange */
/** @typedef {import("./apps/app.cjs").App} App */
/**
 * @typedef {object} Loaded
 * @property {(exchange: Exchange) => Promise<void> | void} serve
 * @property {App | WebSockets} upgrader
 * @property {App} [app]
 */

const SPECIALIZE_LIMIT = { bytes: 8 * 1024 * 1024, name: "8 MiB" };
const KEY_HEADER = "x-fissile-key";
const UID_HEADER = "x-fission-function-uid";
const APP_SLOTS = "100";
const LOOPBACK = new Set(["127.0.0.1", "::ffff:127.0.0.1", "::1"]);
const SPECIALIZE_VERSIONS = new Map([
  ["/specialize", 1],
  ["/v2/specialize", 2],
]);

class Runtime {
  /** @type {import("./server.cjs").Server | undefined} */
  server;
  #isTaken = false;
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
   * @type {Map<string, Loaded>}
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
   * @param {HttpExchange} exchange
   */
  handle(exchange) {
    const { request, response } = exchange;
    const { path } = request;
    const version = SPECIALIZE_VERSIONS.get(path);
    if (version) {
      this.#specialize(exchange, version).then(
        (headers) => sendText(response, 200, "Loaded.\n", headers),
        (error) => sendText(response, error.status ?? 500, `${error.message}\n`),
      );
    } else if (this.#admit(request)) {
      if (request.hasBody) attendBody(exchange);
      this.call(exchange);
    } else if (path === "/healthz" && request.method === "GET") {
      sendText(response, 200, "OK\n");
    } else {
      sendText(response, 403, "Only a router may call this instance.\n");
    }
  }

  /**
   * Gives a router's request to the function.
   * @param {Exchange} exchange
   */
  call(exchange) {
    const uid = this.#shared ? (exchange.header(UID_HEADER) ?? "") : "";
    const loaded = this.#functions.get(uid);
    if (loaded) return attend(exchange, loaded.serve);
    if (exchange.request.path === "/healthz" && !uid) return sendText(exchange.outlet, 200, "OK\n");
    const which = this.#shared ? ` with the UID "${uid}" (X-Fission-Function-Uid)` : "";
    return sendText(exchange.outlet, 503, `No function${which} is loaded.\n`);
  }

  /** @param {Request} request */
  opensLink(request) {
    return this.#callKey?.matches(request.headers["x-fissile-mux"]) ?? false;
  }

  /**
   * Who takes this request's upgrade, if anyone.
   * @param {Request} request
   */
  upgraderFor(request) {
    if (SPECIALIZE_VERSIONS.has(request.path)) return undefined;
    const uid = this.#shared ? String(request.headers[UID_HEADER]) : "";
    const upgrader = this.#functions.get(uid)?.upgrader;
    return upgrader?.takesUpgrade(request) && this.#admit(request) ? upgrader : undefined;
  }

  /** For when the last request has been answered. */
  async close() {
    const closing = [...this.#functions.values()].map(({ app }) => app?.close());
    await Promise.allSettled(closing);
  }

  get hasApp() {
    return [...this.#functions.values()].some(({ app }) => app);
  }

  /**
   * Whether a request may reach the function. If so, it is made the client's, without the key.
   * @param {Request} request
   */
  #admit(request) {
    if (this.#callKey) {
      if (!this.#callKey.matches(request.headers[KEY_HEADER])) return false;
      const raw = request.rawHeaders;
      const at = raw.findIndex(
        (name, index) => index % 2 === 0 && name.toLowerCase() === KEY_HEADER,
      );
      setRawHeaders(request, raw.toSpliced(at, 2));
    }
    speakForClient(request);
    return true;
  }

  /**
   * @param {HttpExchange} exchange
   * @param {number} version
   * @returns {Promise<Record<string, string>>} The headers of the answer.
   */
  async #specialize(exchange, version) {
    const { request, response } = exchange;
    if (this.#authorization && !this.#authorization.matches(request.headers.authorization)) {
      throw new Refusal(401, "Specializing needs the instance's key as a bearer token.");
    }
    if (!this.#authorization && !LOOPBACK.has(peerOf(request.socket).remoteAddress ?? "")) {
      throw new Refusal(403, "Without a key, only the pod's own fetcher may specialize.");
    }
    if (request.method !== "POST") throw new Refusal(405, "Specializing needs POST.");
    const body = await exchange.peekBody(SPECIALIZE_LIMIT);
    const specialization = parseSpecialization(body.toString(), version, this.#codeFolder);
    const installed = this.#loading.then(() => this.#install(specialization, response));
    this.#loading = installed.catch(() => {});
    return { "X-Fissile-Variables": "set", ...(await installed) };
  }

  /**
   * @param {Specialization} specialization
   * @param {Response} response
   * @returns {Promise<Record<string, string>>} What the answer offers.
   */
  async #install(specialization, response) {
    const { command, key, slotsDefault, uid } = specialization;
    if (this.#isTaken) throw new Refusal(400, "A function is already loaded.");
    if (this.#shared && !uid) {
      throw new Refusal(400, 'A shared runtime needs "FunctionMetadata.uid".');
    }
    if (this.#shared && command) {
      throw new Refusal(400, 'A Procfile needs an environment that is not "infinite".');
    }
    const restoreVariables = setVariables(specialization.variables);
    try {
      if (command) return this.#yieldTo(command, specialization, response);
      if (specialization.logMarks) markLogs(printingId);
      const loaded = await this.#load(specialization);
      if (key) this.#callKey = new Key(key);
      this.#functions.set(this.#shared ? uid : "", loaded);
      this.#isTaken = !this.#shared;
      return {
        ...(key && { "X-Fissile-Offers": "key, mux" }),
        ...(loaded.app && slotsDefault && { "X-Fissile-Slots": APP_SLOTS }),
      };
    } catch (error) {
      restoreVariables();
      const report = error instanceof LoadError ? error.message : describe(error);
      console.error(report);
      throw new Refusal(500, report);
    }
  }

  /**
   * @param {Specialization} specialization
   * @returns {Promise<Loaded>}
   */
  async #load(specialization) {
    const limit = bodyLimit(process.env.BODY_PARSER_LIMIT);
    const untilIdle = async () => this.server?.untilDrained();
    const found = await load(specialization, { shared: this.#shared, untilIdle });
    if (typeof found !== "function") return { serve: found.serve, upgrader: found, app: found };
    const callee = { handler: found, limit };
    return { serve: (exchange) => invoke(callee, exchange), upgrader: new WebSockets(found) };
  }

  /**
   * @param {string[]} command
   * @param {Specialization} specialization
   * @param {Response} response The command starts when this has been sent.
   */
  #yieldTo(command, { directory }, response) {
    process.chdir(directory);
    exposeLibraries(`${directory}/node_modules`);
    this.#isTaken = true;
    this.server?.http.close();
    response.shouldKeepAlive = false;
    response.once("close", () => {
      this.server?.http.closeAllConnections();
      require("./command.cjs").becomeCommand(command);
    });
    return { "X-Fissile-Offers": "command" };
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
