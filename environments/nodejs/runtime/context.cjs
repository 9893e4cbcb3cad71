// The function's first argument, which notices whether its response is ever taken.
"use strict";

class Context {
  #exchange;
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
      if (!(#exchange in this)) return Object(this).request.res;
      this.#taken = true;
      return this.#exchange.response;
    },
    set(value) {
      Object.defineProperty(this, "response", { value, writable: true, enumerable: true });
    },
  };

  /** @param {import("./invocation.cjs").Exchange} exchange */
  constructor(exchange) {
    this.request = exchange.request;
    this.#exchange = exchange;
    Object.defineProperty(this, "response", Context.#RESPONSE);
  }

  /** @param {Context} context */
  static isTaken(context) {
    return context.#taken;
  }
}

exports.Context = Context;
