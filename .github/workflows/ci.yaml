name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: cargo xtask lint
      - run: cargo xtask test
      - run: cargo xtask demo
      # This comes last, since it leaves files in target/ that belong to root.
      - run: sudo -E env "PATH=$PATH" "HOME=$HOME" cargo xtask e2e

  macos-plugin:
    runs-on: macos-14
    steps:
      - uses: actions/checkout@v4
      - run: >-
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          --target aarch64-apple-darwin --target x86_64-apple-darwin
      - run: >-
          cargo build --release --locked --package kubectl-berth
          --target aarch64-apple-darwin --target x86_64-apple-darwin
      - run: target/aarch64-apple-darwin/release/kubectl-berth --version
      - uses: actions/upload-artifact@v4
        with:
          name: macos-plugin
          # The artifact keeps the directories from the wildcard on.
          path: target/*-apple-darwin/release/kubectl-berth
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [check, macos-plugin]
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
      - run: sudo apt-get update && sudo apt-get install --yes crossbuild-essential-arm64 qemu-user
      - uses: actions/download-artifact@v4
        with:
          name: macos-plugin
          path: target/macos
      - name: Log in to the registry, if the repository names one
        if: vars.REGISTRY != ''
        run: docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      - run: >-
          cargo xtask release ${REGISTRY:+--push "$REGISTRY"}
          --macos-plugin target/macos/aarch64-apple-darwin/release
          --macos-plugin target/macos/x86_64-apple-darwin/release
          --download-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
        env:
          REGISTRY: ${{ vars.REGISTRY }}
      - run: test -f "dist/berth-${GITHUB_REF_NAME#v}.tgz" && gh release create "$GITHUB_REF_NAME" dist/* --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
