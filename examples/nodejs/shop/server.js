// An Express app that knows nothing of Fissile. Run `fissile deploy` in this folder.
const express = require("express");

const orders = [];

express()
  .use(express.static("public"), express.urlencoded())
  .get("/orders", (request, response) => response.json(orders))
  .post("/orders", (request, response) => {
    orders.push(request.body.tea);
    response.redirect(303, "/orders");
  })
  .listen(process.env.PORT ?? 3000);
