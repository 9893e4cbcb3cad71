"""A function call, the whole path: Fissile beside nginx before the language's plain server."""
