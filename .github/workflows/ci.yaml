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
      - run: cargo xtask e2e
      - run: cargo xtask demo
      - run: cargo xtask image

  release:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Log in to the registry, if the repository names one
        if: vars.REGISTRY != ''
        run: docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      - run: >-
          cargo xtask release ${REGISTRY:+--push "$REGISTRY"}
          --download-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
        env:
          REGISTRY: ${{ vars.REGISTRY }}
      - run: test -f "dist/berth-${GITHUB_REF_NAME#v}.tgz" && gh release create "$GITHUB_REF_NAME" dist/* --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
