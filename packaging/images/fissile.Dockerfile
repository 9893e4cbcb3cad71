# The router, the executor, the control service and the triggers. Built from the repository's root.
FROM docker.io/library/rust:1.95-bookworm AS build
# librdkafka and OpenSSL are built from source, with make and perl.
RUN apt-get update && apt-get install -y --no-install-recommends cmake make perl
WORKDIR /source
COPY . .
ARG PROFILE=release
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/source/target,sharing=locked \
    scripts/compile-for-image "$PROFILE" fissile

FROM docker.io/library/debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# OpenSSL, which Kafka's client uses, would look where it was built.
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
COPY --from=build /source/out/fissile /usr/local/bin/fissile
USER 10001:10001
ENTRYPOINT ["/usr/local/bin/fissile"]
