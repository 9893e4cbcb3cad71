// What a call goes to: a function `pay`, or its alias or version, as in `pay:prod` and `pay:pay-v3`.

/** @import { Target } from "./types.js" */

/** @param {Target} target One without weights. */
export function calleeOf({ name, alias, version }) {
  return [name, alias || version].filter(Boolean).join(":");
}

/** @param {string} callee */
export function functionOf(callee) {
  return callee.split(":")[0];
}
