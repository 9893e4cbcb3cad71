# The Node.js builder. Built from the repository's root, on the runtime's base so that add-ons fit.
FROM docker.io/library/node:22-bookworm-slim
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential ca-certificates git python3 \
    && rm -rf /var/lib/apt/lists/*
COPY environments/nodejs/runtime /opt/fissile/runtime
COPY environments/nodejs/builder /opt/fissile/builder
RUN ln -s /opt/fissile/builder/build /usr/local/bin/build && chmod -R a+rX /opt/fissile
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
