// Header and parameter names that have been seen before. A string that is cut out of another is
// slow as a property's key, because V8 must look for its interned twin each time.
"use strict";

const MAX_NAMES = 1000;
const MAX_LENGTH = 100;

/** @typedef {{text: string, lowered: string}} Name */
/** @type {Map<string, Name>} */
const names = new Map();

/** @param {string} text @returns {Name} */
function nameOf(text) {
  let name = names.get(text);
  if (name) return name;
  if (text.length > MAX_LENGTH) return { text, lowered: text.toLowerCase() };
  if (names.size === MAX_NAMES) names.clear();
  name = { text: intern(text), lowered: intern(text.toLowerCase()) };
  names.set(name.text, name);
  return name;
}

/** @param {string} text */
function intern(text) {
  return Object.keys({ [text]: 0 })[0];
}

exports.nameOf = nameOf;
