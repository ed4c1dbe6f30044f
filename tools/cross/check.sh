#!/usr/bin/env bash
# Has Clippy check the whole workspace for macOS and Windows from Linux, with hone-desktop and the
# tests. Nothing is linked or run.
#
#   tools/cross/check.sh [TARGET...]
set -euo pipefail
cd "$(dirname "$0")/../.."
[ $# -gt 0 ] || set -- aarch64-apple-darwin x86_64-pc-windows-msvc

for target in "$@"; do
  # These dependencies compile C, which needs the system's own headers. A check links nothing, so
  # their build scripts are left out.
  skipped=()
  for library in ring_core_0_17_14_ objc2_exception_helper_0_1; do
    skipped+=(--config "target.$target.$library.rustc-cfg = []")
  done
  tools/cross/cargo.sh "$target" clippy "${skipped[@]}" --workspace --all-targets \
    --features hone/desktop --locked --keep-going -- -D warnings
done
