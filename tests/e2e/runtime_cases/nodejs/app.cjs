const express = require("express");
const cases = require("./cases.cjs");

const app = express();
const form = express.urlencoded({ extended: true });
app.use((request, response, next) =>
  request.query.case === "form" ? form(request, response, next) : next(),
);
app.use(async (request, response) => response.send(await cases[request.query.case](request)));

module.exports = app;
