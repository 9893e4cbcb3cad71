// The function that the runtime loads and calls before it reports healthy.
"use strict";

/** @param {{request: import("./request.cjs").Request}} context */
module.exports = async ({ request }) => ({
  status: 200,
  body: [request.query.name, request.get("Host"), request.headers.accept].join(),
  headers: { "Content-Type": "text/plain" },
});
