# The fetcher that runs beside each runtime. Built from the repository's root.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo rustc --release --locked -p fissile-fetcher --bin fissile-fetcher -- -C target-feature=+crt-static \
    && cp target/release/fissile-fetcher /fissile-fetcher

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /fissile-fetcher /fissile-fetcher
USER 10001:10001
ENTRYPOINT ["/fissile-fetcher"]
