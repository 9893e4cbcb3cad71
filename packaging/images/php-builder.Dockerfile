# The PHP builder. Built from the repository's root.
FROM docker.io/library/debian:bookworm-slim
# The second line is the runtime's extensions, which Composer checks a project against.
RUN apt-get update && apt-get install -y --no-install-recommends \
    ca-certificates composer git php-cli unzip \
    php-bcmath php-curl php-gd php-intl php-mbstring php-mysql php-pgsql php-sqlite3 php-xml php-zip \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
COPY environments/php/builder /opt/fissile/builder
COPY environments/php/runtime /opt/fissile/runtime
RUN ln -s /opt/fissile/builder/build /usr/local/bin/build && chmod -R a+rX /opt/fissile
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
