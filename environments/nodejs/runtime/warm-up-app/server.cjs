// The app that the runtime loads and calls before it reports healthy.
"use strict";

const { createServer } = require("node:http");

createServer((request, response) => response.end(request.socket.remoteAddress)).listen(80);
