// The function's first argument, which notices whether its response is ever taken.
"use strict";

class Context {
  /** @type {unknown} */
  #response;
  #taken = false;

  /**
   * The object's own, so that `{ ...context }` copies it. Shared, because a getter made for each
   * request would give every context a shape of its own.
   * @type {PropertyDescriptor & ThisType<Context>}
   */
  static #RESPONSE = {
    enumerable: true,
    configurable: true,
    get() {
      // A proxy for a context, or an object that inherits from one, lacks these fields.
      if (!(#response in this)) return Object(this).request.res;
      this.#taken = true;
      return this.#response;
    },
    set(value) {
      Object.defineProperty(this, "response", { value, writable: true, enumerable: true });
    },
  };

  /**
   * @param {import("./request.cjs").Request} request
   * @param {import("./response.cjs").Response} response
   */
  constructor(request, response) {
    this.request = request;
    this.#response = response;
    Object.defineProperty(this, "response", Context.#RESPONSE);
  }

  /** @param {Context} context */
  static isTaken(context) {
    return context.#taken;
  }
}

exports.Context = Context;
