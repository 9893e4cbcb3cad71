// The examples do what the manual says.
"use strict";

const assert = require("node:assert/strict");
const path = require("node:path");
const { test } = require("node:test");
const { FOLDER } = require("../runtime/libraries.cjs");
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

test("shop", async (t) => {
  const instance = await Instance.start(t, { NODE_PATH: FOLDER });
  await instance.load(null, { filepath: path.join(EXAMPLES, "shop") });
  assert.match((await instance.request()).text, /<form/);
  const headers = { "Content-Type": "application/x-www-form-urlencoded" };
  const ordered = await instance.request("/orders", { body: "tea=th%C3%A9", headers });
  assert.equal((await instance.request(ordered.headers.location)).text, '["thé"]');
});
