// The head of a call, which is split only as far as it is read. The router has checked it.
"use strict";

const { nameOf } = require("../names.cjs");
const { decodeParameter } = require("../origin.cjs");

class Head {
  #text;
  #lowered = "";
  /** @type {import("../names.cjs").Name[] | undefined} */
  #names;
  /** @type {string[]} */
  #values = [];

  /** @param {string} text A first line, which is no header, and then the lines. */
  constructor(text) {
    this.#text = text;
  }

  /**
   * The value of a header, or null if there are several.
   * @param {string} key Its name in lower case.
   */
  find(key) {
    const text = this.#text;
    const lowered = (this.#lowered ||= text.toLowerCase());
    let value;
    for (let at = 0; key && (at = lowered.indexOf(key, at + 1)) > 0;) {
      const end = at + key.length;
      if (text[at - 1] !== "\n" || text[end] !== ":") continue;
      if (value !== undefined) return null;
      value = text.slice(end + 2, text.indexOf("\r", end));
    }
    return value && decodeParameter(key, value);
  }

  #split() {
    const [text, names] = [this.#text, /** @type {import("../names.cjs").Name[]} */ ([])];
    for (let at = text.indexOf("\n") + 1; at < text.length;) {
      // Most calls have the names of the one before, and comparing is cheaper than looking up.
      let name = recent[names.length];
      let colon = name ? at + name.text.length : 0;
      if (!name || text[colon] !== ":" || text.slice(at, colon) !== name.text) {
        colon = text.indexOf(":", at);
        name = recent[names.length] = nameOf(text.slice(at, colon));
      }
      const end = text.indexOf("\r", colon);
      if (colon < 0 || end < 0) break;
      names.push(name);
      this.#values.push(text.slice(colon + 2, end));
      at = end + 2;
    }
    return (this.#names = names);
  }

  /** @param {string[]} rawHeaders */
  addToRaw(rawHeaders) {
    const names = this.#names ?? this.#split();
    for (let at = 0; at < names.length; at++) rawHeaders.push(names[at].text, this.#values[at]);
  }

  /**
   * @param {import("node:http").IncomingHttpHeaders} headers
   * @param {any} request It has Node's rules for a name that is repeated.
   */
  addTo(headers, request) {
    const names = this.#names ?? this.#split();
    for (let at = 0; at < names.length; at++) {
      const key = names[at].lowered;
      const value = decodeParameter(key, this.#values[at]);
      if (key !== "set-cookie" && !Object.hasOwn(headers, key)) headers[key] = value;
      else request._addHeaderLine(key, value, headers);
    }
  }
}

/** The last name seen at each position. @type {import("../names.cjs").Name[]} */
const recent = [];

exports.Head = Head;
