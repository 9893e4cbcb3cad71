"""How to say hello, by language code."""

GREETINGS = {"en": "Hello", "es": "Hola", "fr": "Bonjour"}
