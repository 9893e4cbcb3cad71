# The server of the durable queue. From 2.10 on it can sync each write before it acknowledges it.
FROM docker.io/library/nats:2.11-alpine
USER 10001:10001
ENTRYPOINT ["nats-server"]
