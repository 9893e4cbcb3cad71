# The builder for scripts and executables, with a C and C++ compiler. Built from the repository's root.
FROM docker.io/library/buildpack-deps:bookworm
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
COPY environments/binary/builder /opt/fissile/builder
RUN ln -s /opt/fissile/builder/build /usr/local/bin/build && chmod -R a+rX /opt/fissile
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
