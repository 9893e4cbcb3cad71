// The numbers of `fissile-mux/1`. docs/mux.md has the protocol.
"use strict";

/**
 * A frame from the router.
 * @typedef {object} Frame
 * @property {number} type
 * @property {number} flags
 * @property {number} number The call's.
 * @property {number} count
 * @property {string} head Of a CALL, or the lines of CONSTANTS.
 * @property {Buffer | undefined} body
 */

module.exports = /** @type {const} */ ({
  HEADER_BYTES: 16,
  MAX_PAYLOAD_BYTES: 1024 * 1024,
  MAX_HEAD_BYTES: 64 * 1024,
  MAX_HEAD_LINES: 128,
  FIRST_WINDOW: 256 * 1024,

  /** Not on the wire: it stands for a frame that breaks the rules. */
  INVALID: 0,
  CONSTANTS: 1,
  CALL: 2,
  WINDOW: 3,
  CANCEL: 4,
  ANSWER: 5,
  DATA: 6,
  TRAILERS: 7,
  RESET: 8,
  RETURN: 9,
  BEGIN: 10,

  END: 1,
  IN_TURN: 1,
  UNREPEATABLE: 2,
  ANNOUNCE: 4,
});
