# The runtime for Rust, which is part of the fissile binary. Built from the repository's root.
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
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
COPY --from=build /source/out/fissile /usr/local/bin/fissile
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
# For a pod with several instances, whose first program cannot see the entry point.
ENV FISSILE_RUNTIME=/usr/local/bin/fissile:runtime:rust
ENTRYPOINT ["/usr/local/bin/fissile", "runtime", "rust"]
