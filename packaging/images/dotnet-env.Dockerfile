# The C# runtime. Built from the repository's root. With --build-arg BASE=sdk it also compiles
# sources as it loads them.
ARG BASE=runtime
FROM mcr.microsoft.com/dotnet/sdk:10.0 AS prepared
COPY environments/dotnet/runtime /app
RUN /app/prepare && chmod -R a+rX /app/out

FROM mcr.microsoft.com/dotnet/${BASE}:10.0
RUN useradd --uid 65532 --user-group --home-dir /tmp --no-create-home fissile
COPY --from=prepared /app/out /app/out
USER 65532:65532
ENV HOME=/tmp USER=fissile
WORKDIR /tmp
# For a pod with several instances, whose first program cannot see the entry point.
ENV FISSILE_RUNTIME=dotnet:/app/out/Fissile.Runtime.dll
ENTRYPOINT ["dotnet", "/app/out/Fissile.Runtime.dll"]
