# The C# builder. Built from the repository's root, for the same .NET as the runtime.
FROM mcr.microsoft.com/dotnet/sdk:10.0
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
COPY environments/dotnet/runtime /opt/fissile/runtime
COPY environments/dotnet/builder /opt/fissile/builder
RUN /opt/fissile/builder/prepare \
    && ln -s /opt/fissile/builder/build /usr/local/bin/build && chmod -R a+rX /opt/fissile
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
