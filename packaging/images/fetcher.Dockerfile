# The fetcher that runs beside each runtime. Built from the repository's root.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
ARG PROFILE=release
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/source/target,sharing=locked \
    scripts/compile-for-image "$PROFILE" fissile-fetcher -C target-feature=+crt-static

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/out/fissile-fetcher /fissile-fetcher
# The runtimes' user, which is that of Fission's fetcher: only its owner can read what that one writes.
USER 65532:65532
ENTRYPOINT ["/fissile-fetcher"]
