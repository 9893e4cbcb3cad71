// `request.query`.
"use strict";

const querystring = require("node:querystring");
const { nameOf } = require("./names.cjs");

/** A shorter query cannot reach the 1,000 parameters at which Node stops. */
const MAX_PLAIN_LENGTH = 1000;

/**
 * Gives what `querystring.parse` does, and is quicker where nothing is escaped or repeated.
 * @param {string} text
 * @returns {querystring.ParsedUrlQuery}
 */
function parseQuery(text) {
  if (text.length >= MAX_PLAIN_LENGTH || text.includes("%") || text.includes("+")) {
    return querystring.parse(text);
  }
  const query = Object.create(null);
  for (let at = 0; at < text.length;) {
    const [equals, ampersand] = [text.indexOf("=", at), text.indexOf("&", at)];
    const end = ampersand < 0 ? text.length : ampersand;
    const name = equals > at && equals < end && nameOf(text.slice(at, equals)).text;
    if (!name || query[name] !== undefined) return querystring.parse(text);
    query[name] = text.slice(equals + 1, end);
    at = end + 1;
  }
  return query;
}

exports.parseQuery = parseQuery;
