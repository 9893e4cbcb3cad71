// A function that blocks, throws or waits for credit holds up nothing else on a link.
"use strict";

const assert = require("node:assert/strict");
const { text: readText } = require("node:stream/consumers");
const { test } = require("node:test");
const { ANSWER, CANCEL, IN_TURN, RETURN } = require("../runtime/link/frames.cjs");
const { waitUntil } = require("./instance.cjs");
const { OK, start, waitForWatchdog } = require("./link-evaluator.cjs");

test("a write's callback that throws stops no other call", async (t) => {
  const { instance, call } = await start(t);
  call(`response.write(Buffer.alloc(600000), () => { throw new Error("broken"); })`).resume();
  await waitUntil(() => /broken/.test(instance.log));
  assert.match(instance.log, /Uncaught/);
  assert.equal(await call(OK).ending, ANSWER);
});

test("a cancelled call whose request is frozen stops no other call", async (t) => {
  const { instance, call } = await start(t);
  const frozen = call(`Object.freeze(request), new Promise(() => {})`);
  instance.link.send(CANCEL, frozen.number);
  await waitUntil(() => /its client has left/.test(instance.log));
  assert.equal(await call(OK).ending, ANSWER);
});

for (const how of ["CANCEL", "a closed link"]) {
  test(`a write that waits for credit is called back after ${how}`, async (t) => {
    const { instance, call } = await start(t);
    const held = call(`(async () => {
      for (const _ of [1, 2]) await new Promise((done) => response.write(Buffer.alloc(1e8), done));
      console.log("released");
    })()`);
    await held.opened;
    if (how === "CANCEL") instance.link.send(CANCEL, held.number);
    else instance.link.socket.destroy();
    await waitUntil(() => /released/.test(instance.log));
  });
}

const blockUntil = (gate) => `while (!require("node:fs").existsSync("${gate}"));`;

for (const answer of ['response.send("a")', 'response.write("a"), response.end()']) {
  test(`work after ${answer} does not hold the answer back`, async (t) => {
    const { call, gate } = await start(t);
    await call(answer).ending;
    assert.equal(await readText(call(`${answer}; ${blockUntil(gate)}`)), "a");
  });
}

test("work after an answer in turn returns the calls that wait", async (t) => {
  const { call, gate } = await start(t);
  await waitForWatchdog(call);
  const codes = [`response.send("a"); ${blockUntil(gate)}`, OK];
  const endings = codes.map((code) => call(code, IN_TURN).ending);
  assert.deepEqual(await Promise.all(endings), [ANSWER, RETURN]);
});

for (const isWatched of [false, true]) {
  test(`no answer waits for a call that computes, watchdog: ${isWatched}`, async (t) => {
    const { call, gate } = await start(t);
    await (isWatched ? waitForWatchdog(call) : call(OK).ending);
    const [quick] = [call(OK), call(blockUntil(gate))];
    assert.equal(await quick.ending, ANSWER);
  });
}
