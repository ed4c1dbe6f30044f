# Runs the tests on the systems that .ci/run cannot: macOS, with Metal, and Windows.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_INCREMENTAL: "0"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup update stable
      - run: cargo test --locked --no-fail-fast
      - name: The desktop program links
        if: ${{ !cancelled() }}
        run: cargo build --locked --workspace --features hone/desktop --bin hone-desktop

  metal:
    runs-on: macos-15
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup update stable
      - name: The kernels match the reference
        run: >-
          cargo test --locked --workspace --test wgpu -- --ignored --skip thorough
          conformance:: candidates:: faults:: fallbacks:: memory:: split::
      - name: A trained model answers on Metal
        if: ${{ !cancelled() }}
        shell: bash
        run: >-
          cargo run --locked -- run hf:HuggingFaceTB/SmolLM2-135M-Instruct
          "What is the capital of France?" --device metal --no-tune --temperature 0 --max-tokens 32
          | grep Paris
