// The app of `call-express`, which does what the function of `call-nodejs` does.
"use strict";

const { setTimeout: sleep } = require("node:timers/promises");
const express = require("express");

const DOWNLOAD = Buffer.alloc(102_400, "x");

const app = express();
// Neither side is to be measured by how fast it hashes a body.
app.set("etag", false);
app.use(express.raw({ type: "*/*" }), async (request, response) => {
  const { task } = request.query;
  const answer = { task, caller: request.headers["x-caller"] };
  if (task === "upload") answer.received = request.body.length;
  else if (task === "download") return response.send(DOWNLOAD);
  else if (task === "wait") await sleep(10);
  return response.json(answer);
});

module.exports = app;
