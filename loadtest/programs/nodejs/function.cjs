// The function of `call-nodejs`.
"use strict";

const { setTimeout: sleep } = require("node:timers/promises");

const DOWNLOAD = Buffer.alloc(102_400, "x");

module.exports = async ({ request }) => {
  const { task } = request.query;
  const answer = { task, caller: request.headers["x-caller"] };
  if (task === "upload") answer.received = request.body.length;
  else if (task === "download") return { status: 200, body: DOWNLOAD };
  else if (task === "wait") await sleep(10);
  return { status: 200, body: answer };
};
