// Hello world on Express, set up as in Fission's Node.js image: four body parsers, two routes for
// specializing ahead of the function's, and a JSON log line a request, which `--quiet` leaves out.
"use strict";

const { library } = require("../../environments/nodejs/runtime/libraries.cjs");
const hello = require("../../examples/nodejs/hello.js");

const express = library("express");
const app = express();

if (!process.argv.includes("--quiet")) {
  const log = library("pino")();
  app.use(({ method, url }, response, next) => {
    const began = Date.now();
    response.on("finish", () => {
      log.info({ method, url, status: response.statusCode, ms: Date.now() - began });
    });
    next();
  });
}
app.use(express.urlencoded(), express.json(), express.raw(), express.text({ type: "text/*" }));
for (const path of ["/specialize", "/v2/specialize"]) {
  app.post(path, (_request, response) => response.sendStatus(400));
}
app.use(async (request, response) => {
  const { status, body } = await hello({ request, response });
  response.status(status).send(body);
});
app.listen(Number(process.env.PORT), "127.0.0.1").keepAliveTimeout = 300_000;
