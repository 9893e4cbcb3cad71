# The router, the executor and the control service. Built from the repository's root.
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends cmake
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --release --locked -p fissile && cp target/release/fissile /fissile

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /fissile /usr/local/bin/fissile
USER 10001:10001
ENTRYPOINT ["/usr/local/bin/fissile"]
