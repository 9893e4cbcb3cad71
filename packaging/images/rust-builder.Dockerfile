# The Rust builder. Built from the repository's root.
FROM docker.io/library/rust:1.95-bookworm
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
COPY environments/rust/builder /opt/fissile/builder
RUN cd /opt/fissile/builder && ./prepare && rm -rf "$CARGO_HOME/registry" \
    && ln -s /opt/fissile/builder/build /usr/local/bin/build && chmod -R a+rX /opt/fissile
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
