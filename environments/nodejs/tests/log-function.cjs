// The function that log_conformance.py describes. `run` evaluates `code`.
"use strict";

const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");

const actions = {
  nothing() {},
  say: ({ text }) => console.log(text),
  part: ({ text }) => process.stdout.write(text),
  record: ({ text }) => console.warn(text),
  run: ({ code }) => eval(code),
  levels() {
    console.debug("one");
    console.info("two");
    console.warn("three");
    console.error("four");
  },
  async wait({ name, mark, until }) {
    console.log("before", name);
    fs.writeFileSync(mark, "");
    while (!fs.existsSync(until)) await sleep(5);
    console.log("after", name);
  },
  fail() {
    throw new Error("on purpose");
  },
};

module.exports = async ({ request: { query } }) => {
  await actions[query.do](query);
  return { status: 200, body: "done" };
};
