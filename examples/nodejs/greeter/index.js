// Greets `?name=` in `?language=`, as JSON.

import { greetings } from "./greetings.js";

export default async function greet({ request }) {
  const { name = "world", language = "en" } = request.query;
  if (!greetings.has(language)) {
    const error = `The languages are: ${[...greetings.keys()].join(", ")}.`;
    return { status: 400, body: { error } };
  }
  return { status: 200, body: { greeting: `${greetings.get(language)}, ${name}!` } };
}
