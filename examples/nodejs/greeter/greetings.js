// How to say hello, by language code.

export const greetings = new Map([
  ["en", "Hello"],
  ["es", "Hola"],
  ["fr", "Bonjour"],
]);
