# The Node.js runtime. Built from the repository's root.
FROM node:22-bookworm-slim
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home fissile
COPY environments/nodejs/runtime /app
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["node", "/app/main.cjs"]
