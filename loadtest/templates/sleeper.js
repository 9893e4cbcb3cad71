// Takes a known time, and next to no CPU.
const { setTimeout } = require("node:timers/promises");

module.exports = () => setTimeout(1000 * Number("@seconds"), { status: 200, body: "Done\n" });
