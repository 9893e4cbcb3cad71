// Starts the Node.js runtime: `node main.cjs`.
// `node main.cjs --prepare` fills the compile caches and exits: run it once, after `npm ci`.
"use strict";

const cache = require("./compile-cache.cjs");

const run = process.argv.includes("--prepare")
  ? cache.fill(({ prepare }) => prepare())
  : cache.load().start();

run.catch((error) => {
  console.error(`The runtime cannot start: ${error.message}`);
  process.exit(1);
});
