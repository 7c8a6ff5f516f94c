# docker build --tag holystone:0.1.0 .
# docker buildx build --platform linux/amd64,linux/arm64 --tag REPOSITORY:0.1.0 --push .

# The compiler runs on the builder's own architecture, which is many times faster than emulation.
FROM --platform=$BUILDPLATFORM rust:1.95-slim-bookworm AS build
ARG TARGETARCH
WORKDIR /source
COPY . .
RUN deploy/image/build.sh "$TARGETARCH" /holystone

FROM debian:bookworm-slim
# For pools, and for users' own cleaner commands. lvm is the node's own.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bash cryptsetup-bin e2fsprogs mount util-linux xfsprogs \
    && rm -rf /var/lib/apt/lists/*
COPY deploy/image/cleaner.sh deploy/image/common.sh /scripts/
RUN for name in blkdiscard dd_zero fsclean quick_reset shred; do ln -s cleaner.sh "/scripts/$name.sh"; done
COPY --from=build /holystone /usr/local/bin/holystone
COPY LICENSE /usr/share/doc/holystone/copyright
# The agent and erasing pods need root. The chart runs the controller as another user.
ENTRYPOINT ["holystone"]
