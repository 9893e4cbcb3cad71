# The Node.js runtime. Built from the repository's root.
FROM docker.io/library/node:22-bookworm-slim
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
COPY environments/nodejs/runtime /app
# Node keeps a compile cache for each user, so the one who runs the functions fills it.
RUN cd /app && npm ci --omit=dev --no-audit --no-fund && npm cache clean --force \
    && chmod -R a+rX /app && install -d -o fissile node_modules/.compile-cache \
    && runuser -u fissile -- node main.cjs --prepare \
    && chown -R root:root node_modules/.compile-cache && chmod -R a=rX node_modules/.compile-cache
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
# For a pod with several instances, whose first program cannot see the entry point.
ENV FISSILE_RUNTIME=/bin/sh:/app/init:node:/app/main.cjs
ENTRYPOINT ["/bin/sh", "/app/init", "node", "/app/main.cjs"]
