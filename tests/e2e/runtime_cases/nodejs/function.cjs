const cases = require("./cases.cjs");

module.exports = async ({ request }) => ({
  status: 200,
  body: await cases[request.query.case](request),
});
