# The PHP runtime. Built from the repository's root.
FROM docker.io/library/debian:bookworm-slim
# The second line is for functions. Composer checks extensions, so the builder has the same ones.
RUN apt-get update && apt-get install -y --no-install-recommends \
    ca-certificates php-cli php-guzzlehttp-psr7 php-monolog \
    php-bcmath php-curl php-gd php-intl php-mbstring php-mysql php-pgsql php-sqlite3 php-xml php-zip \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
COPY environments/php/runtime /app
RUN chmod -R a+rX /app && /app/prepare
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
# For a pod with several instances, whose first program cannot see the entry point.
ENV FISSILE_RUNTIME=php:/app/main.php
ENTRYPOINT ["php", "/app/main.php"]
