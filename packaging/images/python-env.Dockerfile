# The Python runtime. Built from the repository's root.
FROM docker.io/library/python:3.11-slim-bookworm
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
COPY environments/python/requirements.txt /tmp/
RUN pip install --no-cache-dir -r /tmp/requirements.txt && rm /tmp/requirements.txt
COPY environments/python/runtime /app
# The base image ships no bytecode, and a pod cannot write any: each would compile what it imports.
RUN chmod -R a+rX /app && python3 -m compileall -q -x '/tests?/' /app /usr/local/lib/python3.11
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
# For a pod with several instances, whose first program cannot see the entry point.
ENV FISSILE_RUNTIME=python3:/app/main.py FISSILE_FORKS=1
ENTRYPOINT ["python3", "/app/main.py"]
