// The app on node:http alone. The argument is the Unix socket.
"use strict";

const { createServer } = require("node:http");
const path = require("node:path");

process.env.NODE_ENV = "production";
// The copy of Express that the runtime gives to a single file, so that both sides run the same.
process.env.NODE_PATH = path.join(__dirname, "../../../environments/nodejs/runtime/node_modules");
require("node:module")._initPaths();

const server = createServer({ keepAliveTimeout: 0 }, require("./app.cjs"));
server.listen({ path: process.argv[2], backlog: 4096 });
