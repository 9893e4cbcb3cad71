// The app that the runtime loads and calls when it fills its caches.
"use strict";

const { createServer } = require("node:http");

createServer((request, response) => response.end(request.socket.remoteAddress)).listen(80);
