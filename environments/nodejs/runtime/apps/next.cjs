// Does what `next start` does. Unlike that command, it fails the load if the app cannot start.
"use strict";

const http = require("node:http");
const { createRequire } = require("node:module");
const path = require("node:path");

const ACTION_REDIRECT = "x-action-redirect";

/** @param {string} folder */
async function startNext(folder) {
  const port = Number(process.env.PORT);
  const origin = `http://localhost:${port}`;
  // After a server action, Next.js fetches the page that it redirects to from there.
  process.env.__NEXT_PRIVATE_ORIGIN = origin;
  const next = createRequire(path.join(folder, "package.json"))("next");
  const app = next({ dev: false, dir: folder, hostname: "localhost", port });
  await app.prepare();
  const handle = app.getRequestHandler();

  /**
   * Next.js gives route handlers a URL with its own origin, from which they make their redirects.
   * @this {http.ServerResponse}
   * @param {any[]} given
   */
  function writeHead(...given) {
    const location = this.getHeader("location")?.toString();
    const own = location?.match(/^https?:\/\/localhost:(\d+)(\/(?![/\\]).*)$/);
    if (own && Number(own[1]) === port) this.setHeader("location", own[2]);
    // This redirect is followed by a script, so the router does not add the prefix.
    const [prefix, target] = [
      Object(this.req).baseUrl,
      this.getHeader(ACTION_REDIRECT)?.toString(),
    ];
    if (prefix && target?.match(/^\/(?![/\\])/) && !target.startsWith(`${prefix}/`)) {
      this.setHeader(ACTION_REDIRECT, prefix + target);
    }
    return Reflect.apply(http.ServerResponse.prototype.writeHead, this, given);
  }
  const server = http.createServer((request, response) => {
    response.writeHead = writeHead;
    return handle(request, response);
  });
  server.listen(port);
}

exports.startNext = startNext;
