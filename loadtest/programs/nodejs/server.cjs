// What the function does, on node:http alone. The argument is the Unix socket.
"use strict";

const { createServer } = require("node:http");
const { parse } = require("node:querystring");

const DOWNLOAD = Buffer.alloc(102_400, "x");

function send(response, type, body) {
  response.writeHead(200, { "Content-Type": type, "Content-Length": Buffer.byteLength(body) });
  response.end(body);
}

function sendJson(response, answer) {
  send(response, "application/json", JSON.stringify(answer));
}

const server = createServer({ keepAliveTimeout: 0 }, (request, response) => {
  const { task } = parse(request.url.slice(request.url.indexOf("?") + 1));
  const answer = { task, caller: request.headers["x-caller"] };
  if (task === "upload") {
    answer.received = 0;
    request.on("data", (chunk) => (answer.received += chunk.length));
    request.on("end", () => sendJson(response, answer));
  } else if (task === "download") send(response, "application/octet-stream", DOWNLOAD);
  else if (task === "wait") setTimeout(sendJson, 10, response, answer);
  else sendJson(response, answer);
});
server.listen({ path: process.argv[2], backlog: 4096 });
