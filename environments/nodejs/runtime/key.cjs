// A secret that callers must present.
"use strict";

class Key {
  #secret;

  /** @param {string} secret */
  constructor(secret) {
    this.#secret = secret;
  }

  /**
   * The time that this takes depends only on the length of what is offered.
   * @param {unknown} offered
   */
  matches(offered) {
    if (typeof offered !== "string") return false;
    const secret = this.#secret;
    let difference = offered.length ^ secret.length;
    for (let index = 0; index < offered.length; index++) {
      difference |= offered.charCodeAt(index) ^ secret.charCodeAt(index % secret.length);
    }
    return difference === 0;
  }
}

exports.Key = Key;
