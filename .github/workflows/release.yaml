# For a tag such as v0.1.0: the image for amd64 and arm64, the chart, and the command line with a krew manifest.
# It needs the variable IMAGE (REGISTRY/REPOSITORY) and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    shell: bash
env:
  IMAGE: ${{ vars.IMAGE }}

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: |
          grep -qx "appVersion: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml
          sudo env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" .ci/run

  build:
    needs: test
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, os: linux, arch: amd64}
          - {runner: ubuntu-22.04-arm, os: linux, arch: arm64}
          - {runner: macos-latest, os: darwin, arch: arm64}
          - {runner: windows-latest, os: windows, arch: amd64}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.os }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - run: |
          cargo install --locked --path . --root installed
          cp LICENSE installed/bin
          tar -czf "holystone-$PLATFORM.tar.gz" -C installed/bin .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.PLATFORM }}
          path: holystone-*.tar.gz

  image:
    needs: build
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
      REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
      - run: |
          tar -xzf "holystone-linux-$ARCH.tar.gz" ./holystone
          printenv REGISTRY_PASSWORD | sudo docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin
          sudo env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" \
            cargo image --binary holystone --push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"

  publish:
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
      REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: release
          merge-multiple: true
      - run: |
          name=$IMAGE:${GITHUB_REF_NAME#v}
          printenv REGISTRY_PASSWORD | docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin
          docker buildx imagetools create --tag "$name" "$name-amd64" "$name-arm64"
          deploy/package.sh release "$name" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes release/*
