"""Real message brokers on loopback, each with the client that its makers publish."""
