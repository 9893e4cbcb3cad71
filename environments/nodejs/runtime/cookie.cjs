// Writes the value of a Set-Cookie header.
"use strict";

/**
 * @typedef {object} CookieOptions
 * @property {string} [domain]
 * @property {(value: string) => string} [encode]
 * @property {Date} [expires]
 * @property {boolean} [httpOnly]
 * @property {number} [maxAge] In milliseconds.
 * @property {boolean} [partitioned]
 * @property {string} [path]
 * @property {string} [priority]
 * @property {boolean | string} [sameSite]
 * @property {boolean} [secure]
 * @property {boolean} [signed]
 */

/**
 * @param {string} name
 * @param {unknown} value
 * @param {CookieOptions} options
 */
function formatCookie(name, value, options) {
  const { domain, encode = encodeURIComponent, maxAge, path = "/", sameSite } = options;
  if (!/^[!-:<>-~]+$/.test(name)) throw new TypeError(`"${name}" is not a valid cookie name.`);
  const text = typeof value === "object" ? `j:${JSON.stringify(value)}` : String(value);
  const expires = maxAge == null ? options.expires : new Date(Date.now() + Number(maxAge));
  const site = sameSite === true ? "strict" : sameSite;
  const parts = [
    `${name}=${encode(text)}`,
    maxAge != null && `Max-Age=${Math.floor(maxAge / 1000)}`,
    domain && `Domain=${domain}`,
    path && `Path=${path}`,
    expires && `Expires=${expires.toUTCString()}`,
    options.httpOnly && "HttpOnly",
    options.secure && "Secure",
    options.partitioned && "Partitioned",
    options.priority && `Priority=${capitalize(options.priority)}`,
    site && `SameSite=${capitalize(site)}`,
  ].filter(Boolean);
  if (parts.join("").includes(";")) throw new TypeError(`The cookie "${name}" holds a semicolon.`);
  return parts.join("; ");
}

/** @param {string} word */
function capitalize(word) {
  return word[0].toUpperCase() + word.slice(1).toLowerCase();
}

module.exports = { formatCookie };
