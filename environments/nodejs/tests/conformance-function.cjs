// The function that environments/conformance/mux_conformance.py describes, and `ends`.
"use strict";

const fs = require("node:fs");
const { buffer } = require("node:stream/consumers");
const { setImmediate, setTimeout } = require("node:timers/promises");

let [atOnce, mostAtOnce] = [0, 0];

const ok = (body) => ({ status: 200, body });

async function waitFor(file) {
  while (!fs.existsSync(file)) await setTimeout(2);
}

const actions = {
  async echo({ q }, { request }) {
    const { method, headers } = request;
    const body = await buffer(request);
    return ok({ method, q, headers, body: body.toString("hex") });
  },
  ends(_query, { request: { ip, socket } }) {
    return ok([ip, socket.remoteAddress, socket.localAddress]);
  },
  bytes: ({ size }) => ok("x".repeat(size)),
  stream({ pieces, size, until }) {
    async function* generate() {
      for (let piece = 0; piece < pieces; piece++) {
        yield "x".repeat(size);
        if (until) await waitFor(until);
      }
    }
    return ok(generate());
  },
  wait: ({ until }) => waitFor(until).then(() => ok("done")),
  spin({ until }) {
    while (!fs.existsSync(until));
    return ok("done");
  },
  async overlap() {
    mostAtOnce = Math.max(mostAtOnce, ++atOnce);
    await setImmediate();
    atOnce--;
    return ok(mostAtOnce);
  },
  status: ({ code }) => ({ status: code, headers: { "Set-Cookie": ["a=1", "b=2"] } }),
  fail() {
    throw new Error("failed");
  },
  async break(_query, { response }) {
    await new Promise((resolve) => response.write("x", resolve));
    throw new Error("broken");
  },
  die: () => process.kill(process.pid, "SIGKILL"),
  trailers(_query, { response }) {
    response.write("x");
    response.addTrailers({ "X-Sum": "1" });
    response.end();
  },
};

module.exports = (context) => {
  const { query } = context.request;
  if (query.mark) fs.writeFileSync(query.mark, "");
  return actions[query.do](query, context);
};
