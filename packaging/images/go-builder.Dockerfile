# The Go builder. Built from the repository's root.
FROM docker.io/library/golang:1.26-bookworm
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
COPY environments/go/builder /opt/fissile/builder
RUN /opt/fissile/builder/prepare \
    && ln -s /opt/fissile/builder/build /usr/local/bin/build && chmod -R a+rX /opt/fissile
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
