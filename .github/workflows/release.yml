# Builds every package for a tag such as v0.1.0, and attaches them to a draft release, with the
# install script, the Dockerfile and the Homebrew formula that fetch them.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # What is built on Debian 12 needs no more than glibc 2.34, which the script checks.
    container: rust:1-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update && apt-get install -y --no-install-recommends libwebkit2gtk-4.1-dev rpm
      - run: packaging/linux/build.sh
      - run: packaging/linux/check.sh
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/packages

  macos:
    strategy:
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: packaging/macos/build.sh && target/release/hone --version
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/packages

  windows:
    runs-on: windows-2025
    env:
      # So that no Visual C++ runtime has to be installed.
      RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo build --release --locked --package hone --features desktop
      - run: choco install innosetup --no-progress
      - run: |
          $version = (target\release\hone.exe --version).Split(" ")[1]
          iscc "/DVersion=$version" packaging\windows\hone.iss
      - uses: actions/upload-artifact@v4
        with:
          name: windows
          path: target/packages

  release:
    if: github.ref_type == 'tag'
    needs: [linux, macos, windows]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
          path: release
      - run: >-
          packaging/release/assemble.sh release "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          "$GITHUB_REF_NAME" > notes.md
      # A draft's files cannot be downloaded yet, so they come from loopback.
      - name: Both images build, by way of the install script
        run: |
          python3 -m http.server 8000 --bind 127.0.0.1 --directory release &
          curl -fsS --retry 10 --retry-connrefused http://127.0.0.1:8000/SHA256SUMS
          for target in cpu cuda; do
            docker build --network host --build-arg RELEASE=http://127.0.0.1:8000 \
              --target "$target" --tag hone - < release/Dockerfile
            docker run --rm hone list
          done
          kill $!
      - run: gh release create "$GITHUB_REF_NAME" --draft --notes-file notes.md release/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
