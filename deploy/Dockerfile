# From the checkout's top: docker build -f deploy/Dockerfile -t troupe .
FROM golang:1.26-bookworm AS build
ENV GOTOOLCHAIN=auto
WORKDIR /src
COPY . .
RUN make dist

FROM debian:12-slim
# The id is fixed, so that Kubernetes can tell that it is not root's.
RUN --mount=from=build,source=/src/bin,target=/packages \
    useradd --uid 10001 --user-group --home-dir /var/lib/troupe troupe \
 && apt-get update \
 && apt-get install -y --no-install-recommends /packages/troupe_*.deb \
 && rm -rf /var/lib/apt/lists/*
USER 10001
WORKDIR /var/lib/troupe
VOLUME /var/lib/troupe
ENV TROUPE_LISTEN=0.0.0.0:8080
ENV TROUPE_CONFIG=/etc/troupe/troupe.yaml
ENV TROUPE_DATA=/var/lib/troupe/data
ENV TROUPE_MODELS=/var/lib/troupe/models
EXPOSE 8080
ENTRYPOINT ["troupe"]
CMD ["run"]
