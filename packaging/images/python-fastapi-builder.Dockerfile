# The FastAPI builder. Built from the repository's root, on the runtime's base so that wheels fit.
FROM docker.io/library/python:3.11-slim-bookworm
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
RUN apt-get update && apt-get install -y --no-install-recommends build-essential git \
    && rm -rf /var/lib/apt/lists/*
# A build compares the user's requirements with the runtime's libraries, and tries them together.
COPY environments/python/requirements-fastapi.txt /tmp/
RUN pip install --no-cache-dir -r /tmp/requirements-fastapi.txt && rm /tmp/requirements-fastapi.txt
COPY environments/python/runtime /opt/fissile/runtime
COPY environments/python/builder /opt/fissile/builder
RUN ln -s /opt/fissile/builder/build /usr/local/bin/build && chmod -R a+rX /opt/fissile \
    && python3 -m compileall -q -x '/tests?/' /opt/fissile /usr/local/lib/python3.11
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
