// The function that the runtime loads and calls once before it reports healthy.
"use strict";

module.exports = async () => ({ status: 200, body: "warm" });
