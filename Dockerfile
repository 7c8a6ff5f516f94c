# docker build --tag holystone:0.1.0 .
# docker buildx build --platform linux/amd64,linux/arm64 --tag REPOSITORY:0.1.0 --push .

# The compiler runs on the builder's own architecture, which is many times faster than emulation.
FROM --platform=$BUILDPLATFORM rust:1.95-slim-bookworm AS build
ARG TARGETARCH
WORKDIR /source
COPY . .
RUN deploy/image/build.sh "$TARGETARCH" /holystone

# `cargo image` makes the same without a container engine, and reads Debian's release from this line.
FROM debian:trixie-slim
RUN --mount=target=/source apt-get update \
    && xargs apt-get install --yes --no-install-recommends </source/deploy/image/packages.txt \
    && rm -rf /var/lib/apt/lists/* \
    && /source/deploy/image/install.sh /
COPY --from=build /holystone /usr/local/bin/holystone
# The agent and erasing pods need root. The chart runs the controller as another user.
ENTRYPOINT ["holystone"]
