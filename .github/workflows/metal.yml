# Links the Metal back end on a Mac, and holds its kernels to the reference.
name: Metal

on:
  pull_request:
    paths: ["crates/hone-wgpu/**"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  suite:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo run --locked --package hone-wgpu --example wgpu_profile
      - run: cargo test --locked --package hone-wgpu -- --ignored --skip thorough --skip strict_compiler
