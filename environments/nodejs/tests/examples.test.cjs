// The examples do what the manual says.
"use strict";

const assert = require("node:assert/strict");
const path = require("node:path");
const { test } = require("node:test");
const { EXAMPLES, Instance } = require("./instance.cjs");

test("hello", async (t) => {
  const instance = await Instance.start(t);
  await instance.load(null, { filepath: path.join(EXAMPLES, "hello.js") });
  assert.equal((await instance.request()).text, "Hello, world!\n");
  assert.equal(instance.log, "");
});

test("greeter", async (t) => {
  const instance = await Instance.start(t);
  await instance.load(null, { filepath: path.join(EXAMPLES, "greeter") });
  const { text } = await instance.request("/?name=Ada&language=fr");
  assert.deepEqual(JSON.parse(text), { greeting: "Bonjour, Ada!" });
  assert.equal((await instance.request("/?language=xx")).status, 400);
});
